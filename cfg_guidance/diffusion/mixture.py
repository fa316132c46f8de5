"""Classes that are round Gaussians, for which every score is known exactly."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cfg_guidance.diffusion.schedule import alpha_sigma


@dataclass(frozen=True)
class Mixture:
    """Equally likely classes. Calling it is the ideal model (z, λ, c) → ε, whose null label is `len(means)`."""

    means: Tensor
    """Classes × dimensions."""
    variances: Tensor

    def __call__(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        offsets, variances = self._noised(z, logsnr)
        own = (c[:, None] == torch.arange(len(self.means))).to(z.dtype)
        shares = torch.where(c[:, None] == len(self.means), _log_densities(offsets, variances).softmax(dim=1), own)
        return (alpha_sigma(logsnr)[1][:, None] * ((shares / variances)[..., None] * offsets).sum(dim=1)).view(z.shape)

    def log_densities(self, z: Tensor, logsnr: Tensor) -> Tensor:
        """log p(z | c) for each class, which are also the logits of the ideal noisy classifier."""
        return _log_densities(*self._noised(z, logsnr))

    def _noised(self, z: Tensor, logsnr: Tensor) -> tuple[Tensor, Tensor]:
        alpha, sigma = alpha_sigma(logsnr[:, None])
        return z.flatten(1)[:, None] - alpha[..., None] * self.means, alpha**2 * self.variances + sigma**2


def _log_densities(offsets: Tensor, variances: Tensor) -> Tensor:
    return -(offsets.square().sum(dim=2) / variances + offsets.shape[2] * torch.log(2 * math.pi * variances)) / 2
