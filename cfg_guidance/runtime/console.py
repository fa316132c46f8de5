"""Messages and progress bars that do not overwrite each other. Of several ranks, the first speaks."""

import sys
import threading
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from cfg_guidance.runtime import ranks

tqdm.set_lock(threading.RLock())  # Its own would start a process, which warns of a leak when a command is killed.


def say(message: str) -> None:
    if ranks.FIRST:
        warn(message)


def say_once(message: str) -> None:
    ranks.once(message, lambda: say(message))


def warn(message: str) -> None:
    """For what any one rank may come across."""
    tqdm.write(message)
    sys.stdout.flush()


def progress(label: str, total: int, unit: str, done: int = 0, *, fractions: bool = False) -> tqdm:
    """A bar with the rate and the time left. A log file gets a line twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, total=total, unit=unit, initial=done, leave=False, dynamic_ncols=True, unit_scale=fractions,
        smoothing=0.7, delay=interval, mininterval=interval, maxinterval=30, disable=not ranks.FIRST,
    )  # fmt: skip


def counted[Item](items: Iterable[Item], bar: tqdm) -> Iterator[Item]:
    for item in items:
        yield item
        bar.update()
