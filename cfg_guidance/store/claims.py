"""Which commands are at work in a runs folder. Each holds the lock of a small file there for as long as it runs.

A command writes its claim and then waits for any `cfg clean`. `cfg clean` writes its own, and then leaves alone
whatever another claims. Whichever comes first, nothing is deleted under a command.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.locks import is_held, locked

PREFIX, CLEAN = ".running-", "clean"
# Some file systems keep a lock within its machine, so a command also shows that it is alive by touching its claim.
TOUCH_SECONDS, SILENCE_SECONDS = 60, 600
POLL_SECONDS = 0.1


class Claim(NamedTuple):
    verb: str
    names: list[str] | None
    """The folders under runs_dir that it works in. None if it may be any."""
    host: str
    process: int

    def covers(self, folder: Path) -> bool:
        """By any name, since one folder may be a link to another."""
        return self.names is None or any((folder.parent / name).resolve() == folder.resolve() for name in self.names)


UNREADABLE = Claim("…", None, "another user's account", 0)


def claims_in(runs_dir: Path) -> list[Claim]:
    """Those of the commands that are running now."""
    return [claim for path in sorted(runs_dir.glob(f"{PREFIX}*")) if (claim := _if_alive(path))]


@contextmanager
def claimed(runs_dir: Path, verb: str, names: Collection[str] | None) -> Iterator[None]:
    """It leaves nothing behind, not even a runs folder that the command did not go on to fill."""
    claim = Claim(verb, None if names is None else sorted(names), socket.gethostname(), os.getpid())
    with ExitStack() as held:
        try:
            held.enter_context(_published(runs_dir, claim))
        except (OSError, UserError):
            # A command may only be reading this folder. One that has to write in it will say what is wrong.
            if verb == CLEAN:
                raise
        if verb != CLEAN and _is_being_cleaned(runs_dir):
            print(f"Waiting for `cfg clean` to finish in {runs_dir}", flush=True)
            while _is_being_cleaned(runs_dir):
                time.sleep(POLL_SECONDS)
        yield


def _is_being_cleaned(runs_dir: Path) -> bool:
    return any(claim.verb == CLEAN for claim in claims_in(runs_dir))


@contextmanager
def _published(runs_dir: Path, claim: Claim) -> Iterator[None]:
    new_folders = [folder for folder in (runs_dir, *runs_dir.parents) if not os.path.lexists(folder)]
    path = runs_dir / f"{PREFIX}{secrets.token_hex(8)}"
    draft, ended = path.with_name(f".draft{path.name}"), threading.Event()

    def keep_touching() -> None:
        while not ended.wait(TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(path)

    try:
        with locked(draft):  # It gets its name only once it is locked, or it could be taken for a dead one.
            draft.write_text(json.dumps(claim._asdict()), encoding="utf-8")
            draft.rename(path)
            _remove_dead(runs_dir, but=path)
            threading.Thread(target=keep_touching, daemon=True).start()
            yield
    finally:
        ended.set()
        with suppress(OSError):
            draft.unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            for folder in new_folders:
                folder.rmdir()


def _remove_dead(runs_dir: Path, *, but: Path) -> None:
    for path in runs_dir.glob(f"{PREFIX}{'[0-9a-f]' * 16}"):
        if path != but and not _if_alive(path):
            with suppress(OSError):
                path.unlink()


def _if_alive(path: Path) -> Claim | None:
    try:
        is_recent = time.time() - path.stat().st_mtime < SILENCE_SECONDS
        claim = Claim(**json.loads(path.read_bytes())) if os.access(path, os.R_OK) else UNREADABLE
    except (OSError, ValueError, TypeError):
        return None
    return claim if is_held(path) or (is_recent and claim.host != socket.gethostname()) else None
