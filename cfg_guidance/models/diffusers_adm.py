"""Our U-Net as diffusers' UNet2DModel, and one of ADM's architecture as ours."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cfg_guidance.errors import UserError
from cfg_guidance.models.diffusers_folder import CONFIG, WEIGHTS, autoencoder_beside, read_weights
from cfg_guidance.models.diffusers_scheduler import SCHEDULER, Scheduler, scheduler_config
from cfg_guidance.models.pretrained import LABELS, Pretrained
from cfg_guidance.networks.architecture import ADM_GROUPS, Architecture, Blueprint
from cfg_guidance.runtime.files import write_text
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.outputs import written_together
from cfg_guidance.store.records import ExportRecord
from cfg_guidance.store.tensor_files import Tensors, save_tensors

OURS = "cfg_guidance.json"
PREDICTION_TYPES = {"epsilon": "epsilon", "v": "v_prediction", "v_normal": "v_prediction"}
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
    "time_embedding_type": "positional",
}
# The blueprint is made from the first two, and the others act on nothing here.
NO_PART_OF_THE_CHECK = {"num_class_embeds", "attention_head_dim", "downsample_padding", "num_train_timesteps"}


class NotAdm(UserError):
    pass


def write_diffusers(model: Pretrained, folder: Path) -> None:
    prediction_type = PREDICTION_TYPES.get(model.definition.objective.name)
    if model.definition.code or not prediction_type or not (blueprint := model.definition.blueprint):
        parts = f"{model.definition.model} with {model.definition.objective}"
        raise UserError(
            f"UNet2DModel has no form for {parts}, so this model cannot be exported to diffusers. Only model=unet "
            f"with objective={' or '.join(PREDICTION_TYPES)} can be exported"
        )
    config = _config(blueprint)
    weights: Tensors = {}
    for ours, theirs in _names(blueprint):
        if ours in model.weights:
            weights |= {
                name: part.clone() for name, part in zip(theirs, model.weights[ours].chunk(len(theirs)), strict=True)
            }
    with written_together(folder, last=CONFIG) as scratch:
        ExportRecord(class_names=model.class_names, has_null=model.has_null, class_sizes=model.class_sizes).write(
            scratch / OURS
        )
        save_tensors(scratch / WEIGHTS, weights, {"format": "pt"})
        write_text(scratch / SCHEDULER, json.dumps(scheduler_config(blueprint.schedule, prediction_type)))
        write_text(scratch / CONFIG, json.dumps(config, indent=2) + "\n")


def read_as_adm(
    path: Path, folder: Path, config: dict[str, Any], scheduler: Scheduler, *, null_class: bool | None
) -> Pretrained:
    if vae := autoencoder_beside(folder):
        raise NotAdm(f"{path} makes latents for its {vae.name}, and our U-Net starts only from models of pixels")
    own = ExportRecord.read(folder / OURS) if (folder / OURS).exists() else None
    is_our_v = own and scheduler.unlike_adm == "prediction_type=v_prediction"
    if scheduler.unlike_adm and not is_our_v:
        raise NotAdm(
            f"the scheduler of {path} has {scheduler.unlike_adm}. To start our U-Net from it, the model should "
            "predict ε over 1,000 steps of DDPM's process, on the usual linear or cosine schedule"
        )
    try:
        rows: int = config.get("num_class_embeds") or 0
        config = DEFAULTS | {"norm_num_groups": ADM_GROUPS} | config
        has_null_row = bool(own or (rows and null_class))
        blueprint = _blueprint(config, scheduler.schedule, classes=rows - has_null_row)
        _refuse_other_configs(path, config, blueprint)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise NotAdm(f"{path} is not a whole UNet2DModel: {error!r}") from None
    state = read_weights(folder, "conv_in.weight")
    weights = {
        ours: torch.cat([state.pop(name) for name in theirs])
        for ours, theirs in _names(blueprint)
        if all(name in state for name in theirs)
    }
    if state or (rows and LABELS not in weights):
        odd = min(state, default="missing class embedding")
        raise NotAdm(f"{path} is not of ADM's architecture, or not as its config says: see its {odd}")
    if not scheduler.has_learned_range:
        weights |= {name: each[: blueprint.channels] for name, each in weights.items() if name.startswith("head.conv")}
    if not rows:  # An unconditional model is all null token.
        weights[LABELS] = torch.zeros(1, blueprint.layout.embedding)
    elif own and not own.has_null:
        weights[LABELS] = weights[LABELS][:-1]
    has_null = own.has_null if own else has_null_row or not rows
    model = Pretrained.imported(path, blueprint, weights, has_null=has_null, objective=scheduler.objective[0])
    return replace(
        model,
        definition=replace(model.definition, own_clipping=scheduler.clips),
        own_sampler=scheduler.sampler(model.definition.learned_variance),
        null_is_unknown=bool(rows) and not own and null_class is None,
        **(own.model_dump(include={"class_names", "class_sizes"}) if own else {}),
    )


def _config(blueprint: Blueprint) -> dict[str, Any]:
    model = blueprint.model
    attends = [blueprint.resolution >> level in model.attention for level in range(len(model.multipliers))]
    head_widths = {block.outputs // blueprint.heads(block) for block in blueprint.layout.blocks if block.attention}
    if model.channels % model.norm_groups or len(head_widths) > 1:
        raise NotAdm(
            "UNet2DModel has no form for this network: it needs model.channels to be a multiple of model.groups, and "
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
        "norm_num_groups": model.norm_groups,
        "attn_norm_num_groups": model.norm_groups,
        "dropout": model.dropout,
        **CHOSEN,
        **DEFAULTS,
    }


def _blueprint(config: dict[str, Any], schedule: Any, classes: int) -> Blueprint:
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
        groups=config["norm_num_groups"],
    )
    shape = {"resolution": resolution, "channels": config["in_channels"], "classes": classes}
    return Blueprint(network="unet", schedule=schedule, model=model, **shape)


def _refuse_other_configs(path: Path, config: dict[str, Any], blueprint: Blueprint) -> None:
    """A field that we do not know may change what the weights compute, so it must be unset."""
    expected = _config(blueprint)
    allowed: dict[str, list[Any]] = {key: [value] for key, value in expected.items()} | {
        "sample_size": [blueprint.resolution, [blueprint.resolution] * 2],
        "out_channels": [blueprint.channels, 2 * blueprint.channels],  # With learned variances.
        "time_embedding_dim": [None, blueprint.layout.embedding],
    }
    for key in sorted((expected.keys() | config.keys()) - NO_PART_OF_THE_CHECK):
        wanted = allowed.get(key, [None])
        if config.get(key) not in wanted and (key in allowed or not key.startswith("_")):
            found = spell(config.get(key))
            raise NotAdm(f"{path} is not of ADM's architecture: its {key} is {found}, not {spell(wanted[0])}")


def _names(blueprint: Blueprint) -> Iterator[tuple[str, list[str]]]:
    """Each tensor that we may have, with those of theirs that it joins."""
    layout, layers = blueprint.layout, {ours: [theirs] for ours, theirs in ENDS.items()}
    for part, name in [("encoder", "down"), ("middle", "mid"), ("decoder", "up")]:
        level = index = 0
        for i, block in enumerate(getattr(layout, part)):
            place = "mid_block" if part == "middle" else f"{name}_blocks.{level}"
            residual = f"{place}.{name}samplers.0" if block.resample else f"{place}.resnets.{index}"
            layers |= {f"{part}.{i}.residual.{ours}": [f"{residual}.{theirs}"] for ours, theirs in RESIDUAL.items()}
            for ours, theirs in ATTENTION.items():
                layers[f"{part}.{i}.attention.{ours}"] = [f"{place}.attentions.{index}.{each}" for each in theirs]
            level, index = (level + 1, 0) if block.resample else (level, index + 1)
    for ours, theirs in layers.items():
        for kind in ("weight", "bias"):
            yield f"{ours}.{kind}", [f"{name}.{kind}" for name in theirs]
