"""Messages and progress bars that do not overwrite each other."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def say(message: str) -> None:
    tqdm.write(message)
    sys.stdout.flush()


def progress(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar with the rate and the time left. A log file gets a line twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, total=total, unit=unit, initial=done, leave=False, dynamic_ncols=True,
        smoothing=0.7, delay=interval, mininterval=interval, maxinterval=30,
    )  # fmt: skip


def counted(items: Iterable[Item], bar: tqdm) -> Iterator[Item]:
    for item in items:
        yield item
        bar.update()
