"""Any UNet2DModel or DiT that diffusers saved. Where we have a network of its form, that runs it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.components.component import Component
from cfg_guidance.errors import UserError
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.diffusers_adm import NotAdm, read_as_adm
from cfg_guidance.models.diffusers_folder import DIT, NETWORKS, autoencoder_beside, read_config, read_weights
from cfg_guidance.models.diffusers_scheduler import read_scheduler
from cfg_guidance.models.dit_weights import from_diffusers
from cfg_guidance.models.encoding import encoding_of
from cfg_guidance.models.families import dit_latents
from cfg_guidance.models.pretrained import VARIANCE, Pretrained
from cfg_guidance.models.reading import Reading
from cfg_guidance.store.records import Encoding

WRAPPER = {"_target_": "cfg_guidance.networks.from_diffusers.DiffusersNetwork"}


def read_diffusers(path: Path, folder: Path, reading: Reading, *, to_train: bool) -> Pretrained:
    """`folder` is the network's own. Only a network of ours can be trained."""
    config, scheduler = read_config(folder, NETWORKS), read_scheduler(folder)
    if config["_class_name"] != DIT:
        try:
            return read_as_adm(path, folder, config, scheduler, null_class=reading.null_class)
        except NotAdm:
            if to_train:
                raise
    from cfg_guidance.networks.from_diffusers import fitted_weights, full_config  # Which takes seconds.

    config, is_dit = full_config(config, folder), config["_class_name"] == DIT
    state = fitted_weights(
        config, read_weights(folder, "pos_embed.proj.weight" if is_dit else "conv_in.weight"), folder
    )
    shape, channels = _shape(config, folder), config["in_channels"]
    learned_variance = config["out_channels"] == 2 * channels and scheduler.has_learned_range
    rows = config["num_embeds_ada_norm"] + 1 if is_dit else _class_rows(config, folder)
    has_null = bool(rows) and (is_dit if reading.null_class is None else reading.null_class)

    if is_dit and has_null and (ours := from_diffusers(config, state)):
        model = PACKAGED.component("model", "dit", ours.sizes)
        weights = {name: each for name, each in ours.weights.items() if learned_variance or VARIANCE not in name}
    else:
        model = Component("model", "diffusers", {"config": config}, WRAPPER, (), is_packaged=True)
        weights = {f"module.{name}": value for name, value in state.items()}
    if to_train and (model.name != "dit" or callable(scheduler.schedule)):
        raise UserError(
            f"{path} can be sampled and scored, but cfg has no network of its form to train. Use it with checkpoint=, "
            "and not with init="
        )

    vae = autoencoder_beside(folder)
    pixels = Encoding(unit_range=scheduler.unit_range)
    encoding = encoding_of(vae) if vae else dit_latents(path, channels) if is_dit else pixels
    if not encoding.is_latent and channels not in (1, 3):
        raise UserError(
            f"{path} makes {channels} channels, which are no image, so it must make latents. Put its autoencoder in a "
            "folder named vae/ beside it"
        )
    definition = Definition(
        model,
        PACKAGED.component("objective", *scheduler.objective),
        encoding.image_shape(shape),
        rows - has_null,
        schedule=scheduler.schedule,
        encoding=encoding,
        vae=vae,
        learned_variance=learned_variance,
        own_spacing=scheduler.spacing,
        own_clipping=scheduler.clips,
    )
    found = Pretrained.foreign(path, definition, weights, scheduler.sampler(learned_variance), has_null=has_null)
    return replace(found, null_is_unknown=bool(rows) and not is_dit and reading.null_class is None)


def _shape(config: dict[str, Any], folder: Path) -> tuple[int, int, int]:
    size, channels = config["sample_size"], config["in_channels"]
    sides = set(size) if isinstance(size, list) else {size}
    if len(sides) != 1 or not isinstance(side := sides.pop(), int) or side < 1:
        raise UserError(
            f"{folder} has sample_size={size} in its config. cfg reads only models of square images, whose "
            "sample_size is the side in pixels"
        )
    if config["out_channels"] not in (None, channels, 2 * channels):
        raise UserError(
            f"{folder} has out_channels={config['out_channels']}, so it does not denoise its {channels} input "
            f"channels. cfg needs out_channels to be {channels}, or twice that with a learned variance"
        )
    return channels, side, side


def _class_rows(config: dict[str, Any], folder: Path) -> int:
    kind, rows = config["class_embed_type"], config["num_class_embeds"]
    if kind and not (kind == "timestep" and rows):
        raise UserError(
            f"{folder} has class_embed_type={kind}, which does not say what its classes are. cfg needs numbered "
            "classes, with num_class_embeds in its config"
        )
    return rows or 0
