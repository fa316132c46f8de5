"""What in a runs folder can be deleted without losing a result. Whatever is in doubt is kept.

Only files with the very names that cfg gives are ever listed, and none that is reached through a link.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.files import PARTIAL
from cfg_guidance.store.cells import Cell, SearchRecord
from cfg_guidance.store.folders import CLASSIFIER, Run, studies_folder
from cfg_guidance.store.inventory import CELL, FINDING, SAMPLES, Drawn, RunState, entries_in, names_in, sampling_in
from cfg_guidance.store.records import CheckpointRecord, Record
from cfg_guidance.store.retention import spare_checkpoints
from cfg_guidance.store.shard_names import SHARD, STRETCH
from cfg_guidance.store.studies import StudyRecord

HALF_WRITTEN = re.compile(rf"{re.escape(PARTIAL)}[a-z0-9_]{{8}}")
LOCK = re.compile(r"(size|result|\d+-\d+)\.lock")
STATISTICS = re.compile(r"v\d+-[0-9a-f]{16}-(all|images(-grey)?|floor\d+(-balanced|-[0-9a-f]{16})?)\.safetensors")
WRITTEN_IN_A_RUN = ("", "checkpoints", "guides", "cells", "searches", "samples")
SHORT_DIGEST = 8
"""As much of a digest as the name of some weights holds."""


class Spare(NamedTuple):
    """Files that are deleted together."""

    path: Path
    files: dict[Path, int]
    """With their sizes."""
    folders: list[Path]
    """Inner ones first. Each is removed only if that leaves it empty."""

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def delete(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)
        for folder in self.folders:
            with suppress(OSError):
                folder.rmdir()


def is_direct(path: Path, runs_dir: Path) -> bool:
    """Whether it is reached with no link. The runs folder may itself be one, since the user named that."""
    return not any(each.is_symlink() for each in (path, *path.parents) if runs_dir in each.parents)


def files_spare(path: Path, files: Iterable[Path], folders: Iterable[Path] = ()) -> Spare:
    sizes = {}
    for file in files:
        with suppress(FileNotFoundError):
            if file.is_file() and not file.is_symlink():
                sizes[file] = file.stat().st_size
    return Spare(path, sizes, list(folders))


def kept_samples(state: RunState) -> Iterator[Spare]:
    """Those that are whole, and that no unfinished work may need."""
    if any(work.kind != "cell" for work in state.unfinished):  # Which does not say what samples it is about.
        return
    needed, drawn = [work.sampling for work in state.unfinished], state.run.folder / "drawn"
    for name in filter(SAMPLES.fullmatch, names_in(drawn)):
        if sampling_in(name) not in needed and Drawn.of(drawn / name).is_whole:
            yield _shards_in(drawn / name)


def leftovers_of_run(state: RunState) -> Iterator[Spare]:
    run = state.run
    yield from half_written([*(run.folder / name for name in WRITTEN_IN_A_RUN), *run.folder.glob("cells/w*/")])
    for work in state.work:
        if work.kind == "done":
            spare = _shards_in(work.mark)
            yield spare._replace(folders=[*spare.folders, work.mark.parent])


def leftovers_of_folder(folder: Path) -> Iterator[Spare]:
    return half_written([folder, studies_folder(folder)])


def leftovers_of_cache(cache: Path) -> Iterator[Spare]:
    references = cache / "references"
    yield from half_written([cache / "sources", cache / "classifiers", references, *cache.glob("downloads/*/")])
    for name in filter(STATISTICS.fullmatch, names_in(references)):
        if (shards := (references / name).with_suffix("")).is_dir():
            yield _shards_in(shards)


def half_written(folders: Iterable[Path]) -> Iterator[Spare]:
    """What `atomic` leaves when its process is killed."""
    for folder in folders:
        for name in filter(HALF_WRITTEN.fullmatch, names_in(folder)):
            yield _all_in(folder / name)


def statistics(cache: Path) -> Iterator[Spare]:
    for name in filter(STATISTICS.fullmatch, names_in(cache / "references")):
        yield files_spare(path := cache / "references" / name, [path])


def _all_in(folder: Path) -> Spare:
    levels = list(folder.walk(top_down=False)) if folder.is_dir() else []
    files = [inner / name for inner, _, names in levels for name in names]
    return files_spare(folder, files, [inner for inner, _, _ in levels])


def _shards_in(folder: Path) -> Spare:
    files, folders = [], []
    for entry in entries_in(folder):
        path = folder / entry.name
        if not entry.is_dir(follow_symlinks=False):
            if SHARD.fullmatch(entry.name) or LOCK.fullmatch(entry.name):
                files.append(path)
        elif (is_scratch := HALF_WRITTEN.fullmatch(entry.name)) or any(
            pattern.fullmatch(entry.name) for pattern in (STRETCH, SAMPLES)
        ):
            inner = _all_in(path) if is_scratch else _shards_in(path)
            files += inner.files
            folders += inner.folders
    return files_spare(folder, files, [*folders, folder])


@dataclass
class WeightsInUse:
    """The weights that anything in a runs folder came from, as a model, as a guide or as where a training began.

    Its methods raise UserError if a record cannot be read, since any checkpoint may be that record's.
    """

    runs_dir: Path

    def spare_of(self, state: RunState) -> Iterator[Spare]:
        """A finished run has no more need of its fallback."""
        run = state.run
        is_finished = state.steps_asked is not None and not state.has_steps_left and not state.faults
        if not is_finished or not (unwanted := spare_checkpoints(run, newest=1)):
            return
        newest = _record_in(run.checkpoints()[0])
        for path in unwanted:
            record = _record_in(path)
            is_own = record.recipe == newest.recipe and run.checkpoint_path(record.step) == path
            if is_own and not self.is_used(path, record):
                yield files_spare(path, [path])

    def is_used(self, path: Path, record: CheckpointRecord) -> bool:
        if record.weights_digest[:SHORT_DIGEST] in self._digests or path.resolve() in self._named:
            return True
        # A study has no field for its guide. Its notes name one, but not the classifier that `implicit` compares with.
        if path.parents[1].name == CLASSIFIER and any(study.study == "implicit" for study in self._studies):
            return True
        return any(f"its own step {record.step:,}" in study.text() for study in self._studies)

    @cached_property
    def _runs(self) -> list[Run]:
        """With any copy that the user has made of one, and those behind links."""
        return [Run(folder) for folder in self.runs_dir.glob("*/*/")]

    @cached_property
    def _studies(self) -> list[StudyRecord]:
        paths = (path for path in self.runs_dir.glob("*/studies/*.json") if FINDING.fullmatch(path.name))
        return list(map(StudyRecord.read, paths))

    @cached_property
    def _digests(self) -> set[str]:
        """The start of every one in any result, whatever field it is in."""
        results: list[Record] = list(self._studies)
        for folder in (run.folder for run in self._runs):
            results += [Cell.read(path) for path in _named_in(folder / "cells", CELL)]
            results += [SearchRecord.read(path) for path in _named_in(folder / "searches", FINDING)]
        digests = [each for result in results for each in re.findall(r"\b[0-9a-f]{8,}", result.model_dump_json())]
        for run in self._runs:
            if (checkpoints := run.checkpoints()) and (init := _record_in(checkpoints[0]).recipe.init):
                digests.append(init.digest)
        return {digest[:SHORT_DIGEST] for digest in digests}

    @cached_property
    def _named(self) -> set[Path]:
        """The files that runs remember, and that their later commands will open."""
        layers = (layer for run in self._runs for layer in run.recall().layers)
        values = (layer.get(key) for layer in layers for key in ("init", "guide", "checkpoint"))
        return {Path(value).resolve() for value in values if isinstance(value, str)}


def _named_in(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    """A folder that cannot be listed is an error here, and does not count as empty."""
    return [path for path in folder.iterdir() if pattern.fullmatch(path.name)] if os.path.lexists(folder) else []


def _record_in(path: Path) -> CheckpointRecord:
    try:
        return CheckpointRecord.in_file(path)
    except ValueError:
        raise UserError(f"{path} is damaged") from None
