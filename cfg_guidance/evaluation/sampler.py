"""A checkpoint, loaded once and made as fast as a list of sampling jobs warrants."""

from collections.abc import Iterator
from itertools import product

from torch import Tensor

from cfg_guidance.diffusion.guidance import passes_per_step
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.generate import draw
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import COMPILING, Hardware
from cfg_guidance.runtime.records import Sampling
from cfg_guidance.settings import Settings
from cfg_guidance.training.checkpoint import Checkpoint


def sampling_jobs(settings: Settings, hardware: Hardware, p_uncond: float) -> list[Sampling]:
    """One for each combination of seed, T and w."""
    if p_uncond == 0 and any(settings.w):
        raise UserError(
            "a model trained with p_uncond=0 has never seen the null label, so it cannot be guided. "
            "Use w=0, or name another model with p_uncond="
        )
    return [
        Sampling(
            guidance=settings.guidance,
            w=w,
            sampler=settings.sampler,
            T=T,
            v=settings.v if settings.sampler == "ancestral" else None,
            num_samples=settings.num_samples,
            seed=seed,
            precision=hardware.precision,
        )
        for seed, T, w in product(settings.seed, settings.T, settings.w)
    ]


def count_passes(jobs: list[Sampling]) -> int:
    return sum(job.num_samples * job.T * passes_per_step(job.w) for job in jobs)


class Sampler:
    def __init__(self, checkpoint: Checkpoint, settings: Settings, hardware: Hardware, passes: int):
        self.record, self.hardware = checkpoint.record, hardware
        plan = self.record.recipe.plan
        self.batch_size = memory.sample_batch(plan, hardware, settings.num_samples, settings.sample_batch)
        self.network = checkpoint.network().place(hardware.device, bf16=hardware.bf16).freeze()
        if hardware.should_compile(plan, passes):
            say(COMPILING)
            self.network.compile_blocks()

    def draw(self, sampling: Sampling, labels: Tensor) -> Iterator[Tensor]:
        return draw(self.network, sampling, labels, self.batch_size)
