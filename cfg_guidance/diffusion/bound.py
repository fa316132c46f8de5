"""The variational bound of a diffusion model, in continuous time (Kingma et al. 2021)."""

import math

import torch
from torch import Tensor

from cfg_guidance.diffusion.context import Model
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma

# Any range gives a true bound. Past 10 the noise is below one 8-bit level, and training hardly goes there.
BOUND_RANGE = (-12.0, 10.0)


def denoising_errors(
    model: Model, x: Tensor, labels: Tensor, noise: Noise, *, between: tuple[float, float], levels: int
) -> tuple[Tensor, Tensor]:
    """‖ε_θ(z, c) − ε‖² as images × levels × labels, and the λ of each as images × levels.

    Each image has a row of labels, which share its noise, and one λ in each of `levels` equal parts of the range.
    """
    (count, each), (low, high), errors = labels.shape, between, []
    logsnrs = (low + (high - low) * (torch.arange(levels, device=x.device) + noise.uniform(levels)) / levels).to(
        x.dtype
    )
    for logsnr in logsnrs.T:
        eps = noise.normal(*x.shape[1:])
        alpha, sigma = alpha_sigma(logsnr.view(-1, *[1] * (x.ndim - 1)))
        predicted = model(
            (alpha * x + sigma * eps).repeat_interleave(each, 0), logsnr.repeat_interleave(each), labels.flatten()
        )
        errors.append((predicted.reshape(count, each, -1) - eps.view(count, 1, -1)).double().square().sum(dim=2))
    return torch.stack(errors, dim=1), logsnrs


def negative_log_likelihood(
    model: Model, x: Tensor, labels: Tensor, noise: Noise, *, levels: int, between: tuple[float, float] = BOUND_RANGE
) -> Tensor:
    """An unbiased estimate of an upper bound on −log p(x | c), in nats, as images × labels."""
    (low, high), values = between, x.flatten(1).double()
    errors, _ = denoising_errors(model, x, labels, noise, between=between, levels=levels)
    signal = 1 / (1 + math.exp(-low))
    prior = (signal * (values.square() - 1) - math.log1p(-signal)).sum(dim=1) / 2  # KL(q(z | x) ‖ N(0, I)) at λ = low
    reconstruction = values.shape[1] * (math.log(2 * math.pi * math.e) - high) / 2  # With p(x | z) = N(z/α, σ²/α²)
    return prior[:, None] + (high - low) * errors.mean(dim=1) / 2 + reconstruction
