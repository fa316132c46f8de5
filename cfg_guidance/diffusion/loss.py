"""Algorithm 1: joint training of the conditional and the unconditional model."""

import torch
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
