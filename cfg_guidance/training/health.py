"""Whether a run has diverged. It need not reach NaN: a dead network settles at the loss of an untrained one."""

import math
from collections import deque
from statistics import median

from cfg_guidance.errors import UserError

UNTRAINED_LOSS = 1.0  # A new network predicts ε = 0.
SHORT, LONG = 10, 100


class Health:
    def __init__(self, lowest: float | None = None):
        """`lowest` is the lowest level of the loss so far, which a resumed run has from its checkpoint."""
        self.losses: deque[float] = deque(maxlen=LONG)
        self.lowest = lowest or UNTRAINED_LOSS

    def add(self, step: int, loss: float, gradient_norm: float) -> None:
        if not math.isfinite(loss + gradient_norm):
            raise _diverged(f"the loss or its gradient is not finite at step {step}")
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
        """Ten times the lowest, or twice if that is nearly back where training began."""
        return min(10 * self.lowest, max(2 * self.lowest, 0.9 * UNTRAINED_LOSS))


def _diverged(how: str) -> UserError:
    return UserError(
        f"training diverged: {how}. Checkpoints from before it are kept. "
        "Try a lower train.learning_rate, or precision=fp32, under another name="
    )
