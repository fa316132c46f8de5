"""From the description of a sampling job to the parts of Algorithm 2, and to what they cost."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from torch import Tensor

from cfg_guidance.diffusion import guidance, variants
from cfg_guidance.diffusion.guidance import GuidedModel, Model
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.diffusion.sampling import SecondOrderStep, Step, ancestral_step, clip, ddim_step, sample
from cfg_guidance.diffusion.schedule import sampling_levels
from cfg_guidance.runtime.records import Sampling
from cfg_guidance.settings import Apg

# A multistep solver cannot use the paper's ends: λ jumps by 14 there, and at λmin x is all error.
SECOND_ORDER_U = (0.99, 0.01)


def guided_model(
    job: Sampling,
    model: Model,
    guide: Callable[..., Tensor] | None,
    c: Tensor,
    null_label: int,
    weights: Sequence[float] = (),
) -> GuidedModel:
    """For one batch. `weights` are those of a composition, whose classes are the columns of c."""
    if job.guidance == "classifier":
        contrast = guidance.classifier_gradient(model, cast(Callable, guide), c)
    elif job.guidance == "auto":
        contrast = guidance.autoguidance(model, cast(Model, guide), c)
    else:
        contrast = guidance.classifier_free(model, c, null_label=null_label, weights=weights or [1])
    unguided = guidance.guided(contrast, 0) if weights else guidance.conditional(model, c)
    if job.w == 0:
        return unguided
    if job.apg != Apg():
        contrast = variants.projected(contrast, **job.apg.model_dump())
    guided = variants.rescaled(contrast, job.w, share=job.rescale) if job.rescale else guidance.guided(contrast, job.w)
    return variants.within(job.interval, guided, unguided) if job.interval else guided


def run_sampler(
    job: Sampling, guided: GuidedModel, noise: Noise, shape: tuple[int, ...], *, bounded: bool = True
) -> Tensor:
    """Images are `bounded` by ±1. Gaussians are not."""
    steps: dict[str, Step] = {
        "ancestral": partial(ancestral_step, v=cast(float, job.v)),
        "ddim": ddim_step,
        "sde2m": SecondOrderStep(),
    }
    limit = clip if job.threshold is None else partial(variants.dynamic_threshold, quantile=job.threshold)
    return sample(
        guided, noise, shape, levels=levels_of(job), step=steps[job.sampler], limit=limit if bounded else Tensor.clone
    )


def levels_of(job: Sampling) -> Tensor:
    return sampling_levels(job.T, *SECOND_ORDER_U) if job.sampler == "sde2m" else sampling_levels(job.T)


def guided_steps(job: Sampling) -> int:
    if job.w == 0:
        return 0
    return int(variants.is_within(levels_of(job), job.interval).sum()) if job.interval else job.T


def passes_each(job: Sampling) -> int:
    """Network passes an image. A classifier's gradient counts as one."""
    return job.T + guided_steps(job)


def cost_each(job: Sampling) -> float:
    """The same, with each pass of a guide weighed by its operations."""
    return job.T + guided_steps(job) * (job.guide.cost if job.guide else 1)
