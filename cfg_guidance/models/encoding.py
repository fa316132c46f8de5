"""Between a model's x and an image, which for a model of latents goes through its autoencoder."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.errors import UserError
from cfg_guidance.models.diffusers_folder import CONFIG, read_config, read_weights
from cfg_guidance.models.fetching import fetched
from cfg_guidance.runtime.fields import Location, name_of
from cfg_guidance.store.records import Encoding, WeightsSummary
from cfg_guidance.store.tensor_files import digest_tensors

AUTOENCODERS = ("AutoencoderKL", "VQModel")
PIXELS_AT_ONCE = {"cpu": 2**16, "cuda": 2**20}


class Codec:
    """Images are from −1 to 1. The autoencoder always computes in fp32, since it runs only once for each."""

    def __init__(self, encoding: Encoding, vae: Location | None = None):
        self.encoding, self.network, self.summary = encoding, None, None
        if encoding.is_latent:
            if not (source := vae or encoding.vae):
                raise UserError("this model makes latents. Add vae=<the folder or hub name of its autoencoder>")
            self.network, self.summary = _open(source, encoding)

    @torch.no_grad()
    def decode(self, x: Tensor) -> Tensor:
        if self.network:
            scale, bias = self._scale_and_bias(x)
            parts = self._split((x - bias) / scale, x.shape[-1] * self.encoding.factor)
            x = torch.cat([self.network.to(x.device).decode(part).sample for part in parts])
        return 2 * x - 1 if self.encoding.unit_range else x

    @torch.no_grad()
    def encode(self, images: Tensor, noise: Noise | None = None) -> Tensor:
        """With `noise` the latents are drawn from the encoder's distribution, and otherwise they are its mean."""
        x = (images + 1) / 2 if self.encoding.unit_range else images
        if not self.network:
            return x
        found = [self.network.to(x.device).encode(part) for part in self._split(x, x.shape[-1])]
        x = torch.cat([each.latent_dist.mean if "latent_dist" in each else each.latents for each in found])
        if noise and "latent_dist" in found[0]:
            x = x + torch.cat([each.latent_dist.std for each in found]) * noise.normal(*x.shape[1:])
        scale, bias = self._scale_and_bias(x)
        return x * scale + bias

    def _scale_and_bias(self, like: Tensor) -> tuple[Tensor, ...]:
        return tuple(like.new_tensor(each).view(-1, 1, 1) for each in (self.encoding.scale, self.encoding.bias))

    def _split(self, batch: Tensor, side: int) -> tuple[Tensor, ...]:
        at_once = math.ceil(PIXELS_AT_ONCE[batch.device.type] / side**2)
        return batch.contiguous(memory_format=torch.channels_last).split(at_once)


def encoding_of(folder: Path) -> Encoding:
    """That of the autoencoder in a diffusers pipeline."""
    from cfg_guidance.networks.from_diffusers import full_config

    config = full_config(read_config(folder, AUTOENCODERS), folder)
    channels, scale = config.get("vq_embed_dim") or config["latent_channels"], config["scaling_factor"]
    means = config.get("latents_mean") or [config.get("shift_factor") or 0] * channels
    scales = [scale / deviation for deviation in config.get("latents_std") or [1] * channels]
    biases = [-mean * each for mean, each in zip(means, scales, strict=True)]
    return Encoding(scale=scales, bias=biases, factor=2 ** (len(config["block_out_channels"]) - 1))


def _open(source: Location, encoding: Encoding) -> tuple[Any, WeightsSummary]:
    from cfg_guidance.networks.from_diffusers import module_around  # diffusers takes seconds to import.

    root = fetched(source)
    if not (folder := next((each for each in (root / "vae", root) if (each / CONFIG).is_file()), None)):
        raise UserError(f"vae={source} is not the folder or hub name of a diffusers autoencoder")
    own = encoding_of(folder)
    if (len(own.scale), own.factor) != (len(encoding.scale), encoding.factor):
        raise UserError(
            f"vae={source} has latents of {len(own.scale)} channels at 1/{own.factor} of the image's side, and the "
            f"model's have {len(encoding.scale)} at 1/{encoding.factor}"
        )
    network = module_around(read_config(folder, AUTOENCODERS), read_weights(folder, "encoder.conv_in.weight"), folder)
    digest = digest_tensors(network.state_dict())
    network = network.requires_grad_(False).eval().to(memory_format=torch.channels_last)
    return network, WeightsSummary(digest=digest, name=f"{name_of(source)}, {digest[:8]}")
