"""The state dicts of openai/guided-diffusion: its U-Nets, and its classifiers with attention pooling."""

import math
import re
from pathlib import Path

from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.models.reading import AdmFlags
from cfg_guidance.networks.architecture import Architecture, BlockShape, Blueprint, NetworkKind
from cfg_guidance.store.tensor_files import Tensors

FIRST_WEIGHT = "time_embed.0.weight"
RESIDUAL = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "modulation": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "shortcut": "skip_connection",
}
ATTENTION = {"norm": "norm", "qkv": "qkv", "out": "proj_out"}
ENDS = {"stem": "input_blocks.0.0", "embedding.time.0": "time_embed.0", "embedding.time.2": "time_embed.2"}
HEADS = {
    "unet": {"head.norm": "out.0", "head.conv": "out.2", "embedding.label": "label_emb"},
    "classifier": {"head.norm": "out.0", "head.qkv": "out.2.qkv_proj", "head.out": "out.2.c_proj"},
}
POSITIONS = "out.2.positional_embedding"
RELEASED = {
    # (network, channels, encoder blocks): the resolution, and the flags in guided-diffusion's README.
    ("unet", 192, 15): (64, {"schedule": "cosine", "new_order": True, "head_channels": 64}),
    ("unet", 256, 14): (128, {"schedule": "linear", "new_order": False, "heads": 4}),
    ("classifier", 128, 19): (64, {"schedule": "cosine", "head_channels": 64}),
    ("classifier", 128, 14): (128, {"schedule": "linear", "head_channels": 64}),
}


def read_adm(path: Path, state: Tensors, typed: AdmFlags, resolution: int | None) -> Pretrained:
    """`resolution` is for a file that is not a released one: convolutions do not say what they were trained on."""
    network: NetworkKind = "classifier" if POSITIONS in state else "unet"
    blocks = sum(bool(re.fullmatch(r"input_blocks\.\d+\.0\.in_layers\.2\.weight", name)) for name in state)
    resolution, known = RELEASED.get((network, state[FIRST_WEIGHT].shape[1], blocks), (resolution, {}))
    flags = _flags(path, network, known, typed)
    if not resolution:
        raise UserError(
            f"{path} does not say what size of image it was trained on. Add "
            "data.resolution=<the side of its images, in pixels>"
        )
    try:
        blueprint = _blueprint(network, state, blocks, resolution, flags)
        weights = _renamed(state, blueprint, new_order=bool(flags.new_order))
    except (KeyError, IndexError, ValueError, RuntimeError):
        raise UserError(
            f"{path} cannot be read as a class-conditional ADM network of {resolution} px. It must have been trained "
            "with the flags class_cond, resblock_updown and use_scale_shift_norm. Check also that data.resolution is "
            "right, and that adm.heads or adm.head_channels divides its numbers of channels"
        ) from None
    return Pretrained.imported(path, blueprint, weights, has_null=False)


def _flags(path: Path, network: NetworkKind, known: dict[str, object], typed: AdmFlags) -> AdmFlags:
    given = typed.model_dump(exclude_none=True)
    if given.keys() & {"heads", "head_channels"}:
        known = known | {"heads": None, "head_channels": None}
    # guided-diffusion builds every classifier in the old order.
    fixed = {"new_order": False} if network == "classifier" else {}
    flags = AdmFlags.model_validate(typed.model_dump() | known | given | fixed)
    needed = {
        "adm.schedule=cosine|linear": flags.schedule,
        "adm.new_order=true|false": flags.new_order,
        "adm.head_channels=<n> or adm.heads=<n>": flags.head_channels or flags.heads,
    }
    if missing := [key for key, value in needed.items() if value is None]:
        raise UserError(f"{path} does not hold the flags that it was trained with. Add {', '.join(missing)}")
    return flags


def _blueprint(network: NetworkKind, state: Tensors, blocks: int, resolution: int, flags: AdmFlags) -> Blueprint:
    if network == "unet":
        levels = 1 + sum(bool(re.fullmatch(r"output_blocks\.\d+\.[12]\.in_layers\.2\.weight", key)) for key in state)
    else:
        levels = 1 + round(math.log2(resolution / math.sqrt(state[POSITIONS].shape[1] - 1)))
    stem, stride = state["input_blocks.0.0.weight"], (blocks + 1) // max(levels, 1)
    firsts = [f"input_blocks.{1 + level * stride}" for level in range(levels)]
    model = Architecture(
        channels=len(stem),
        multipliers=[len(state[f"{first}.0.in_layers.2.weight"]) // len(stem) for first in firsts],
        blocks=stride - 1,
        attention=[resolution >> level for level, first in enumerate(firsts) if f"{first}.1.qkv.weight" in state],
        head_channels=flags.head_channels or 64,
        heads=None if flags.head_channels else flags.heads,
        dropout=0,
    )
    classes = len(state["label_emb.weight" if network == "unet" else "out.2.c_proj.weight"])
    shape = {"resolution": resolution, "channels": stem.shape[1], "classes": classes}
    return Blueprint.model_validate({"network": network, "schedule": flags.schedule, "model": model, **shape})


def _renamed(state: Tensors, blueprint: Blueprint, *, new_order: bool) -> Tensors:
    weights, left = {}, dict(state)

    def take(ours: str, theirs: str) -> None:
        for kind in ("weight", "bias"):
            if (value := left.pop(f"{theirs}.{kind}", None)) is not None:
                weights[f"{ours}.{kind}"] = value.squeeze(2) if value.ndim == 3 else value  # Of a 1-d convolution.

    for ours, theirs in (ENDS | HEADS[blueprint.network]).items():
        take(ours, theirs)
    for ours, block, theirs, index in _places(blueprint):
        for layer, name in RESIDUAL.items():
            take(f"{ours}.residual.{layer}", f"{theirs}.{index}.{name}")
        for layer, name in ATTENTION.items() if block.attention else ():
            take(f"{ours}.attention.{layer}", f"{theirs}.{index + 1}.{name}")
        for name in (f"{ours}.attention.qkv.{kind}" for kind in ("weight", "bias") if block.attention):
            weights[name] = _reordered(weights[name], blueprint.heads(block), new_order=new_order)
    if blueprint.network == "classifier":
        weights["head.positions"] = left.pop(POSITIONS)
    if left:
        raise KeyError(min(left))
    return weights


def _places(blueprint: Blueprint) -> list[tuple[str, BlockShape, str, int]]:
    """Each block of ours, with the sequence of theirs that holds it and its place there."""
    layout = blueprint.layout
    places = [(f"encoder.{i}", block, f"input_blocks.{i + 1}", 0) for i, block in enumerate(layout.encoder)]
    places += [(f"middle.{i}", block, "middle_block", 2 * i) for i, block in enumerate(layout.middle)]
    number = -1
    for i, block in enumerate(layout.decoder):  # An upsampling block ends the sequence of the block before it.
        number += not block.resample
        index = 1 + layout.decoder[i - 1].attention if block.resample else 0
        places.append((f"decoder.{i}", block, f"output_blocks.{number}", index))
    return places


def _reordered(qkv: Tensor, heads: int, *, new_order: bool) -> Tensor:
    """To rows of [3, heads, d]. The old order is [heads, 3, d]."""
    by_head = qkv.unflatten(0, (heads, 3, -1))  # Which also refuses heads that do not divide the channels.
    return qkv if new_order else by_head.transpose(0, 1).flatten(0, 2)
