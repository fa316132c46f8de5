"""Algorithm 2: sampling with guidance. `denoise` mixes the two predictions of ε, and turns the mix into x."""

from itertools import pairwise

import torch
from torch import Tensor

from cfg_guidance.diffusion.denoiser import Denoiser
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma

VERSION = 1


def ancestral(denoise: Denoiser, z: Tensor, levels: Tensor, noise: Noise, *, v: float) -> Tensor:
    for logsnr, next_logsnr in pairwise(levels):
        z = ancestral_step(z, denoise(z, logsnr), noise, logsnr=logsnr, next_logsnr=next_logsnr, v=v)
    return denoise(z, levels[-1])


def ancestral_step(
    z: Tensor, x: Tensor, noise: Noise, *, logsnr: Tensor, next_logsnr: Tensor, v: float | Tensor
) -> Tensor:
    """z′ ~ N(r (α′/α) z + (1 − r) α′ x, (1 − r) (σ′²)^(1−v) (σ²)^v) with r = e^(λ−λ′), equations 3 and 4."""
    alpha, sigma = alpha_sigma(logsnr)
    next_alpha, next_sigma = alpha_sigma(next_logsnr)
    r, one_minus_r = torch.exp(logsnr - next_logsnr), -torch.expm1(logsnr - next_logsnr)
    mean = r * next_alpha / alpha * z + one_minus_r * next_alpha * x
    deviation = one_minus_r.sqrt() * next_sigma ** (1 - v) * sigma**v
    return mean + deviation * noise.normal(*z.shape[1:])
