"""Algorithm 1: joint training of the conditional and the unconditional model."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cfg_guidance.diffusion.guidance import Model
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.schedule import alpha_sigma, logsnr_at


def denoising_loss(model: Model, x: Tensor, c: Tensor, noise: Noise, *, p_uncond: float, null_label: int) -> Tensor:
    """The mean of (ε_θ(z_λ, c) − ε)² over a batch of images x in [−1, 1] with labels c."""
    c = torch.where(noise.uniform() < p_uncond, null_label, c)  # c ← ∅, with a coin for each example
    logsnr = logsnr_at(noise.uniform()).to(x.dtype)  # λ ~ p(λ)
    eps = noise.normal(*x.shape[1:])  # ε ~ N(0, I)
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    z = alpha * x + sigma * eps
    return (model(z, logsnr, c) - eps).square().mean()


def classification_loss(classifier: Callable[[Tensor, Tensor], Tensor], x: Tensor, c: Tensor, noise: Noise) -> Tensor:
    """−log p(c | z_λ), for the baseline's classifier. It is scaled to start at 1, as the denoising loss does."""
    logsnr = logsnr_at(noise.uniform()).to(x.dtype)
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    logits = classifier(alpha * x + sigma * noise.normal(*x.shape[1:]), logsnr)
    return F.cross_entropy(logits, c) / math.log(max(logits.shape[1], 2))
