"""A tiny network keeps one CPU core busy and not two, so its table is filled by several one-thread processes.

They share the runs and shards through locks, as any two commands do. The helpers are silent: whatever stops one,
the command itself meets when it takes over that work.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import torch
from joblib import cpu_count

from cfg_guidance.evaluation.sampler import count_passes
from cfg_guidance.planning.survey import Survey
from cfg_guidance.runtime import ranks, stopping
from cfg_guidance.runtime.device import threads
from cfg_guidance.runtime.memory import GB, free_memory

LARGEST_TINY = 100_000
"""Activations an image."""
WORTH_STARTING = 1e10
"""Activations times passes."""
MOST_PROCESSES, MEMORY_EACH = 8, 1.5 * GB


def crew_size(survey: Survey) -> int:
    """It goes by the whole table and not by what is left, so that a resumed one rounds as an unbroken one does."""
    settings, device = survey.settings, survey.hardware.device
    activations = sum(survey.plan.activations)
    images = len(settings.p_uncond) * settings.train.steps * settings.train.batch_size
    passes = 3 * images + sum(count_passes(jobs) for jobs in survey.jobs.values())
    cores = min(torch.get_num_threads(), cpu_count())
    alone = device.type != "cpu" or ranks.LAUNCHED or settings.devices > 1 or cores == 1
    if alone or activations > LARGEST_TINY or activations * passes < WORTH_STARTING:
        return 1
    # One for each run even on fewer cores, so that the runs end together.
    return max(1, min(max(cores, len(settings.p_uncond)), MOST_PROCESSES, int(free_memory(device) / MEMORY_EACH)))


@contextmanager
def crew(work: list[Callable[[], object]]) -> Iterator[None]:
    """Within it, this process has a helper for each piece of `work`."""
    helpers = [get_context("spawn").Process(target=_help, args=(each, os.getpid())) for each in work]
    try:
        for helper in helpers:
            helper.start()
        with threads(1 if helpers else torch.get_num_threads()):
            yield
    finally:
        for helper in filter(lambda helper: helper.is_alive(), helpers):
            helper.terminate()  # On which it saves.
        for helper in filter(lambda helper: helper.pid, helpers):
            helper.join()


def _help(work: Callable[[], object], parent: int) -> None:
    stopping.die_with(parent)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with suppress(BaseException), stopping.handled(), threads(1):
        work()
