"""A student learns to give in one pass what its teacher's two passes give with guidance."""

from collections.abc import Callable

import torch
from torch import Tensor

from cfg_guidance.diffusion.context import Model
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma

LARGEST_W = 4
TRAINED_W = 4.5
"""So that the largest is not at the very edge of what is learnt."""
LOGSNR_MEAN, LOGSNR_DEVIATION = -0.5, 2.5
LEAST_ALPHA = 0.25


def distillation_loss(
    student: Callable[..., Tensor], teacher: Model, x: Tensor, c: Tensor, noise: Noise, *, null_label: int, clips: bool
) -> Tensor:
    """`student` is (z, λ, c, w) → ε̃. `clips` says whether the sampler will limit x to [−1, 1]."""
    w = (TRAINED_W * noise.uniform() ** 2).to(x.dtype)  # Most rows of a table have a small w.
    logsnr = LOGSNR_MEAN + LOGSNR_DEVIATION * noise.normal()
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    z, scale = alpha * x + sigma * noise.normal(*x.shape[1:]), 1 + w.view(-1, 1, 1, 1)
    with torch.no_grad():
        labels = torch.cat([c, torch.full_like(c, null_label)])
        cond, uncond = teacher(torch.cat([z, z]), logsnr.repeat(2), labels).chunk(2)
    target, predicted = uncond + scale * (cond - uncond), student(z, logsnr, c, w)
    if clips:  # Where both would be clipped alike, there is nothing to learn.
        lowest, highest = (z - alpha) / sigma, (z + alpha) / sigma
        target = target.clamp(lowest, highest)
        predicted = torch.where(predicted.clamp(lowest, highest) == target, target, predicted)
    # Divided by α it is the error of v, and divided by 1 + w it has about one size for every w.
    return ((predicted - target) / (alpha.clamp(min=LEAST_ALPHA) * scale)).square().mean()
