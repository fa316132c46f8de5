"""This process among the ranks of one command, and what they tell each other. Alone, it is rank 0 of 1."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

LAUNCHED = os.environ.get("LOCAL_RANK", "").isdecimal()  # Some tools leave -1 there, to say that there are no ranks.
INDEX, COUNT, LOCAL_INDEX, LOCAL_COUNT = (
    int(os.environ.get(name, alone)) if LAUNCHED else alone
    for name, alone in [("RANK", 0), ("WORLD_SIZE", 1), ("LOCAL_RANK", 0), ("LOCAL_WORLD_SIZE", 1)]
)
FIRST = INDEX == 0
UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ
_known: dict[Hashable, Any] | None = None


@cache
def group(device_type: str) -> Any:
    """The ranks, for tensors on that kind of device. All must first ask for it at the same point.

    Time-outs are long, since launch/watchdog.py notices a dead rank: the first may be preparing all of ImageNet.
    """
    import torch.distributed as dist  # Not above: `cfg table` needs this module, and must not wait for torch.

    backend, timeout = ("nccl", timedelta(hours=1)) if device_type == "cuda" else ("gloo", timedelta(days=7))
    return dist.new_group(backend=backend, timeout=timeout)


@contextmanager
def alone() -> Iterator[None]:
    """For a verb that the first rank runs by itself, so that nothing in it waits for the others."""
    global COUNT
    before, COUNT = COUNT, 1
    try:
        yield
    finally:
        COUNT = before


@contextmanager
def one_command() -> Iterator[None]:
    """Within it, `once` remembers."""
    global _known
    _known = {}
    try:
        yield
    finally:
        _known = None


def once[Value](key: Hashable, work: Callable[[], Value]) -> Value:
    """For reading a large input through. The other ranks learn the result from `from_first` and `first_ahead`."""
    if _known is None:
        return work()
    if key not in _known:
        _known[key] = work()
    return _known[key]


def share(total: int) -> range:
    """This rank's part of `total` items."""
    return range(total * INDEX // COUNT, total * (INDEX + 1) // COUNT)


def from_first[Value](work: Callable[[], Value]) -> Value:
    """Rank 0 does the work, and every rank gets its result."""
    results: list[Any] = [work() if FIRST else None, _known]
    if COUNT > 1:
        import torch.distributed as dist

        dist.broadcast_object_list(results, src=0, group=group("cpu"))
        if _known is not None and not FIRST:
            _known.update(results[1])
    return results[0]


def first_ahead[Value](work: Callable[[], Value]) -> Value:
    """Every rank does the work, but rank 0 before the others, who then find what it cached.

    Locks would see to that too, but on some file systems they do not reach from node to node.
    """
    if not FIRST:
        from_first(lambda: None)
    result = work()
    if FIRST:
        from_first(lambda: None)
    return result


def gather[Value](value: Value) -> list[Value]:
    """On rank 0, every rank's value in order. On the others, nothing."""
    if COUNT == 1:
        return [value]
    import torch.distributed as dist

    values: list[Any] = [None] * COUNT * FIRST
    dist.gather_object(value, values or None, dst=0, group=group("cpu"))
    return values


def largest(number: int) -> int:
    """Of all the ranks' numbers. It waits for their hosts, and not for their GPUs."""
    if COUNT == 1:
        return number
    import torch

    found = torch.tensor(number)
    torch.distributed.all_reduce(found, torch.distributed.ReduceOp.MAX, group("cpu"))
    return int(found)


def barrier() -> None:
    largest(0)
