"""Later changes to guidance. Each wraps a rule, ours or anyone's, so they combine with each other and with any."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cfg_guidance.diffusion.context import Context, Guided
from cfg_guidance.diffusion.schedule import LOGSNR_MIN, alpha_sigma

VERSION = 1


def is_within(logsnr: Tensor, interval: tuple[float, float]) -> Tensor:
    """Both ends count, even where a level has rounded past one."""
    return (interval[0] - 1e-6 <= logsnr) & (logsnr <= interval[1] + 1e-6)


def within(rule: Guided, context: Context, interval: tuple[float, float]) -> Guided:
    """Guidance only for λ in the interval (Kynkäänniemi et al. 2024)."""
    return lambda z, logsnr: (rule if is_within(logsnr, interval) else context.cond)(z, logsnr)


def projected(rule: Guided, context: Context, w: float, *, eta: float, momentum: float, norm: float | None) -> Guided:
    """APG (Sadat et al. 2024). The guidance in x gains momentum, is capped, and has its part along x scaled by η."""
    memory: Tensor | float = 0

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        nonlocal memory
        alpha, sigma = alpha_sigma(logsnr)
        eps, cond = rule(z, logsnr), context.known_cond(z, logsnr)
        difference = (sigma / alpha * (cond - eps) / w).flatten(1) + momentum * memory
        # At λmin it is the network's error times 22,026, which would drown the steps that follow.
        memory = difference if logsnr > LOGSNR_MIN + 1 else 0
        if norm is not None:
            difference = difference * (norm / difference.norm(dim=1, keepdim=True)).clamp(max=1)
        along = F.normalize((z - sigma * cond).flatten(1))
        difference = difference + (eta - 1) * (difference * along).sum(dim=1, keepdim=True) * along
        return cond - w * alpha / sigma * difference.view(z.shape)

    return guided


def rescaled(rule: Guided, context: Context, *, share: float) -> Guided:
    """ε̃, blended with itself brought back to the standard deviation of ε(z, c) (Lin et al. 2024)."""

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        eps, cond, image = rule(z, logsnr), context.known_cond(z, logsnr), tuple(range(1, z.ndim))
        return torch.lerp(eps, eps * cond.std(image, keepdim=True) / eps.std(image, keepdim=True), share)

    return guided


def in_channels(rule: Guided, context: Context, count: int) -> Guided:
    """Guidance only in the first channels, as behind DiT's and SiT's published figures."""
    return lambda z, logsnr: torch.cat([rule(z, logsnr)[:, :count], context.known_cond(z, logsnr)[:, count:]], dim=1)


def dynamic_threshold(x: Tensor, *, quantile: float) -> Tensor:
    """In place of clipping: clips each image at that quantile q ≥ 1 of |x|, and divides by q (Saharia et al. 2022)."""
    pixels = x.flatten(1)
    q = pixels.abs().quantile(quantile, dim=1, keepdim=True).clamp(min=1)
    return (pixels.clamp(-q, q) / q).view(x.shape)
