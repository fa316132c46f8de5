"""A weight that grows as the noise falls (Wang et al., arXiv 2404.13040)."""

import math

from torch import Tensor

from cfg_guidance.diffusion.context import Context, Guided
from cfg_guidance.errors import UserError

VERSION = 1
SHAPES = {"linear": lambda u: 2 * (1 - u), "cosine": lambda u: math.cos(math.pi * u) + 1}
"""Of the time u, which is 1 at the start of sampling. Each has a mean of 1, so that w is the mean weight."""


def weight_schedule(context: Context, w: float, *, shape: str, minimum: float | None) -> Guided:
    """The paper's rule with w · shape(u) in place of w, and never less than `minimum`."""
    if shape not in SHAPES:
        raise UserError(f"guidance.shape={shape} should be {' or '.join(SHAPES)}")

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        weight = w * SHAPES[shape](context.spacing.time_at(float(logsnr)))
        cond, uncond = context.pair(z, logsnr)
        return cond + (weight if minimum is None else max(minimum, weight)) * (cond - uncond)

    return guided
