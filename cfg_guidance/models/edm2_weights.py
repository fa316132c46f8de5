"""The network pickles of NVlabs/edm2, as the sizes and weights of our `Edm2UNet`."""

import math
import reprlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.models.pretrained import LABELS
from cfg_guidance.networks.edm2 import Edm2UNet
from cfg_guidance.networks.edm2_blocks import BALANCE, CLIP, normalise
from cfg_guidance.store.pickles import PickledObject, load_pickle
from cfg_guidance.store.tensor_files import Tensors

LAYERS = {
    "shortcut": "conv_skip",
    "conv1": "conv_res0",
    "modulation": "emb_linear",
    "conv2": "conv_res1",
    "attention.qkv": "attn_qkv",
    "attention.out": "attn_proj",
}
# What EDM2's classes can vary, and its training script never does.
FIXED_IN_UNET = {"label_balance": 0.5, "concat_balance": 0.5}
FIXED_IN_BLOCK = {"res_balance": BALANCE, "attn_balance": BALANCE, "clip_act": CLIP, "resample_filter": [1, 1]}
MOST_BLOCKS = 1000


class Edm2Weights(NamedTuple):
    sizes: dict[str, Any]
    """The keywords of `Edm2UNet`."""
    shape: tuple[int, int, int]
    """Of the network's input."""
    classes: int
    sigma_data: float
    weights: Tensors
    """In fp32. The class table has no null row."""
    latent: tuple[list[float], list[float], str] | None
    """The input is a VAE's latent · scale + bias. These are the scale and bias of each channel, and the VAE's name."""


def read_edm2_weights(path: Path) -> Edm2Weights:
    content = load_pickle(path)
    if not isinstance(content, dict) or not isinstance(content.get("ema"), PickledObject):
        is_reference = isinstance(content, dict) and content.keys() & {"fid", "fd_dinov2"}
        held = "reference statistics" if is_reference else "no network under `ema`"
        raise UserError(f"{path} is not an EDM2 network: it holds {held}")
    try:
        return _read(content["ema"], content.get("encoder"))
    except UserError as error:
        raise UserError(f"{path} cannot be read as an EDM2 network: {error}") from None
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError, RuntimeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else "".join(str(error).splitlines()[:1])
        raise UserError(f"{path} cannot be read as an EDM2 network: {reason[:200]}") from None


def _read(network: PickledObject, encoder: PickledObject | None) -> Edm2Weights:
    if network.name != "Precond":
        raise UserError(f"its class is {reprlib.repr(network.name)}, and EDM2's is 'Precond'")
    channels, resolution, classes = (int(network.state[key]) for key in ("img_channels", "img_resolution", "label_dim"))
    if not 0 < (sigma_data := float(network.state["sigma_data"])) < math.inf:
        raise UserError(f"it has sigma_data={sigma_data}")
    unet = _parts(network)["unet"]
    _check_fixed(unet, FIXED_IN_UNET)
    stem, *encoding = _parts(_parts(unet)["enc"]).values()
    decoding = list(_parts(_parts(unet)["dec"]).values())
    if len(blocks := encoding + decoding) > MOST_BLOCKS:
        raise UserError(f"it has {len(blocks):,} blocks, and the limit is {MOST_BLOCKS:,}")
    for block in blocks:
        _check_fixed(block, FIXED_IN_BLOCK)

    weights = _ends(unet, stem)
    for part, members in (("encoder", encoding), ("decoder", decoding)):
        for index, block in enumerate(members):
            weights |= {f"{part}.{index}.{name}": value for name, value in _block_weights(block).items()}
    sizes, shape = _sizes(encoding, decoding, resolution), (channels, resolution, resolution)
    with torch.device("meta"):
        _check_shapes(weights, Edm2UNet(shape, classes, **sizes))
    weights = {name: value.float().contiguous() for name, value in weights.items()}
    if classes:  # The √classes on EDM2's one-hot label cancels the layer's 1/√fan-in.
        weights[LABELS] = normalise(weights[LABELS], 0)
    return Edm2Weights(sizes, shape, classes, sigma_data, weights, _latent(encoder, channels))


def _parts(module: PickledObject) -> dict[str, Any]:
    """A module's layers, parameters and buffers."""
    kinds = (module.state[kind] for kind in ("_modules", "_parameters", "_buffers"))
    return {name: part for kind in kinds for name, part in kind.items() if part is not None}


def _check_fixed(module: PickledObject, fixed: dict[str, Any]) -> None:
    for name, ours in fixed.items():
        theirs = module.state[name]
        if (list(theirs) if isinstance(theirs, tuple | np.ndarray) else theirs) != ours:
            raise UserError(f"it has {name}={reprlib.repr(theirs)}, and only {ours} is implemented")


def _ends(unet: PickledObject, stem: PickledObject) -> Tensors:
    """The weights outside the blocks."""
    parts = _parts(unet)
    weights = {
        "embedding.frequencies": _parts(parts["emb_fourier"])["freqs"],
        "embedding.phases": _parts(parts["emb_fourier"])["phases"],
        "embedding.time.weight": _parts(parts["emb_noise"])["weight"],
        "stem.weight": _parts(stem)["weight"],
        "head.weight": _parts(parts["out_conv"])["weight"],
        "head.gain": parts["out_gain"],
    }
    return weights | ({LABELS: _parts(parts["emb_label"])["weight"].T} if "emb_label" in parts else {})


def _block_weights(block: PickledObject) -> Tensors:
    parts = _parts(block)
    if unknown := parts.keys() - {"emb_gain", *LAYERS.values()}:
        raise UserError(f"a block has {reprlib.repr(min(unknown))}, which is not implemented")
    weights = {f"{ours}.weight": _parts(parts[theirs])["weight"] for ours, theirs in LAYERS.items() if theirs in parts}
    if block.state["num_heads"]:  # In the file, q, k and v vary fastest.
        qkv = weights["attention.qkv.weight"]
        weights["attention.qkv.weight"] = qkv.unflatten(0, (-1, 3)).transpose(0, 1).flatten(0, 1)
    return weights | {"modulation.gain": parts["emb_gain"]}


def _sizes(encoding: list[PickledObject], decoding: list[PickledObject], resolution: int) -> dict[str, Any]:
    levels = 1 + sum(block.state["resample_mode"] == "down" for block in encoding)
    stride = (len(encoding) + 1) // levels
    firsts = [block.state for block in encoding[::stride]]
    widths = [int(first["out_channels"]) for first in firsts]
    attending = [block.state for block in encoding + decoding if block.state["num_heads"]]
    head_widths = {int(block["out_channels"]) // int(block["num_heads"]) for block in attending}
    if len(head_widths) != 1 or not decoding[0].state["num_heads"]:
        raise UserError("its channels_per_head does not divide the channels of every attention block")
    channels = math.gcd(*widths)
    return {
        "channels": channels,
        "multipliers": [width // channels for width in widths],
        "blocks": stride - 1,
        "attention": [resolution >> level for level, first in enumerate(firsts) if first["num_heads"]],
        "head_channels": head_widths.pop(),
        "dropout": float(firsts[0]["dropout"]),
    }


def _check_shapes(weights: Tensors, network: Edm2UNet) -> None:
    wanted = {name: tuple(value.shape) for name, value in network.state_dict().items()}
    found = {name: tuple(value.shape) for name, value in weights.items() if isinstance(value, Tensor)}
    if LABELS in wanted:
        wanted[LABELS] = (network.null_label, network.layout.embedding)
    time = "embedding.time.weight"
    for setting, theirs, ours in zip(("emb", "noise"), found[time], wanted[time], strict=True):
        if theirs != ours:
            raise UserError(f"it sets channel_mult_{setting}, and only the default is implemented")
    for name in sorted(wanted.keys() | weights.keys()):
        if name not in wanted or found.get(name) != wanted[name]:
            raise UserError(f"{name} has the shape {found.get(name)}, where its sizes give {wanted.get(name)}")


def _latent(encoder: PickledObject | None, channels: int) -> tuple[list[float], list[float], str] | None:
    if encoder is None or encoder.name == "StandardRGBEncoder":
        return None
    if encoder.name != "StabilityVAEEncoder":
        raise UserError(f"its encoder is a {reprlib.repr(encoder.name)}, which is not implemented")
    scale, bias, name = (encoder.state[key] for key in ("scale", "bias", "vae_name"))
    if not all(isinstance(each, np.ndarray | np.number) for each in (scale, bias)) or not isinstance(name, str):
        raise UserError("its encoder lacks a scale, a bias or a vae_name")
    scale, bias = (np.broadcast_to(each, channels).astype(float) for each in (scale, bias))
    if not (np.isfinite(scale).all() and np.isfinite(bias).all() and scale.all()):
        raise UserError("its encoder's scale and bias cannot be undone")
    return scale.tolist(), bias.tolist(), name
