"""Several classes in one image (Liu et al. 2022)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cfg_guidance.diffusion.context import Context, Model, eps_in
from cfg_guidance.errors import UserError


class Composition(Context):
    """The labels have a column for each weight sᵢ, and ε(z, c) stands for ε(z, ∅) + Σ sᵢ (ε(z, cᵢ) − ε(z, ∅))."""

    def __init__(self, model: Model, labels: Tensor, *, weights: Sequence[float], **others: Any):
        super().__init__(model, labels, **others)
        self._weights = weights

    @property
    def labels(self) -> Tensor:
        raise UserError("compose= gives an image several classes, and this rule needs one. Use guidance=cfg")

    def cond(self, z: Tensor, logsnr: Tensor) -> Tensor:
        return self.pair(z, logsnr)[0]

    def pair(self, z: Tensor, logsnr: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(z, logsnr, *self._labels.T, self.null_label)
        *terms, uncond = (eps_in(each, z) for each in outputs)
        cond = sum((s * term for s, term in zip(self._weights, terms, strict=True)), (1 - sum(self._weights)) * uncond)
        self._remember(z, logsnr, torch.cat([cond, outputs[0][:, z.shape[1] :]], dim=1))  # The first class's v.
        return cond, uncond
