"""Locks between processes. The system releases them when their process dies, however that happens.

Whoever does the work holds a lock exclusively. Whoever only asks whether it is held takes it shared, for a moment.
"""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cfg_guidance.errors import UserError

PROBE_SECONDS = 0.002


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is ours, which with `wait` it always is. The file itself means nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:  # NFS gives a shared lock only on a file that is open for reading.
        try:
            ours = _take(file, wait=wait)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise UserError(
                f"the file system of {path.parent} has no locks, and cfg needs them to keep commands from spoiling "
                "each other's work. Use a folder on another file system, or have this one mounted with locks "
                "(on Lustre, `-o flock`)"
            ) from None
        yield ours


def is_held(path: Path) -> bool:
    """Whether a process is at work under this lock. Asking writes nothing, and never turns `locked` away."""
    try:
        with path.open("rb") as file:
            return not _try(file, fcntl.LOCK_SH)
    except OSError:
        return False


def _take(file: IO, *, wait: bool) -> bool:
    if wait:
        fcntl.flock(file, fcntl.LOCK_EX)
        return True
    while not _try(file, fcntl.LOCK_EX):
        if not _try(file, fcntl.LOCK_SH):
            return False
        # It could be shared, so it was only `is_held` that had it.
        fcntl.flock(file, fcntl.LOCK_UN)
        time.sleep(PROBE_SECONDS)
    return True


def _try(file: IO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
