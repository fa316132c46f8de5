"""Locks between processes. The system releases them when their process dies, however that happens."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cfg_guidance.errors import UserError


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is ours, which with `wait` it always is. The file itself means nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            ours = True
        except BlockingIOError:
            ours = False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise UserError(
                f"the file system of {path.parent} has no locks, which keep commands from spoiling each other's work. "
                "Use a folder on another, or have this one mounted with them (on Lustre, `-o flock`)"
            ) from None
        yield ours
