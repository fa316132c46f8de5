"""A model's range of λ, and where its own sampler puts the levels in it.

Each has `at(u)`, the λ at a time u that goes from 1 at the noisiest level to 0 at the cleanest.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.diffusion.schedule import logsnr_at, time_at

FINE_GRID = 4096
LOWEST_UNCLIPPED = -15
"""Below this λ, a prediction of x from ε is all error, and only clipping saves it."""


@dataclass(frozen=True)
class Spacing:
    """The paper's, from λ = −20 to 20."""

    def at(self, u: Tensor) -> Tensor:
        return logsnr_at(u)

    def levels(self, T: int) -> Tensor:
        return self.at(torch.linspace(1, 0, T, dtype=torch.float64))

    def time_at(self, logsnr: float) -> float:
        if self == PAPERS:
            return time_at(logsnr)
        return float(np.interp(logsnr, self.levels(FINE_GRID), np.linspace(1, 0, FINE_GRID)))

    def narrowed(self, low: float, high: float) -> tuple[float, float]:
        """The part of that range of λ which is the model's too."""
        noisiest, cleanest = self.levels(2).tolist()
        return max(low, noisiest), min(high, cleanest)

    def unclipped(self) -> "Spacing":
        """For a model whose x is never clipped."""
        return self

    def fitted(self, levels: Tensor) -> Tensor:
        """A sampler's own levels, squeezed if they reach beyond the model's range."""
        first, last = float(levels[0]), float(levels[-1])
        low, high = self.narrowed(first, last)
        if low - first < 1e-6 and last - high < 1e-6:
            return levels
        return low + (levels - first) * (high - low) / (last - first)


@dataclass(frozen=True)
class StepSpacing(Spacing):
    """Evenly spaced among the steps that a model was trained on."""

    logsnrs: tuple[float, ...]
    """Of each step, the cleanest first."""

    def at(self, u: Tensor) -> Tensor:
        return u.new_tensor(np.interp(u.cpu(), np.linspace(0, 1, len(self.logsnrs)), self.logsnrs))

    def levels(self, T: int) -> Tensor:
        """Whole steps, while there are enough."""
        if len(self.logsnrs) < T:
            return super().levels(T)
        steps = torch.linspace(len(self.logsnrs) - 1, 0, T, dtype=torch.float64).round().long()
        return torch.tensor(self.logsnrs, dtype=torch.float64)[steps]

    def unclipped(self) -> Spacing:
        return StepSpacing(tuple(each for each in self.logsnrs if each > LOWEST_UNCLIPPED))


@dataclass(frozen=True)
class PowerSpacing(Spacing):
    """Evenly spaced in s^(1/ρ), where s = σ/α: equation 5 of EDM (arXiv 2206.00364). With no ρ, evenly in λ."""

    noisiest: float = 80
    cleanest: float = 0.002
    rho: float | None = 7

    def at(self, u: Tensor) -> Tensor:
        if self.rho is None:
            return -2 * (u * math.log(self.noisiest) + (1 - u) * math.log(self.cleanest))
        return -2 * self.rho * (u * self.noisiest ** (1 / self.rho) + (1 - u) * self.cleanest ** (1 / self.rho)).log()


@dataclass(frozen=True)
class FlowSpacing(Spacing):
    """Evenly spaced in the t of t x + (1 − t) ε. It stops short of 0 and 1, where λ is infinite."""

    first: float = 0.001
    last: float = 0.999
    shift: float = 1

    def at(self, u: Tensor) -> Tensor:
        return 2 * torch.logit(u * self.first + (1 - u) * self.last) - 2 * math.log(self.shift)


PAPERS = Spacing()
