"""The guard on all that is written for users: never over an input or a record, and never losing a file of theirs."""

import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cfg_guidance.errors import UserError
from cfg_guidance.runtime import stopping
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.files import MARK, PARTIAL, atomic, digest_file, publish, unused_name
from cfg_guidance.runtime.locks import locked
from cfg_guidance.store.folders import Run, is_stored
from cfg_guidance.store.records import WrittenRecord

IMAGE_INPUTS = ("data.path", "reference", "samples", "heldout")
WEIGHT_INPUTS = ("checkpoint", "init", "guide", "vae", "extractor.weights")
MARK_WITHIN = 100
WRITTEN, SET_ASIDE = ".written.json", "replaced"


def check_out(out: Path, keys: dict[str, Any]) -> None:
    """Refuses an out= that would replace or join an input, or replace data of another kind.

    `keys` are the command's settings.
    """
    place = out.resolve()
    if is_stored(place):
        raise UserError(f"out={out} is among the files that cfg keeps for itself. Name another place")
    for key, path in _inputs(keys):
        if place == path or (place.exists() and path.exists() and place.samefile(path)):
            raise UserError(f"out={out} is also {key}, and an input is never replaced. Name another place")
        would_be_read = out.suffix.lower() in (".png", ".npz") or (place.is_file() and not _is_ours(place))
        # A runs folder that lies among the images is not read with them.
        is_apart = place.is_relative_to(runs := keys["runs_dir"].resolve()) and path in runs.parents
        if key.startswith(IMAGE_INPUTS) and would_be_read and place.is_relative_to(path) and not is_apart:
            raise UserError(f"out={out} is inside {key}, and would be read as part of it. Name a place outside {path}")
    if place.is_file() and _holds_something_else(place, out.suffix.lower()):
        raise UserError(f"out={out} already holds something else. Name another file, or delete that one")


@contextmanager
def written_out(out: Path, workplace: Path | None = None) -> Iterator[Path]:
    """As `atomic`, for a file that holds our MARK. One that is there and does not hold it is set aside."""
    with atomic(out, workplace) as partial:
        yield partial
        if out.is_file() and out.stat().st_size and not _is_ours(out):
            _set_aside([out])


@contextmanager
def written_together(folder: Path, *, last: str = "") -> Iterator[Path]:
    """Yields an empty folder to write in. Its files replace those of the last time only once all are whole.

    A file is deleted or replaced only if it is as we recorded writing it. Any other that is in the way is set aside.
    The file named `last` is missing meanwhile, so that no reader takes a folder of old and new files for whole.
    """
    with locked(folder / f"{WRITTEN}.lock"), tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch:
        yield Path(scratch)
        new = {path.name: digest_file(path) for path in Path(scratch).iterdir()}
        recorded = WrittenRecord.read(folder / WRITTEN).files if (folder / WRITTEN).exists() else {}
        there = {path.name: path for path in folder.iterdir() if path.name in new or path.name in recorded}
        digests = {name: digest_file(path) for name, path in there.items() if path.is_file()}
        ours = {name for name, digest in digests.items() if digest in (recorded.get(name), new.get(name))}
        with stopping.deferral() as defer:
            defer()
            _set_aside([path for name, path in there.items() if name in new and name not in ours])
            for name in ours:
                if name not in new or name == last:
                    there[name].unlink()
            for name in sorted(new, key=lambda name: name == last):
                publish(Path(scratch, name), folder / name)
            WrittenRecord(files=new).write(folder / WRITTEN)


def _set_aside(paths: list[Path]) -> None:
    if paths:
        place = unused_name(paths[0].parent / SET_ASIDE)
        place.mkdir()
        for path in paths:
            path.rename(place / path.name)
        names = ", ".join(sorted(path.name for path in paths))
        say(f"Moved to {place}, since cfg has no record of writing what was in its way: {names}")


def _inputs(keys: dict[str, Any]) -> Iterator[tuple[str, Path]]:
    """This command's, and those that any run remembers."""
    layers, checkpoint = [("", keys)], keys["checkpoint"]
    model = [checkpoint, *checkpoint.parents[1:2]] if isinstance(checkpoint, Path) else []
    for record_path in [*keys["runs_dir"].glob("*/*/run.json"), *(Run(folder).record_path for folder in model)]:
        with suppress(UserError):  # A record that cannot be read is reported by the commands that need it.
            layers += [(f" of {record_path.parent}", layer) for layer in Run(record_path.parent).recall().layers]
    for whose, values in layers:
        for key in (*IMAGE_INPUTS, *WEIGHT_INPUTS):
            if path := values.get(key):
                yield key + whose, Path(path).resolve()


def _is_ours(path: Path) -> bool:
    """A PNG file has the mark in its header, an .npz as its last bytes, and scores as their first key."""
    with path.open("rb") as file:
        start = file.read(MARK_WITHIN)
        file.seek(max(0, path.stat().st_size - MARK_WITHIN))
        return MARK.encode() in start + file.read()


def _holds_something_else(path: Path, kind: str) -> bool:
    """Such as a table of labels, or a reference that only an earlier command named."""
    with suppress(ValueError, RecursionError, zipfile.BadZipFile):
        if kind == ".json":
            found = json.loads(path.read_bytes())
            return not (isinstance(found, dict) and {"format", "fid"} <= found.keys())
        if kind == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.namelist() != ["arr_0.npy", "arr_1.npy"]
    return False
