"""A student learns to give in one pass what its teacher's two passes give with guidance."""

from collections.abc import Callable

import torch
from torch import Tensor

from cfg_guidance.diffusion.context import Model
from cfg_guidance.diffusion.denoiser import clip, denoiser
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.samplers.ancestral import ancestral_step
from cfg_guidance.diffusion.schedule import alpha_sigma

LARGEST_W = 4
TRAINED_W = 4.5
"""So that the largest is not at the very edge of what is learnt."""
LOGSNR_MEAN, LOGSNR_DEVIATION, STEP = -1.75, 2.0, 1.5
LEAST_ALPHA = 0.25
EXAMPLES_AN_IMAGE = 2


def distillation_loss(
    student: Callable[..., Tensor], teacher: Model, x: Tensor, c: Tensor, noise: Noise, *, null_label: int, clips: bool
) -> Tensor:
    """`student` is (z, λ, c, w) → ε̃. `clips` says whether the sampler will limit x to [−1, 1].

    Guidance leads away from the noised data. So each noised image is followed by where one guided step takes it.
    """
    w = (TRAINED_W * noise.uniform(1, 1, 1) ** 2).to(x.dtype)  # Most rows of a table have a small w.

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        labels = torch.cat([c, torch.full_like(c, null_label)])
        cond, uncond = teacher(torch.cat([z, z]), logsnr.flatten().repeat(2), labels).chunk(2)
        return (1 + w) * cond - w * uncond

    def learnt(z: Tensor, logsnr: Tensor) -> Tensor:
        return student(z, logsnr.flatten(), c.repeat(2), w.flatten().repeat(2))

    guided_x = denoiser(guided, clip if clips else None)
    logsnr = LOGSNR_MEAN + LOGSNR_DEVIATION * noise.normal(1, 1, 1)
    alpha, sigma = alpha_sigma(logsnr)
    z = alpha * x + sigma * noise.normal(*x.shape[1:])
    with torch.no_grad():
        first = guided_x(z, logsnr)
        next_z = ancestral_step(z, first, noise, logsnr=logsnr, next_logsnr=logsnr + STEP, v=0.3)
        target = torch.cat([first, guided_x(next_z, logsnr + STEP)])

    z, logsnr, ws = torch.cat([z, next_z]), torch.cat([logsnr, logsnr + STEP]), torch.cat([w, w])
    predicted = denoiser(learnt, limit=None)(z, logsnr)
    if clips:  # Where both are clipped alike, there is nothing to learn.
        predicted = torch.where(clip(predicted) == target, target, predicted)
    # Over σ it is the error of v, and over 1 + w it has about one size for every w. The noisiest levels count less.
    alpha, sigma = alpha_sigma(logsnr)
    return ((predicted - target) * (alpha / LEAST_ALPHA).clamp(max=1) / (sigma * (1 + ws))).square().mean()
