"""Signals that ask a command to stop: at once where nothing is unsaved, and otherwise when it has been saved."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Schedulers warn with USR1 or USR2. HUP is a closed terminal.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
PR_SET_PDEATHSIG = 1


class Stopped(KeyboardInterrupt):
    """Its argument is the signal's number."""


@dataclass
class _State:
    received: int = 0
    deferring: bool = False


_state = _State()


@contextmanager
def handled(handler: Callable[[int], object] | None = None) -> Iterator[None]:
    """Within it, the signals raise Stopped, or else go to `handler`."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    wanted = [number for number in SIGNALS if not (number == signal.SIGHUP and under_nohup)]
    before = {number: signal.signal(number, lambda number, _: (handler or _stop)(number)) for number in wanted}
    try:
        yield
    finally:
        _state.received = 0
        for number, previous in before.items():
            signal.signal(number, previous)


def _stop(number: int) -> None:
    # A scheduler and a launcher may each pass on the same signal, so only a second Ctrl-C insists.
    earlier, _state.received = _state.received, number
    if earlier == number == signal.SIGINT or not (earlier or _state.deferring):
        raise Stopped(number)


@contextmanager
def deferral() -> Iterator[Callable[[], int]]:
    """Yields a poll for the signal received, or 0. From the first poll on, a signal only waits to be polled."""

    def poll() -> int:
        _state.deferring = True
        return _state.received

    try:
        yield poll
    finally:
        _state.deferring = False
    check()


def die_with(parent: int, by: signal.Signals = signal.SIGKILL) -> None:
    """A worker would otherwise outlive its parent's `kill -9`, holding locks and the terminal."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, by)
    if os.getppid() != parent:
        os._exit(1)


def check() -> None:
    """Raises Stopped again, if it was deferred or a library swallowed it."""
    if _state.received:
        raise Stopped(_state.received)
