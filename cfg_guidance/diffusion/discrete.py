"""The time input of a network: where λ falls among the 1,000 steps of the schedule that it was first trained on."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from cfg_guidance.diffusion.spacing import PAPERS, Spacing, StepSpacing

STEPS = 1000
TimeInput = str | Callable[[Tensor], Tensor]
"""The name of a schedule, or any function of λ."""


def time_input(logsnr: Tensor, schedule: TimeInput) -> Tensor:
    if callable(schedule):
        return schedule(logsnr)
    if schedule == "continuous":
        return STEPS * (2 / math.pi) * torch.atan(torch.exp(-logsnr / 2))
    if schedule == "sit":
        return torch.sigmoid(logsnr / 2)
    return step_at(logsnr, _rising(schedule, logsnr.device))


def step_at(logsnr: Tensor, rising: Tensor) -> Tensor:
    """`rising` is −λ of each step. It is interpolated, and gives the first or last step beyond its ends."""
    rising = rising.to(logsnr)
    after = torch.searchsorted(rising, -logsnr).clamp(1, len(rising) - 1)
    return after - ((rising[after] + logsnr) / (rising[after] - rising[after - 1])).clamp(0, 1)


def betas(schedule: str) -> Tensor:
    """Of steps 0 to 999, in float64: `linear` of Ho et al. 2020, `cosine` of Nichol & Dhariwal 2021, or ours."""
    if schedule == "linear":
        return torch.linspace(1e-4, 0.02, STEPS, dtype=torch.float64, device="cpu")
    t = torch.arange(STEPS + 1, dtype=torch.float64, device="cpu")
    # Our time 0 has no noise at all, which a discrete sampler would divide by. Step 0 stands at time ½.
    u = (t / STEPS + 0.008) / 1.008 if schedule == "cosine" else torch.where(t == 0, 0, (t - 1).clamp(min=0.5)) / STEPS
    signal = torch.cos(u * math.pi / 2) ** 2
    return (1 - signal[1:] / signal[:-1]).clamp(max=0.999)


def logsnrs_of(schedule: str) -> Tensor:
    return torch.logit((1 - betas(schedule)).cumprod(0))


def step_spacing(schedule: str) -> Spacing:
    return PAPERS if schedule == "continuous" else StepSpacing(tuple(logsnrs_of(schedule).tolist()))


@cache
def _rising(schedule: str, device: torch.device) -> Tensor:
    return -logsnrs_of(schedule).to(device)
