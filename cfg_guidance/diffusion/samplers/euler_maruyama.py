"""The stochastic sampler of SiT (Ma et al., arXiv 2401.08740), with the diffusion coefficient 1 − t."""

from itertools import pairwise

import torch
from torch import Tensor

from cfg_guidance.diffusion.denoiser import Denoiser
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.diffusion.spacing import FlowSpacing

VERSION = 1


def euler_maruyama(denoise: Denoiser, z: Tensor, levels: Tensor, noise: Noise) -> Tensor:
    """Solves dy = (x − 2ε) dt + √(2 (1 − t)) dW for y = t x + (1 − t) ε. The last step, to t = 1, adds no noise."""

    def moved(y: Tensor, logsnr: Tensor, dt: Tensor) -> Tensor:
        alpha, sigma = alpha_sigma(logsnr)
        z = (alpha + sigma) * y
        x = denoise(z, logsnr)
        return y + (x - 2 * (z - alpha * x) / sigma) * dt

    times, y = torch.sigmoid(levels / 2), z / sum(alpha_sigma(levels[0]))
    for logsnr, (t, next_t) in zip(levels, pairwise(times), strict=False):
        y = moved(y, logsnr, next_t - t) + (2 * (1 - t) * (next_t - t)).sqrt() * noise.normal(*z.shape[1:])
    return moved(y, levels[-1], 1 - times[-1])


def sit_levels(T: int) -> Tensor:
    return FlowSpacing(last=0.96).levels(T)
