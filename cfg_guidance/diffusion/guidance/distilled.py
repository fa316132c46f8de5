"""Distilled guidance (the first stage of Meng et al., arXiv 2210.03142)."""

from torch import Tensor

from cfg_guidance.diffusion.context import Context, Guided

VERSION = 1


def distilled(context: Context, w: float) -> Guided:
    """ε̃ = ε_student(z, c, w), which has learnt to be (1 + w) ε(z, c) − w ε(z, ∅)."""

    def guided(z: Tensor, logsnr: Tensor) -> Tensor:
        return context.guide(z, logsnr, context.labels, z.new_full((len(z),), w))

    return guided
