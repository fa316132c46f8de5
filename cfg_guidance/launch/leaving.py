"""Python takes about a second to dismantle torch's modules when it exits, which a command has no use for."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from cfg_guidance.errors import EXECUTED


def as_whole_process(command: Callable[[], int]) -> int:
    """Threads are still joined, and the exit handlers of all that the command imports still run."""
    status: int | None = None

    def leave() -> None:
        # A user's component may count on the dismantling to close its files.
        if status is not None and not EXECUTED:
            with suppress(OSError):  # Python's own exit then reports it.
                for stream in filter(None, [sys.stdout, sys.stderr]):
                    stream.flush()
                os._exit(status)

    atexit.register(leave)  # Before the command's, so that it runs after them.
    status = command()
    return status
