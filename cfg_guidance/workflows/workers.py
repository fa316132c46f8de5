"""A tiny network keeps one CPU core busy and not two, so its table is filled by several one-thread processes.

They share the runs and shards through locks, as any two commands do. The workers are silent: whatever stops one,
the command itself meets when it takes over that work.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import torch
from joblib import cpu_count

from cfg_guidance.runtime import ranks, stopping
from cfg_guidance.runtime.device import threads
from cfg_guidance.runtime.memory import GB, free_memory
from cfg_guidance.workflows.planning.progress import TableProgress

LARGEST_TINY = 100_000
"""Activations an image."""
WORTH_STARTING = 1e10
"""Activations times passes."""
MOST_PROCESSES, MEMORY_EACH = 8, 1.5 * GB


def worker_count(table: TableProgress) -> int:
    """It goes by the whole table and not by what is left, so that a resumed one rounds as an unbroken one does."""
    settings, device = table.settings, table.hardware.device
    if not table.starts:  # A lone model.
        return 1
    activations = max(each.definition.footprint.activations for each in table.columns)
    images = sum(each.settings.train.steps * each.settings.train.batch_size for each in table.columns)
    passes = 3 * images + table.passes
    cores = min(torch.get_num_threads(), cpu_count())
    alone = device.type != "cpu" or ranks.LAUNCHED or settings.ranks > 1 or cores == 1
    if alone or activations > LARGEST_TINY or activations * passes < WORTH_STARTING:
        return 1
    # One for each run even on fewer cores, so that the runs end together.
    return max(1, min(max(cores, len(table.columns)), MOST_PROCESSES, int(free_memory(device) / MEMORY_EACH)))


@contextmanager
def helped_by(work: list[Callable[[], object]]) -> Iterator[None]:
    """Within it, this process has a worker for each piece of `work`."""
    workers = [get_context("spawn").Process(target=_help, args=(each, os.getpid())) for each in work]
    try:
        for worker in workers:
            worker.start()
        with threads(1 if workers else torch.get_num_threads()):
            yield
    finally:
        for worker in filter(lambda worker: worker.is_alive(), workers):
            worker.terminate()  # On which it saves.
        for worker in filter(lambda worker: worker.pid, workers):
            worker.join()


def _help(work: Callable[[], object], parent: int) -> None:
    stopping.die_with(parent)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with suppress(BaseException), stopping.handled(), threads(1), ranks.one_command():
        work()
