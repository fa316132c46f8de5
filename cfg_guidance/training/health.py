"""Whether a run has diverged. It need not reach NaN: a dead network settles at the loss of an untrained one."""

import math
from collections import deque
from statistics import median

from cfg_guidance.errors import UserError

UNTRAINED_LOSS = 1.0  # That of a new network which predicts ε = 0. Another objective may start higher.
SHORT, LONG = 10, 100


class Diverged(UserError):
    pass


class Health:
    def __init__(self, lowest: float | None = None, first: float | None = None):
        """A resumed run has the lowest level of its loss, and that of its first step, from its checkpoint."""
        self.losses: deque[float] = deque(maxlen=LONG)
        self.untrained = max(UNTRAINED_LOSS, first or 0)
        self.lowest = self.untrained if lowest is None else lowest

    def add(self, step: int, loss: float, gradient_norm: float) -> None:
        if not math.isfinite(loss + gradient_norm):
            raise _diverged(f"the loss or its gradient is not finite at step {step}")
        if step == 1:
            self.lowest = self.untrained = max(UNTRAINED_LOSS, loss)
        if loss < 0:
            self.lowest = min(self.lowest, loss)
        self.losses.append(loss)
        level = median(self.losses)
        if len(self.losses) == LONG:
            self.lowest = min(self.lowest, level)
        if level > self._limit and len(self.losses) >= LONG // 2:
            raise _diverged(f"by step {step} the loss has risen from {self.lowest:.3g} to {level:.3g}, and stayed")

    @property
    def spiking(self) -> bool:
        return median(list(self.losses)[-SHORT:]) > self._limit

    @property
    def _limit(self) -> float:
        """Ten times the lowest, or twice if that is nearly back where training began.

        A loss that can be negative has no such limit.
        """
        return min(10 * self.lowest, max(2 * self.lowest, 0.9 * self.untrained)) if self.lowest > 0 else math.inf


def _diverged(how: str) -> Diverged:
    return Diverged(
        f"training diverged: {how}. Checkpoints from before it are kept. "
        "Try a lower train.learning_rate, or precision=fp32, under another name="
    )
