"""Distilled guidance (the first stage of Meng et al., arXiv 2210.03142)."""

from torch import Tensor

from cfg_guidance.diffusion.context import Context, Guided
from cfg_guidance.diffusion.objectives.distillation import LARGEST_W
from cfg_guidance.errors import UserError

VERSION = 1


def distilled(context: Context, w: float) -> Guided:
    """ε̃ = ε_student(z, c, w), which has learnt to be (1 + w) ε(z, c) − w ε(z, ∅)."""
    if not 0 <= w <= LARGEST_W:
        raise UserError(f"a student learns w from 0 to {LARGEST_W}, so it cannot give w={w:g}. Use guidance=cfg")

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        return context.guide(z, logsnr, context.labels, z.new_full((len(z),), w))

    return guided
