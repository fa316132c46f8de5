"""EDM2's, DiT's and SiT's own files, each with the noise, the latents and the sampler that its authors use."""

from pathlib import Path
from typing import Any

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.diffusion.discrete import step_spacing
from cfg_guidance.errors import UserError
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.dit_weights import DitWeights
from cfg_guidance.models.edm2_weights import Edm2Weights
from cfg_guidance.models.pretrained import LABELS, VARIANCE, Pretrained, own_ancestral, with_mean_row
from cfg_guidance.models.reading import Reading
from cfg_guidance.runtime.fields import HUB_NAME
from cfg_guidance.store.classes import IMAGENET_CLASSES
from cfg_guidance.store.records import Encoding

VAE_FACTOR = 8
DIT_LATENTS = Encoding(scale=[0.18215] * 4, bias=[0] * 4, factor=VAE_FACTOR, vae="stabilityai/sd-vae-ft-ema")
SIT_FLAGS = {"path_type": "Linear", "prediction": "velocity"}


def edm2_model(path: Path, found: Edm2Weights) -> Pretrained:
    encoding, weights = Encoding(), dict(found.weights)
    if found.latent:
        scale, bias, vae = found.latent
        named = vae if HUB_NAME.fullmatch(vae) else None  # A path would be one on its author's machine.
        encoding = Encoding(scale=scale, bias=bias, factor=VAE_FACTOR, vae=named, unit_range=True)
    if LABELS in weights:
        weights[LABELS] = with_mean_row(weights[LABELS].float())
    definition = Definition(
        PACKAGED.component("model", "edm2", found.sizes),
        PACKAGED.component("objective", "edm", {"sigma_data": found.sigma_data, "negated": False}),
        encoding.image_shape(found.shape),
        found.classes,
        encoding=encoding,
        own_clipping=False,
    )
    return Pretrained.foreign(path, definition, weights, {"sampler": "heun", "T": 32}, has_null=False)


def dit_model(path: Path, found: DitWeights, reading: Reading, flags: dict[str, Any]) -> Pretrained:
    """`flags` are the arguments of its training script, if the file has them."""
    is_sit, weights = _format(path, reading, flags) == "sit", dict(found.weights)
    # Both scripts always drop labels, so only a table of just as many rows as classes has no null one.
    has_null = reading.null_class
    if has_null is None:
        has_null = found.rows != flags.get("num_classes", IMAGENET_CLASSES)
    if not has_null:
        weights[LABELS] = with_mean_row(weights[LABELS].float())
    learned_variance, encoding = found.learned_variance and not is_sit, dit_latents(path, found.shape[0])
    objective: Any = ("flow_matching", {"negated": True}) if is_sit else ("epsilon",)
    definition = Definition(
        PACKAGED.component("model", "dit", found.sizes),
        PACKAGED.component("objective", *objective),
        encoding.image_shape(found.shape),
        found.rows - has_null,
        schedule="sit" if is_sit else "linear",
        encoding=encoding,
        learned_variance=learned_variance,
        own_spacing=None if is_sit else step_spacing("linear"),
        own_clipping=False,
    )
    weights = {name: value for name, value in weights.items() if learned_variance or VARIANCE not in name}
    sampler = {"sampler": "euler_maruyama", "T": 250} if is_sit else own_ancestral(learned_variance)
    return Pretrained.foreign(path, definition, weights, sampler, has_null=has_null)


def dit_latents(path: Path, channels: int) -> Encoding:
    if channels not in (1, 3, 4):
        raise UserError(f"{path} makes {channels} channels, which are neither pixels nor Stable Diffusion's latents")
    return DIT_LATENTS if channels == 4 else Encoding()


def _format(path: Path, reading: Reading, flags: dict[str, Any]) -> str:
    said = "sit" if "path_type" in flags else "dit" if str(flags.get("model")).startswith("DiT") else None
    for key, value in SIT_FLAGS.items() if said == "sit" else ():
        if flags.get(key, value) != value:
            raise UserError(f"{path} was trained with {key}={flags[key]}, and cfg reads only a SiT with {key}={value}")
    key, given = ("guide_file.format", reading.guide_file.format) if reading.is_guide else ("format", reading.format)
    if said and given not in (None, said):
        raise UserError(f"{path} was saved by {said}'s training script. Leave out {key}={given}")
    if not (chosen := said or given or reading.format):
        raise UserError(f"{path} could be a DiT or a SiT, whose files look alike. Add {key}=dit or {key}=sit")
    return chosen
