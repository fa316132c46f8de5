"""The state dicts of facebookresearch/DiT and willisma/SiT, and of diffusers' port of DiT, under our names."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.models.pretrained import LABELS
from cfg_guidance.networks.dit import FREQUENCIES, NORM_EPS, DiT, sincos_positions
from cfg_guidance.store.tensor_files import Tensors

FIRST_WEIGHT = "x_embedder.proj.weight"
KNOWN_HEADS: dict[int, int] = {384: 6, 768: 12, 1024: 16, 1152: 16}
"""By the width of the sizes S, B, L and XL. No weight's shape shows the number of heads."""
KINDS = ("weight", "bias")

ORIGINAL_ENDS = {
    "stem": "x_embedder.proj",
    "embedding.time.0": "t_embedder.mlp.0",
    "embedding.time.2": "t_embedder.mlp.2",
    "modulation": "final_layer.adaLN_modulation.1",
    "head": "final_layer.linear",
}
ORIGINAL_BLOCK = {
    "modulation": "adaLN_modulation.1",
    "qkv": "attn.qkv",
    "out": "attn.proj",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
}

DIFFUSERS_ENDS = {"stem": "pos_embed.proj", "modulation": "proj_out_1", "head": "proj_out_2"}
DIFFUSERS_BLOCK = {"modulation": "norm1.linear", "out": "attn1.to_out.0", "up": "ff.net.0.proj", "down": "ff.net.2"}
DIFFUSERS_TIME = {"embedding.time.0": "timestep_embedder.linear_1", "embedding.time.2": "timestep_embedder.linear_2"}
DIFFUSERS_REQUIRED = {
    "norm_type": "ada_norm_zero",
    "activation_fn": "gelu-approximate",
    "norm_elementwise_affine": False,
}
DIFFUSERS_DEFAULTS: dict[str, Any] = DIFFUSERS_REQUIRED | {
    "num_attention_heads": 16,
    "attention_head_dim": 72,
    "num_layers": 28,
    "attention_bias": True,
    "sample_size": 32,
    "patch_size": 2,
    "norm_eps": 1e-5,
}


class DitWeights(NamedTuple):
    sizes: dict[str, Any]
    shape: tuple[int, int, int]
    rows: int
    """Of the class table as stored, which does not show whether the last is a null token."""
    learned_variance: bool
    weights: Tensors


def from_original(path: Path, state: Mapping[str, Tensor], heads: int | None, key: str = "model.heads") -> DitWeights:
    """`heads` is needed only for a width that was never released. `key` is the setting that gives it."""
    refusal = f"{path} cannot be read as a DiT or SiT network"
    depth = len({found[1] for name in state if (found := re.match(r"blocks\.(\d+)\.", name))})
    names = {"positions": "pos_embed", LABELS: "y_embedder.embedding_table.weight"} | _names(ORIGINAL_ENDS)
    for i in range(max(depth, 1)):
        names |= _names(ORIGINAL_BLOCK, f"blocks.{i}.", f"blocks.{i}.")
    if missing := set(names.values()) - set(state):
        raise UserError(f"{refusal}: it lacks {min(missing)}")
    if extra := set(state) - set(names.values()):
        raise UserError(f"{refusal}: it also holds {min(extra)}")

    weights = {ours: state[theirs] for ours, theirs in names.items()}
    try:
        width, _, patch, _ = weights["stem.weight"].shape
        side = math.isqrt(weights["positions"].numel() // width)
        weights["positions"] = weights["positions"].reshape(side, side, width)
        sizes = {"width": width, "depth": depth, "heads": _heads(path, width, heads, key), "patch": patch}
        read = _assembled(weights, sizes | {"time_divisor": FREQUENCIES, "mlp_norm_eps": NORM_EPS})
    except (ValueError, RuntimeError, TypeError, ZeroDivisionError):
        raise UserError(f"{refusal}: the shapes of its patches, positions and output do not agree") from None
    if misfit := _misfit(read):
        raise UserError(f"{refusal}: the shape of {names[misfit]} does not agree with the others")
    return read


def from_diffusers(config: dict[str, Any], state: Mapping[str, Tensor]) -> DitWeights | None:
    """None unless our network computes just what diffusers would from this config and these weights."""
    kind = config.get("_class_name", "DiTTransformer2DModel")
    if kind != "DiTTransformer2DModel" and (kind, config.get("norm_type")) != ("Transformer2DModel", "ada_norm_zero"):
        return None
    config = DIFFUSERS_DEFAULTS | config
    if any(config[key] != value for key, value in DIFFUSERS_REQUIRED.items()):
        return None
    try:
        heads, patch = config["num_attention_heads"], config["patch_size"]
        width, side = heads * config["attention_head_dim"], config["sample_size"] // patch
        if config["sample_size"] % patch or (weights := _renamed_from_diffusers(config, state)) is None:
            return None
        weights["positions"] = sincos_positions(side, side, width)  # diffusers does not store them.
        sizes = {"width": width, "depth": config["num_layers"], "heads": heads, "patch": patch}
        read = _assembled(weights, sizes | {"time_divisor": FREQUENCIES - 1, "mlp_norm_eps": config["norm_eps"]})
        return None if _misfit(read) else read
    except (KeyError, ValueError, RuntimeError, TypeError, ZeroDivisionError, UserError):
        return None


def _renamed_from_diffusers(config: dict[str, Any], state: Mapping[str, Tensor]) -> Tensors | None:
    left = dict(state)
    weights = {ours: left.pop(theirs) for ours, theirs in _names(DIFFUSERS_ENDS).items()}
    embedders = _names(DIFFUSERS_TIME) | {LABELS: "class_embedder.embedding_table.weight"}
    for i in range(config["num_layers"]):
        block = f"transformer_blocks.{i}."
        weights |= {ours: left.pop(theirs) for ours, theirs in _names(DIFFUSERS_BLOCK, f"blocks.{i}.", block).items()}
        for kind in KINDS if config["attention_bias"] else ["weight"]:
            weights[f"blocks.{i}.qkv.{kind}"] = torch.cat([left.pop(f"{block}attn1.to_{x}.{kind}") for x in "qkv"])
        weights.setdefault(f"blocks.{i}.qkv.bias", torch.zeros(len(weights[f"blocks.{i}.qkv.weight"])))
        # Each block has embedders of its own. They are copies in a converted file, and drift apart if it is trained.
        for ours, theirs in embedders.items():
            own = left.pop(f"{block}norm1.emb.{theirs}")
            if not torch.equal(weights.setdefault(ours, own), own):
                return None
    return None if left else weights


def _names(layers: dict[str, str], our_prefix: str = "", their_prefix: str = "") -> dict[str, str]:
    """From the names of layers to those of their tensors."""
    return {
        f"{our_prefix}{ours}.{kind}": f"{their_prefix}{theirs}.{kind}"
        for ours, theirs in layers.items()
        for kind in KINDS
    }


def _heads(path: Path, width: int, given: int | None, key: str) -> int:
    if given is not None:
        return given
    if width not in KNOWN_HEADS:
        raise UserError(
            f"{path} does not hold its number of attention heads, and no released network has its width of {width}. "
            f"Add {key}=<n>"
        )
    return KNOWN_HEADS[width]


def _assembled(weights: Tensors, sizes: dict[str, Any]) -> DitWeights:
    """With the variance's rows of the output layer, if it has any, as a layer of their own."""
    channels, patch = weights["stem.weight"].shape[1], sizes["patch"]
    learned_variance = len(weights["head.weight"]) == 2 * patch**2 * channels
    for kind in KINDS if learned_variance else ():
        halves = weights[f"head.{kind}"].unflatten(0, (patch**2, 2, channels)).unbind(1)
        weights[f"head.{kind}"], weights[f"variance.{kind}"] = (half.flatten(0, 1) for half in halves)
    side = patch * len(weights["positions"])
    return DitWeights(
        sizes | {"mlp_ratio": len(weights["blocks.0.up.weight"]) / sizes["width"]},
        (channels, side, side),
        len(weights[LABELS]),
        learned_variance,
        {name: value.float().contiguous() for name, value in weights.items()},
    )


def _misfit(read: DitWeights) -> str | None:
    """The first weight whose shape is not the one that the sizes imply."""
    with torch.device("meta"):
        outline = DiT(read.shape, read.rows - 1, learned_variance=read.learned_variance, **read.sizes)
    return next((name for name, value in outline.state_dict().items() if read.weights[name].shape != value.shape), None)
