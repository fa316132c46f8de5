"""Classifier-free guidance: from a model of (z, λ, c) to a guided model of (z, λ)."""

from collections.abc import Callable

import torch
from torch import Tensor

Model = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(z, λ, c) → ε, with a λ and a label for each example."""

GuidedModel = Callable[[Tensor, Tensor], Tensor]
"""(z, λ) → ε̃, with one λ for the whole batch."""


def passes_per_step(w: float) -> int:
    return 1 if w == 0 else 2


def classifier_free(model: Model, c: Tensor, *, w: float, null_label: int) -> GuidedModel:
    """ε̃ = (1 + w) ε(z, c) − w ε(z, ∅), equation 6. What other tools call the guidance scale is 1 + w."""

    def conditional(z: Tensor, logsnr: Tensor) -> Tensor:
        return model(z, z.new_full((len(z),), float(logsnr)), c)

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        labels = torch.cat([c, torch.full_like(c, null_label)])
        cond, uncond = model(torch.cat([z, z]), z.new_full((2 * len(z),), float(logsnr)), labels).chunk(2)
        return (1 + w) * cond - w * uncond

    return conditional if w == 0 else guided
