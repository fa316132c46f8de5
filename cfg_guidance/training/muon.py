"""Muon (Jordan et al. 2024): momentum whose every singular value is brought near 1 before the step is taken.

torch's own takes only matrices, one at a time, and in bf16 even on a CPU that has none.
"""

from collections import defaultdict
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cfg_guidance.errors import UserError

VERSION = 1
A, B, C, ITERATIONS = 3.4445, -4.775, 2.0315, 5
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}


def orthogonalise(matrices: Tensor) -> Tensor:
    """U S Vᵀ → about U Vᵀ for each of a stack, by the Newton–Schulz iteration S ← A S + B S³ + C S⁵."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


class Muon(torch.optim.Optimizer):
    """A convolution counts as a matrix with a row for each output. Embeddings, biases and gains are left to Adam."""

    def __init__(
        self, weights: list[Tensor], *, embeddings: set[Tensor], lr: float, momentum: float, weight_decay: float = 0
    ):
        if not (isinstance(momentum, int | float) and 0 <= momentum < 1):
            raise UserError(f"optimizer.momentum={momentum} should be a number from 0 to below 1")
        matrices = [weight for weight in weights if weight.ndim > 1 and weight not in embeddings]
        others = [weight for weight in weights if weight.ndim <= 1 or weight in embeddings]
        super().__init__([{"params": matrices}, {"params": others}], {"lr": lr})
        self.momentum, self.weight_decay = momentum, weight_decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        matrices, others = self.param_groups
        alike = defaultdict(list)
        for weight in matrices["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
        for weights in alike.values():
            self._muon_step(weights, matrices["lr"])
        self._adam_step([weight for weight in others["params"] if weight.grad is not None], others["lr"])

    def _muon_step(self, weights: list[Tensor], rate: float) -> None:
        """For weights of one shape."""
        ahead = []
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            gradient = cast(Tensor, weight.grad)
            state["momentum"].lerp_(gradient, 1 - self.momentum)
            ahead.append(gradient.lerp(state["momentum"], self.momentum).flatten(1))  # Nesterov's.
        rows, columns = ahead[0].shape
        for weight, update in zip(weights, orthogonalise(torch.stack(ahead)), strict=True):
            if self.weight_decay:
                weight.mul_(1 - rate * self.weight_decay)
            weight.sub_(update.view_as(weight), alpha=rate * max(1, rows / columns) ** 0.5)

    def _adam_step(self, weights: list[Tensor], rate: float) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
                state["step"] = torch.zeros((), device=weight.device)
        means, squares, steps = (
            [self.state[each][key] for each in weights] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        adamw(weights, gradients, means, squares, [], steps, lr=rate, weight_decay=self.weight_decay, **ADAM)
