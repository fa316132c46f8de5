"""DINOv2's class token as the feature, with images prepared as EDM2 does for its FD-DINOv2."""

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
from cfg_guidance.evaluation.extractor import Extractor, Features
from cfg_guidance.runtime.download import digest_file
from cfg_guidance.runtime.records import ExtractorSummary

PUBLISHED = "facebook/dinov2-large"
FILES = ("config.json", "model.safetensors")
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_dinov2(weights: str | None, device: torch.device) -> Extractor:
    weights = weights or PUBLISHED
    is_local = Path(weights).exists()
    folder = Path(weights.removesuffix(f"/{FILES[1]}")) if is_local else _download(weights)
    network = _build(folder).to(device).eval()
    mean, deviation = (255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, DEVIATION))

    def extract(pixels: Tensor) -> Features:
        large = F.interpolate(pixels.float(), (224, 224), mode="bicubic", antialias=True)
        return Features(network((large - mean) / deviation).pooler_output)

    digest = digest_file(folder / FILES[1])
    summary = ExtractorSummary(name=f"DINOv2 {digest[:8] if is_local else weights}", digest=digest, standard=False)
    return Extractor(extract, summary, network.config.hidden_size, device, 128 if device.type == "cuda" else 8)


def _download(name: str) -> Path:
    try:
        paths = [Path(hf_hub_download(name, file)) for file in FILES]
    except Exception as error:  # The hub's errors derive from those of whichever HTTP client it has.
        raise UserError(
            f"cannot get {name} from the Hugging Face hub ({str(error).splitlines()[0]}). Put its "
            f"{' and '.join(FILES)} in a folder, and name that with extractor.weights="
        ) from None
    return paths[0].parent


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
