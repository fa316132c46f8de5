"""Guidance: move from one prediction of ε, away from another. The rules differ only in which two they contrast."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cfg_guidance.diffusion.schedule import alpha_sigma

Model = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(z, λ, c) → ε, with a λ and a label for each example."""

GuidedModel = Callable[[Tensor, Tensor], Tensor]
"""(z, λ) → ε̃, with one λ for the whole batch."""

Contrast = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""(z, λ) → the ε to follow and the ε to move away from, with one λ for the whole batch."""


def mix(cond: Tensor, uncond: Tensor, w: float) -> Tensor:
    """ε̃ = (1 + w) ε(z, c) − w ε(z, ∅), equation 6. What other tools call the guidance scale is 1 + w."""
    return (1 + w) * cond - w * uncond


def guided(contrast: Contrast, w: float) -> GuidedModel:
    return lambda z, logsnr: mix(*contrast(z, logsnr), w)


def conditional(model: Model, c: Tensor) -> GuidedModel:
    return lambda z, logsnr: model(z, _for_each(z, logsnr), c)


def classifier_free(model: Model, c: Tensor, *, null_label: int, weights: Sequence[float] = (1,)) -> Contrast:
    """ε(z, c) against ε(z, ∅), in one batch.

    With several weights sᵢ, c has a column for each, and ε(z, c) is ε(z, ∅) + Σ sᵢ (ε(z, cᵢ) − ε(z, ∅)): the
    composition of Liu et al. 2022.
    """
    labels = torch.cat([*c.view(len(c), len(weights)).T, c.new_full((len(c),), null_label)])

    def contrast(z: Tensor, logsnr: Tensor) -> tuple[Tensor, Tensor]:
        *terms, uncond = conditional(model, labels)(torch.cat([z] * (len(weights) + 1)), logsnr).split(len(z))
        return sum((s * term for s, term in zip(weights, terms, strict=True)), (1 - sum(weights)) * uncond), uncond

    return contrast


def classifier_gradient(model: Model, classifier: Callable[[Tensor, Tensor], Tensor], c: Tensor) -> Contrast:
    """Mixes to ε(z, c) − w σ ∇ log p(c | z) (Dhariwal & Nichol 2021). The classifier maps (z, λ) to logits."""

    def contrast(z: Tensor, logsnr: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            noisy = z.detach().requires_grad_()
            log_p = classifier(noisy, _for_each(z, logsnr)).log_softmax(dim=1).gather(1, c[:, None])
            (gradient,) = torch.autograd.grad(log_p.sum(), noisy)
        cond = conditional(model, c)(z, logsnr)
        return cond, cond + alpha_sigma(logsnr)[1] * gradient

    return contrast


def autoguidance(model: Model, weaker: Model, c: Tensor) -> Contrast:
    """ε(z, c) against that of a smaller or less trained model, given the same class (Karras et al. 2024)."""
    return lambda z, logsnr: (conditional(model, c)(z, logsnr), conditional(weaker, c)(z, logsnr))


def _for_each(z: Tensor, logsnr: Tensor) -> Tensor:
    return z.new_full((len(z),), float(logsnr))
