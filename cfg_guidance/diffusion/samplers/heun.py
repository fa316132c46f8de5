"""Heun's second-order method, as in Algorithm 1 of EDM (Karras et al., arXiv 2206.00364)."""

from itertools import pairwise

import torch
from torch import Tensor

from cfg_guidance.diffusion.denoiser import Denoiser
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.diffusion.spacing import PowerSpacing

VERSION = 1


def heun(denoise: Denoiser, z: Tensor, levels: Tensor, noise: Noise) -> Tensor:
    """Solves dy/ds = (y − x)/s, where y = z/α and s = σ/α are EDM's x and σ. It denoises 2T − 1 times."""
    for logsnr, next_logsnr in pairwise(levels):
        alpha, next_alpha = alpha_sigma(logsnr)[0], alpha_sigma(next_logsnr)[0]
        y, s, next_s = z / alpha, torch.exp(-logsnr / 2), torch.exp(-next_logsnr / 2)
        slope = (y - denoise(z, logsnr)) / s
        trial = y + (next_s - s) * slope
        next_slope = (trial - denoise(next_alpha * trial, next_logsnr)) / next_s
        z = next_alpha * (y + (next_s - s) * (slope + next_slope) / 2)
    return denoise(z, levels[-1])


def edm_levels(T: int) -> Tensor:
    return PowerSpacing().levels(T)
