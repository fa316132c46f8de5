"""Algorithm 2 with the variance that the model has learnt (Nichol & Dhariwal, arXiv 2102.09672), as in ADM and DiT."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor

from cfg_guidance.diffusion.denoiser import Denoiser
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.samplers.ancestral import ancestral_step

VERSION = 1


def learned_variance(
    denoise: Denoiser, z: Tensor, levels: Tensor, noise: Noise, *, learned_v: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`learned_v(z, λ)` is the paper's v for each value of z, from the conditional pass that `denoise` has made."""
    for logsnr, next_logsnr in pairwise(levels):
        x = denoise(z, logsnr)
        z = ancestral_step(z, x, noise, logsnr=logsnr, next_logsnr=next_logsnr, v=learned_v(z, logsnr))
    return denoise(z, levels[-1])
