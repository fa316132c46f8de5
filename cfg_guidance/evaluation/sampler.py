"""A network, made as fast as a list of sampling jobs warrants, and its samples as shards."""

import math
import time
from itertools import product
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from cfg_guidance.diffusion.guidance import passes_per_step
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.generate import draw
from cfg_guidance.networks.plan import Plan
from cfg_guidance.networks.unet import UNet
from cfg_guidance.runtime import memory, ranks
from cfg_guidance.runtime.console import say_once
from cfg_guidance.runtime.device import COMPILING, Hardware
from cfg_guidance.runtime.records import Sampling
from cfg_guidance.runtime.shards import Shards
from cfg_guidance.runtime.tensor_files import Tensors
from cfg_guidance.settings import Settings, spell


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
    def __init__(self, network: UNet, plan: Plan, settings: Settings, hardware: Hardware, passes: int):
        """`passes` is the work of all the ranks."""
        self.hardware = hardware
        share = math.ceil(settings.num_samples / ranks.COUNT)
        self.batch_size = memory.sample_batch(plan, hardware, share, settings.sample_batch)
        self.network = network.place(hardware.device, bf16=hardware.bf16).freeze()
        if hardware.should_compile(plan, passes // ranks.COUNT):
            say_once(COMPILING)
            self.network.compile_blocks()

    def shards(self, folder: Path, sampling: Sampling, labels: Tensor) -> Shards:
        """A batch each, holding `pixels` and the `seconds` that they took."""

        def compute(part: range, bar: tqdm) -> Tensors:
            started = time.monotonic()
            batches = draw(self.network, sampling, labels, self.batch_size, part, bar.update)
            pixels = torch.cat([batch.cpu() for batch in batches])
            return {"pixels": pixels, "seconds": torch.tensor(time.monotonic() - started)}

        size = self.batch_size * 2 // passes_per_step(sampling.w)
        return Shards(folder, f"w={spell(sampling.w)}", len(labels), size, compute)
