"""Algorithm 2: sampling from a guided model, one replaceable step at a time."""

from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor

from cfg_guidance.diffusion.guidance import GuidedModel
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma


class Step(Protocol):
    """Moves z from λ to the cleaner λ′, given the prediction x of the image."""

    def __call__(self, z: Tensor, x: Tensor, noise: Noise, *, logsnr: Tensor, next_logsnr: Tensor) -> Tensor: ...


def clip(x: Tensor) -> Tensor:
    return x.clamp(-1, 1)


def sample(
    guided: GuidedModel,
    noise: Noise,
    shape: tuple[int, ...],
    *,
    levels: Tensor,
    step: Step,
    limit: Callable[[Tensor], Tensor] = clip,
) -> Tensor:
    """One sample of the given shape for each stream of `noise`, through the rising `levels` of λ."""

    def predict_x(z: Tensor, logsnr: Tensor) -> Tensor:
        alpha, sigma = alpha_sigma(logsnr)
        return limit((z - sigma * guided(z, logsnr)) / alpha)

    z = noise.normal(*shape)
    for logsnr, next_logsnr in pairwise(levels):
        z = step(z, predict_x(z, logsnr), noise, logsnr=logsnr, next_logsnr=next_logsnr)
    return predict_x(z, levels[-1])


def ancestral_step(z: Tensor, x: Tensor, noise: Noise, *, logsnr: Tensor, next_logsnr: Tensor, v: float) -> Tensor:
    """z′ ~ N(r (α′/α) z + (1 − r) α′ x, (1 − r) (σ′²)^(1−v) (σ²)^v) with r = e^(λ−λ′), equations 3 and 4."""
    alpha, sigma = alpha_sigma(logsnr)
    next_alpha, next_sigma = alpha_sigma(next_logsnr)
    r, one_minus_r = torch.exp(logsnr - next_logsnr), -torch.expm1(logsnr - next_logsnr)
    mean = r * next_alpha / alpha * z + one_minus_r * next_alpha * x
    deviation = one_minus_r.sqrt() * next_sigma ** (1 - v) * sigma**v
    return mean + deviation * noise.normal(*z.shape[1:])


def ddim_step(z: Tensor, x: Tensor, noise: Noise, *, logsnr: Tensor, next_logsnr: Tensor) -> Tensor:
    """z′ = α′ x + σ′ (z − αx)/σ, with no fresh noise (Song, Meng & Ermon 2021)."""
    alpha, sigma = alpha_sigma(logsnr)
    next_alpha, next_sigma = alpha_sigma(next_logsnr)
    return next_alpha * x + next_sigma / sigma * (z - alpha * x)


class SecondOrderStep:
    """SDE-DPM-Solver++(2M) (Lu et al. 2022): the ancestral step at v = 0, with x extrapolated to the step's middle.

    It remembers the last x, so one serves one batch.
    """

    def __init__(self) -> None:
        self.last: tuple[Tensor, Tensor] | None = None

    def __call__(self, z: Tensor, x: Tensor, noise: Noise, *, logsnr: Tensor, next_logsnr: Tensor) -> Tensor:
        middle = x
        if self.last:
            last_x, last_logsnr = self.last
            middle = x + (x - last_x) * ((next_logsnr - logsnr) / (logsnr - last_logsnr) / 2)
        self.last = x, logsnr
        return ancestral_step(z, middle, noise, logsnr=logsnr, next_logsnr=next_logsnr, v=0)
