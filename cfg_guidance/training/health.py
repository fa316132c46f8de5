"""Whether a run has diverged. It need not reach NaN: a dead network settles at the loss of an untrained one."""

import math
from collections import deque
from statistics import median

from cfg_guidance.errors import UserError

UNTRAINED_LOSS = 1.0  # A new network predicts ε = 0.
RISE = 10
SHORT, LONG = 10, 100


class Health:
    def __init__(self) -> None:
        self.losses: deque[float] = deque(maxlen=LONG)
        self.best = UNTRAINED_LOSS

    def add(self, step: int, loss: float, gradient_norm: float) -> None:
        if not math.isfinite(loss + gradient_norm):
            raise _diverged(f"the loss or its gradient is not finite at step {step}")
        self.losses.append(loss)
        level = median(self.losses)
        if len(self.losses) == LONG:
            self.best = min(self.best, level)
        if level > RISE * self.best and len(self.losses) >= SHORT:
            raise _diverged(f"by step {step} the loss has risen from {self.best:.3g} to {level:.3g}, and stayed there")

    @property
    def spiking(self) -> bool:
        return median(list(self.losses)[-SHORT:]) > RISE * self.best


def _diverged(how: str) -> UserError:
    return UserError(
        f"training diverged: {how}. Checkpoints from before it are kept. "
        "Try a lower train.learning_rate, or precision=fp32, under another name="
    )
