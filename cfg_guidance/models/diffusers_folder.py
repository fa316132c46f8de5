"""The files in a folder that diffusers saved."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfg_guidance.errors import UserError
from cfg_guidance.models.wrappers import load_saved, unwrap
from cfg_guidance.runtime.console import say_once
from cfg_guidance.store.tensor_files import Tensors

CONFIG, AVERAGED_FOLDER = "config.json", "unet_ema"
WEIGHTS = "diffusion_pytorch_model.safetensors"
WEIGHT_FILES = [
    f"diffusion_pytorch_model{variant}.{kind}"
    for variant in (".ema", "", ".fp32", ".fp16", ".bf16")
    for kind in ("safetensors", "bin")
]
"""The averaged one first, and then the most exact."""
UNET, DIT = NETWORKS = "UNet2DModel", "DiTTransformer2DModel"
READ_CLASSES = (*NETWORKS, "AutoencoderKL", "VQModel")
ADDED_BY_EMA = {"decay", "inv_gamma", "min_decay", "optimization_step", "power", "update_after_step", "use_ema_warmup"}
OF_THE_OLD_TRANSFORMER = {"only_cross_attention", "use_linear_projection", "double_self_attention", "attention_type"}


def model_folder(path: Path) -> Path | None:
    """A pipeline keeps its model in unet/ or transformer/, and a training script the averaged one in unet_ema/."""
    folders = (path, path / AVERAGED_FOLDER, path / "unet", path / "transformer")
    return next((folder for folder in folders if (folder / CONFIG).is_file()), None)


def autoencoder_beside(folder: Path) -> Path | None:
    is_in_pipeline = folder.name.startswith(("unet", "transformer"))
    return next((each for name in ("vae", "vqvae") if is_in_pipeline and (each := folder.parent / name).is_dir()), None)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, FileNotFoundError) as error:
        raise UserError(f"{path} cannot be read as a config: {error}") from None


def read_config(folder: Path, classes: Sequence[str]) -> dict[str, Any]:
    config = {key: value for key, value in read_json(folder / CONFIG).items() if key not in ADDED_BY_EMA}
    if (config.get("_class_name"), config.get("norm_type")) == ("Transformer2DModel", "ada_norm_zero"):
        config = {key: config[key] for key in config.keys() - OF_THE_OLD_TRANSFORMER} | {"_class_name": DIT}
    if config.get("_class_name") not in classes:
        raise UserError(f"{folder} is a {config.get('_class_name')}, and here cfg reads only {' and '.join(classes)}")
    return config


def read_weights(folder: Path, first: str) -> Tensors:
    """`first` is the name of one that the network must have."""
    if not (path := next(filter(Path.is_file, (folder / name for name in WEIGHT_FILES)), None)):
        raise UserError(f"{folder} has no {WEIGHTS}, nor a .bin or an fp16 variant of it. Save the model in one file")
    if path.name != WEIGHTS or folder.name == AVERAGED_FOLDER:
        say_once(f"Taking the weights in {folder.name}/{path.name}")
    if not (state := unwrap(path, load_saved(path)[0], first)):
        raise UserError(f"{path} is cut short, or does not hold the weights that its config describes")
    return state
