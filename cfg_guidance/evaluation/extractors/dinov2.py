"""DINOv2's class token as the feature, with images prepared as EDM2 does for its FD-DINOv2."""

import hashlib
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from torch import Tensor
from transformers import Dinov2Model
from transformers.utils import logging

from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import Extractor, ExtractorContext, Features
from cfg_guidance.runtime.download import asking_hub
from cfg_guidance.runtime.files import digest_file
from cfg_guidance.store.cells import ExtractorSummary

VERSION = 1
PUBLISHED = "facebook/dinov2-large"
FILES = ("config.json", "model.safetensors")
SIDE, POSITION_OFFSET = 224, 0.1
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dinov2(context: ExtractorContext, *, weights: str | None) -> Extractor:
    return load_dinov2(weights, context.device)


def load_dinov2(weights: str | None, device: torch.device) -> Extractor:
    weights = weights or PUBLISHED
    is_local = Path(weights).exists()
    folder = Path(weights.removesuffix(f"/{FILES[1]}")) if is_local else _download(weights)
    network = _build(folder).to(device).eval()
    _resize_positions(network)
    mean, deviation = (255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, DEVIATION))

    def extract(pixels: Tensor) -> Features:
        large = F.interpolate(pixels.float(), (SIDE, SIDE), mode="bicubic", antialias=True)
        return Features(network((large - mean) / deviation).pooler_output)

    # The same weights give other features with transformers' own resizing, and stored scores may have had that.
    digest = hashlib.sha256(f"{digest_file(folder / FILES[1])} offset {POSITION_OFFSET}".encode()).hexdigest()
    name = f"DINOv2 {digest[:8]}" if is_local else f"DINOv2 {weights} {digest[:8]}"
    summary = ExtractorSummary(name=name, digest=digest, standard=False)
    return Extractor(extract, summary, network.config.hidden_size, device, 128 if device.type == "cuda" else 8)


@torch.no_grad()
def _resize_positions(network: Any) -> None:
    """As DINOv2's own code does, and so EDM2: by a scale that is a tenth of a patch too large."""
    stored = network.embeddings.position_embeddings
    side, patches = math.isqrt(stored.shape[1] - 1), SIDE // network.config.patch_size
    if side != patches:
        grid = stored[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, scale_factor=(patches + POSITION_OFFSET) / side, mode="bicubic")
        stored.data = torch.cat([stored[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)


def _download(name: str) -> Path:
    with asking_hub(name, f"Put its {' and '.join(FILES)} in a folder, and name that with extractor.weights="):
        return Path([hf_hub_download(name, file) for file in FILES][-1]).parent


def _build(folder: Path) -> Any:
    refusal = UserError(f"{folder} is not a folder with the {' and '.join(FILES)} of a DINOv2 model like {PUBLISHED}")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if not all((folder / file).is_file() for file in FILES):
        raise refusal
    try:
        loaded: Any = Dinov2Model.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        network, report = loaded
        # transformers would fill in what is missing at random, and drop a variant's register tokens.
        if not report["missing_keys"] and not any("register" in key for key in report["unexpected_keys"]):
            return network
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError):
        pass
    raise refusal
