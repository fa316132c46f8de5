"""A model and its guide, made as fast as the work warrants, and their samples as shards."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from cfg_guidance.components.component import Component
from cfg_guidance.diffusion.objectives.distillation import LARGEST_W
from cfg_guidance.diffusion.spacing import LOWEST_UNCLIPPED
from cfg_guidance.errors import UserError
from cfg_guidance.models.definition import Definition, Predictor
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import memory, ranks
from cfg_guidance.runtime.console import say_once
from cfg_guidance.runtime.device import COMPILING, Hardware
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.generate import draw
from cfg_guidance.sampling.guides import Guide
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.sampling.usage import Usage, rehearse
from cfg_guidance.store.shards import Shards, items_saved
from cfg_guidance.store.tensor_files import Tensors

COUNTS = ("images", "passes", "model_work", "guide_work")


class SampleGenerator:
    def __init__(
        self,
        model: Pretrained,
        guide: Guide | None,
        hardware: Hardware,
        jobs: Sequence[SamplingJob],
        sample_batch: int | None,
    ):
        """Refuses a job that cannot be done. The networks are not loaded until a sample is missing."""
        self.model, self.guide, self.hardware, self.jobs, self.chosen = model, guide, hardware, jobs, sample_batch
        self.usage = rehearse_all(jobs, model.definition, hardware.device, has_null=model.has_null_class)
        self.passes = count_passes(self.usage)
        """Of all the ranks. It decides whether to compile, so a caller may set it to that of a whole command."""
        self.ready: Predictor | None = None
        """The model, if the caller has it on the device already."""

    @cached_property
    def batch_size(self) -> int:
        """In samples that take two rows each."""
        share = math.ceil(max(job.sampling.num_samples for job in self.jobs) / ranks.COUNT)
        footprint = max(each.definition.footprint for each in (self.model, self.guide and self.guide.model) if each)
        return memory.sample_batch(footprint, self.hardware, share, self.chosen)

    def at_once(self, job: SamplingJob) -> int:
        usage, rows = self.usage[job], 2 * self.batch_size
        if usage.needs_model_gradient and not self.chosen:  # Which holds all the activations, as training does.
            rows = memory.micro_batch(self.model.definition.footprint, self.hardware, rows, None)
        return max(1, rows // math.ceil(usage.widest / usage.images))

    @cached_property
    def predictors(self) -> tuple[Predictor, Predictor | None]:
        model = self.ready or self.model.ready(self.hardware)
        guide = self.guide.model.ready(self.hardware) if self.guide else None
        if self.hardware.should_compile(self.model.definition.footprint.activations, self.passes // ranks.COUNT):
            say_once(COMPILING)
            for each in filter(None, [model, guide]):
                each.network.compile_blocks()
        return model, guide

    def release(self) -> None:
        vars(self).pop("predictors", None)

    def shards(
        self, folder: Path, job: SamplingJob, labels: Callable[[int], Tensor], count: int | None = None
    ) -> Shards:
        """`labels(n)` gives the first n. A shard holds `pixels`, the `seconds` that they took, and the COUNTS."""
        size, expected = self.at_once(job), self.usage[job]

        def compute(part: range, bar: tqdm) -> Tensors:
            (model, guide), usage, started = self.predictors, Usage(), time.monotonic()

            def advance(rows: float) -> None:
                bar.update(rows * expected.images / expected.passes)

            batches = draw(model, job, labels(part.stop), size, part, guide=guide, usage=usage, after_pass=advance)
            pixels = torch.cat([batch.cpu() for batch in batches])
            counts = {name: getattr(usage, name) for name in COUNTS} | {"seconds": time.monotonic() - started}
            return {"pixels": pixels} | {name: torch.tensor(value) for name, value in counts.items()}

        return Shards(folder, f"w={spell(job.sampling.w)}", count or job.sampling.num_samples, size, compute)


def samples_place(kept: Path, scratch: Path, count: int, *, keep: bool) -> Path:
    """Samples that are not to be kept are drawn apart, unless the run has them all already."""
    return kept if keep or items_saved(kept, count) == count else scratch


def rehearse_all(
    jobs: Sequence[SamplingJob], model: Definition, device: torch.device, *, has_null: bool
) -> dict[SamplingJob, Usage]:
    for job in jobs:
        _refuse_unsuited(job, model)
    usage = {job: rehearse(job, model.z_shape, model.labels, device) for job in jobs}
    if has_null or not (rule := next((job.rule for job in jobs if usage[job].needs_null), None)):
        return usage
    if not model.classes:
        raise _unconditional(rule)
    raise UserError(
        "this model has never seen the null label, as with p_uncond=0, so it has no unconditional prediction and "
        f"cannot be guided by {rule}. Use w=0 for no guidance, or guidance=icg, which needs no such prediction. Or "
        "add guide=<an unconditional network> to supply the prediction"
    )


def _unconditional(rule: Component) -> UserError:
    return UserError(
        f"this model is unconditional, so it cannot be guided by {rule}. Use w=0, or guidance=auto with "
        "guide=<a weaker model>"
    )


def _refuse_unsuited(job: SamplingJob, model: Definition) -> None:
    sampling, channels = job.sampling, model.z_shape[0]
    if job.needs_learned_v and not model.learned_variance:
        raise UserError(f"{job.sampler} needs a model that has learnt its variances. Use sampler=ancestral")
    if (sampling.clip or sampling.threshold) and not model.can_clip:
        key = "clip=true" if sampling.clip else "threshold="
        raise UserError(
            f"{key} is for pixels from −1 to 1, and this model makes latents or pixels of another range. Leave that "
            "key out"
        )
    if (
        not (sampling.clip or sampling.threshold)
        and model.objective.name == "epsilon"
        and job.levels[0] < LOWEST_UNCLIPPED
    ):
        raise UserError(
            f"{job.sampler} starts at λ = {job.levels[0]:.3g}, where this model's prediction of x needs clipping. "
            "Leave out clip=false, or use sampler=heun or sde2m"
        )
    if not model.classes and sampling.w and job.rule.is_packaged and not sampling.guide:
        raise _unconditional(job.rule)
    if job.rule.traits.get("_guide_") == "student" and not 0 <= sampling.w <= LARGEST_W:
        raise UserError(
            f"a student learns w from 0 to {LARGEST_W}, so it cannot give w={spell(sampling.w)}. Use guidance=cfg"
        )
    if (sampling.guided_channels or 0) >= channels:
        raise UserError(f"guided_channels={sampling.guided_channels} should be fewer than the model's {channels}")


def count_passes(usage: dict[SamplingJob, Usage]) -> int:
    return round(sum(job.sampling.num_samples * each.nfe for job, each in usage.items()))


class SampleReader:
    """The pixels of a set of shards, in order. Once they have been read, it knows what they took."""

    def __init__(self, shards: Shards):
        self.shards, self.usage, self.seconds = shards, Usage(), 0.0

    def __iter__(self) -> Iterator[Tensor]:
        left, self.usage, self.seconds = self.shards.total, Usage(), 0.0
        for shard in self.shards:
            pixels = shard["pixels"][:left]
            left -= len(pixels)
            self.seconds += float(shard["seconds"]) * len(pixels) / len(shard["pixels"])
            for name in COUNTS:  # A shard of format 1 has none.
                setattr(self.usage, name, getattr(self.usage, name) + int(shard.get(name, 0)))
            yield pixels
