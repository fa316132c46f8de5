"""Later changes to guidance. Each wraps one part of the sampler, so they combine with each other and with any rule."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cfg_guidance.diffusion.guidance import Contrast, GuidedModel, mix
from cfg_guidance.diffusion.schedule import LOGSNR_MIN, alpha_sigma


def is_within(logsnr: Tensor, interval: tuple[float, float]) -> Tensor:
    """Both ends count, even where a level has rounded past one."""
    return (interval[0] - 1e-6 <= logsnr) & (logsnr <= interval[1] + 1e-6)


def within(interval: tuple[float, float], guided: GuidedModel, unguided: GuidedModel) -> GuidedModel:
    """Guidance only for λ in the interval (Kynkäänniemi et al. 2024)."""
    return lambda z, logsnr: (guided if is_within(logsnr, interval) else unguided)(z, logsnr)


def projected(contrast: Contrast, *, eta: float, momentum: float, norm: float | None) -> Contrast:
    """APG (Sadat et al. 2024). The difference in x gains momentum, is capped, and has its part along x scaled by η.

    It remembers its earlier steps, so one serves one batch.
    """
    memory: Tensor | float = 0

    def adjusted(z: Tensor, logsnr: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal memory
        alpha, sigma = alpha_sigma(logsnr)
        cond, uncond = contrast(z, logsnr)
        difference = (sigma / alpha * (uncond - cond)).flatten(1) + momentum * memory
        # At λmin it is the network's error times 22,026, which would drown the steps that follow.
        memory = difference if logsnr > LOGSNR_MIN + 1 else 0
        if norm is not None:
            difference = difference * (norm / difference.norm(dim=1, keepdim=True)).clamp(max=1)
        along = F.normalize((z - sigma * cond).flatten(1))
        difference = difference + (eta - 1) * (difference * along).sum(dim=1, keepdim=True) * along
        return cond, cond + alpha / sigma * difference.view(z.shape)

    return adjusted


def rescaled(contrast: Contrast, w: float, *, share: float) -> GuidedModel:
    """ε̃, blended with itself brought back to the standard deviation of ε(z, c) (Lin et al. 2024)."""

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        cond, uncond = contrast(z, logsnr)
        eps, image = mix(cond, uncond, w), tuple(range(1, z.ndim))
        return torch.lerp(eps, eps * cond.std(image, keepdim=True) / eps.std(image, keepdim=True), share)

    return guided


def dynamic_threshold(x: Tensor, *, quantile: float) -> Tensor:
    """In place of clipping: clips each image at that quantile q ≥ 1 of |x|, and divides by q (Saharia et al. 2022)."""
    pixels = x.flatten(1)
    q = pixels.abs().quantile(quantile, dim=1, keepdim=True).clamp(min=1)
    return (pixels.clamp(-q, q) / q).view(x.shape)
