"""What a sampler is given: the guided prediction of the image. A sampler knows nothing of networks or labels."""

from collections.abc import Callable

from torch import Tensor

from cfg_guidance.diffusion.context import Guided
from cfg_guidance.diffusion.schedule import alpha_sigma

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""(z, λ) → x, with one λ for the whole batch."""


def clip(x: Tensor) -> Tensor:
    return x.clamp(-1, 1)


def denoiser(guided: Guided, limit: Callable[[Tensor], Tensor] | None = clip) -> Denoiser:
    """x = (z − σ ε̃) / α, limited to the range of images if the model is one that clips."""

    def denoise(z: Tensor, logsnr: Tensor) -> Tensor:
        alpha, sigma = alpha_sigma(logsnr)
        x = (z - sigma * guided(z, logsnr)) / alpha
        return limit(x) if limit else x

    return denoise
