"""The folders of diffusers' UNet2DModel, read and written without diffusers."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from cfg_guidance.diffusion.discrete import STEPS, betas
from cfg_guidance.errors import UserError
from cfg_guidance.networks.plan import Blueprint
from cfg_guidance.pretrained.weights import LABELS, Pretrained
from cfg_guidance.runtime.files import write_text
from cfg_guidance.runtime.records import ExportRecord
from cfg_guidance.runtime.tensor_files import Tensors, save_tensors
from cfg_guidance.settings import Architecture, Schedule, spell

CONFIG, SCHEDULER, WEIGHTS = "config.json", "scheduler_config.json", "diffusion_pytorch_model.safetensors"
OURS = "cfg_guidance.json"
ENDS = {
    "stem": "conv_in",
    "embedding.time.0": "time_embedding.linear_1",
    "embedding.time.2": "time_embedding.linear_2",
    "embedding.label": "class_embedding",
    "head.norm": "conv_norm_out",
    "head.conv": "conv_out",
}
RESIDUAL = {"modulation": "time_emb_proj", "shortcut": "conv_shortcut"} | {
    name: name for name in ("norm1", "conv1", "norm2", "conv2")
}
ATTENTION = {"norm": ["group_norm"], "qkv": ["to_q", "to_k", "to_v"], "out": ["to_out.0"]}
# What makes it ADM's network, beside its sizes. A config that leaves one of the second group out has our value.
CHOSEN = {"resnet_time_scale_shift": "scale_shift", "downsample_type": "resnet", "upsample_type": "resnet"}
DEFAULTS = {
    "act_fn": "silu",
    "add_attention": True,
    "center_input_sample": False,
    "class_embed_type": None,
    "flip_sin_to_cos": True,
    "freq_shift": 0,
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
    "norm_eps": 1e-5,
    "norm_num_groups": 32,
    "time_embedding_type": "positional",
}


def write_diffusers(model: Pretrained, folder: Path) -> None:
    blueprint = model.blueprint
    config = _config(blueprint)
    weights: Tensors = {}
    for ours, theirs in _names(blueprint):
        if ours in model.weights:
            weights |= {
                name: part.clone() for name, part in zip(theirs, model.weights[ours].chunk(len(theirs)), strict=True)
            }
    scheduler = {"_class_name": "DDPMScheduler", "num_train_timesteps": STEPS, "prediction_type": "epsilon"}
    ExportRecord(class_names=model.class_names, has_null=model.has_null).write(folder / OURS)
    save_tensors(folder / WEIGHTS, weights, {"format": "pt"})
    write_text(folder / SCHEDULER, json.dumps(scheduler | {"trained_betas": betas(blueprint.schedule).tolist()}))
    write_text(folder / CONFIG, json.dumps(config, indent=2) + "\n")


def model_folder(path: Path) -> Path | None:
    """A pipeline keeps its model in unet/."""
    return next((folder for folder in (path, path / "unet") if (folder / CONFIG).is_file()), None)


def read_diffusers(path: Path, folder: Path) -> Pretrained:
    try:
        config, state = DEFAULTS | json.loads((folder / CONFIG).read_bytes()), load_file(folder / WEIGHTS)
        own = ExportRecord.read(folder / OURS) if (folder / OURS).exists() else None
        rows = config.get("num_class_embeds") or 0
        blueprint = _blueprint(config, _schedule(folder), classes=rows - bool(own))
        expected = _config(blueprint)
        for key in expected.keys() - {"sample_size", "out_channels", "num_class_embeds", "attention_head_dim"}:
            if config.get(key) != expected[key]:
                found, wanted = spell(config.get(key)), spell(expected[key])
                raise UserError(f"{path} is not of ADM's architecture: its {key} is {found}, not {wanted}")
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise UserError(f"{path} is not a whole UNet2DModel: {error!r}") from None
    weights = {
        ours: torch.cat([state[name] for name in theirs])
        for ours, theirs in _names(blueprint)
        if all(name in state for name in theirs)
    }
    weights |= {name: value[: blueprint.channels] for name, value in weights.items() if name.startswith("head.conv")}
    if not rows:  # An unconditional model is all null token.
        weights[LABELS] = torch.zeros(1, blueprint.plan.embedding)
    elif own and not own.has_null:
        weights[LABELS] = weights[LABELS][:-1]
    has_null = own.has_null if own else not rows
    return Pretrained.imported(
        path, blueprint, weights, has_null=has_null, class_names=own.class_names if own else None
    )


def _config(blueprint: Blueprint) -> dict[str, Any]:
    model = blueprint.model
    attends = [blueprint.resolution >> level in model.attention for level in range(len(model.multipliers))]
    head_widths = {block.outputs // blueprint.heads(block) for block in blueprint.plan.blocks if block.attention}
    if model.channels % 32 or len(head_widths) > 1:
        raise UserError(
            "UNet2DModel has no form for this network: it needs model.channels to be a multiple of 32, and "
            "attention heads of one width (model.head_channels, not model.heads)"
        )
    return {
        "_class_name": "UNet2DModel",
        "sample_size": blueprint.resolution,
        "in_channels": blueprint.channels,
        "out_channels": blueprint.channels,
        "num_class_embeds": blueprint.classes + 1,
        "block_out_channels": [model.channels * multiplier for multiplier in model.multipliers],
        "layers_per_block": model.blocks,
        "down_block_types": ["AttnDownBlock2D" if yes else "ResnetDownsampleBlock2D" for yes in attends],
        "up_block_types": ["AttnUpBlock2D" if yes else "ResnetUpsampleBlock2D" for yes in reversed(attends)],
        "attention_head_dim": head_widths.pop(),
        "attn_norm_num_groups": 32,
        "dropout": model.dropout,
        **CHOSEN,
        **DEFAULTS,
    }


def _blueprint(config: dict[str, Any], schedule: Schedule, classes: int) -> Blueprint:
    widths, size = config["block_out_channels"], config["sample_size"]
    resolution = size[0] if isinstance(size, list) else size
    model = Architecture(
        channels=widths[0],
        multipliers=[width // widths[0] for width in widths],
        blocks=config["layers_per_block"],
        attention=[resolution >> level for level, kind in enumerate(config["down_block_types"]) if "Attn" in kind],
        head_channels=config["attention_head_dim"] or widths[-1],
        heads=None if config["attention_head_dim"] else 1,
        dropout=config.setdefault("dropout", 0),
    )
    shape = {"resolution": resolution, "channels": config["in_channels"], "classes": classes}
    return Blueprint(network="unet", schedule=schedule, model=model, **shape)


def _schedule(folder: Path) -> Schedule:
    path = next(filter(Path.is_file, [folder / SCHEDULER, folder.parent / "scheduler" / SCHEDULER]), None)
    if not path:
        raise UserError(f"{folder} does not say what noise it was trained on. Save its scheduler there too")
    config = json.loads(path.read_bytes())
    standard = {"num_train_timesteps": STEPS, "prediction_type": "epsilon", "rescale_betas_zero_snr": False}
    listed, named = config.get("trained_betas"), config.get("beta_schedule", "linear")
    if named == "linear" and not listed:
        standard |= {"beta_start": 1e-4, "beta_end": 0.02}
    schedules: dict[Schedule, str] = {"continuous": "", "cosine": "squaredcos_cap_v2", "linear": "linear"}
    for schedule, name in (
        schedules.items() if all(config.get(key, own) == own for key, own in standard.items()) else ()
    ):
        if torch.allclose(torch.tensor(listed).double(), betas(schedule), 1e-4) if listed else named == name:
            return schedule
    raise UserError(f"{path} should predict ε over 1,000 steps, on the usual linear or cosine schedule")


def _names(blueprint: Blueprint) -> Iterator[tuple[str, list[str]]]:
    """Each tensor that we may have, with those of theirs that it joins."""
    plan, layers = blueprint.plan, {ours: [theirs] for ours, theirs in ENDS.items()}
    for part, name in [("encoder", "down"), ("middle", "mid"), ("decoder", "up")]:
        level = index = 0
        for i, block in enumerate(getattr(plan, part)):
            place = "mid_block" if part == "middle" else f"{name}_blocks.{level}"
            residual = f"{place}.{name}samplers.0" if block.resample else f"{place}.resnets.{index}"
            layers |= {f"{part}.{i}.residual.{ours}": [f"{residual}.{theirs}"] for ours, theirs in RESIDUAL.items()}
            for ours, theirs in ATTENTION.items():
                layers[f"{part}.{i}.attention.{ours}"] = [f"{place}.attentions.{index}.{each}" for each in theirs]
            level, index = (level + 1, 0) if block.resample else (level, index + 1)
    for ours, theirs in layers.items():
        for kind in ("weight", "bias"):
            yield f"{ours}.{kind}", [f"{name}.{kind}" for name in theirs]
