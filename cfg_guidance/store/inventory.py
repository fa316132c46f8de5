"""What a runs folder holds, told from names and sizes alone wherever that is enough. It writes nothing.

Other commands may be at work meanwhile, so any file may vanish between being listed and being read.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.locks import is_held
from cfg_guidance.store.folders import CLASSIFIER, LONE, RUN_NAME, STUDENTS, Run, step_of, studies_folder
from cfg_guidance.store.records import RunRecord
from cfg_guidance.store.shard_names import STRETCH, items_in

CACHE = "cache"
CELL = re.compile(r"w.+_[0-9a-f]{16}\.json")
FINDING = re.compile(r"([a-z]+_)?[0-9a-f]{16}\.json")
"""The record of a study or of a search."""
SAMPLES = re.compile(r"w(?P<w>[^_]+)_T(?P<T>\d+)_seed(?P<seed>\d+)_[0-9a-f]{16}")
"""The name of a cell, or of a folder of samples."""
STEP = re.compile(r"step_\d{8}")
TENSOR_END = re.compile(rb'"data_offsets":\[\d+,(\d{1,20})\]')
LONGEST_HEADER = 100_000_000
"""That safetensors allows."""

CHECKPOINTS, KEPT_SAMPLES, RESULTS = "checkpoints", "kept samples", "results and reports"
UNFINISHED, LOGS, OTHER = "unfinished work", "logs and previews", "other files"
DISK_KINDS = {
    **dict.fromkeys(["checkpoints", "guides", STUDENTS], CHECKPOINTS),
    **dict.fromkeys(["cells", "searches", "studies", "run.json", "time.json"], RESULTS),
    **dict.fromkeys(["tensorboard", "samples", "jobs", "wandb"], LOGS),
    "drawn": KEPT_SAMPLES,
    "shards": UNFINISHED,
}
CACHE_KINDS = {
    **dict.fromkeys(["images", "sources"], "cache: prepared images"),
    "references": "cache: reference statistics",
    "classifiers": "cache: scoring classifiers",
    "downloads": "cache: downloads",
    "preparing": "cache: half-prepared images",
}
REPORT_SUFFIXES = (".md", ".tex", ".csv", ".html", ".png", ".pdf", ".json")


def entries_in(folder: Path | str) -> list[os.DirEntry[str]]:
    """None, if it is gone or cannot be read."""
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def names_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in entries_in(folder))


def size_of(entry: os.DirEntry[str]) -> int:
    """With all that is inside it. A link counts as nothing, since what it leads to is stored elsewhere."""
    try:
        if entry.is_dir(follow_symlinks=False):
            return sum(map(size_of, entries_in(entry.path)))
        return 0 if entry.is_symlink() else entry.stat().st_size
    except OSError:
        return 0


class Drawn(NamedTuple):
    """How far a folder of shards has got."""

    saved: int = 0
    wanted: int | None = None
    """None where the folder does not say."""
    is_running: bool = False

    @classmethod
    def of(cls, folder: Path) -> "Drawn":
        saved, ends, is_running = 0, [], False
        for name in names_in(folder):
            if stretch := STRETCH.fullmatch(name):
                ends += [int(stretch["stop"])] if stretch["stop"] else []
                for file in names_in(folder / name):
                    saved += len(items_in(file))
                    if file.endswith(".lock"):
                        is_running |= is_held(folder / name / file)
        return cls(saved, max(ends, default=None), is_running)

    @property
    def is_whole(self) -> bool:
        return self.wanted is not None and self.saved >= self.wanted


class Work(NamedTuple):
    """Scoring that was begun or queued, and that has left its mark in a run's folder."""

    kind: Literal["cell", "search", "studies", "queued", "sweep", "done"]
    """A `sweep` is between two cells. What is `done` was killed just before it would have removed its folder."""
    mark: Path
    step: int
    """Of the checkpoint that the mark keeps, or else 0."""
    drawn: Drawn = Drawn()

    @property
    def sampling(self) -> dict[str, str]:
        """A cell's w, T and seed."""
        return sampling_in(self.mark.name)


def sampling_in(name: str) -> dict[str, str]:
    found = SAMPLES.match(name)
    return found.groupdict() if found else {}


@dataclass
class RunState:
    run: Run
    record: RunRecord = field(default_factory=RunRecord)
    step: int | None = None
    """Of its newest checkpoint that is whole."""
    is_training: bool = False
    cells: int = 0
    searches: int = 0
    work: list[Work] = field(default_factory=list)
    student: "RunState | None" = None
    """That of its newest checkpoint."""
    disk: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)

    @property
    def is_lone(self) -> bool:
        return self.run.folder.name == LONE

    @property
    def steps_asked(self) -> int | None:
        """By the latest command that trained it, which may have asked for fewer than an earlier one."""
        if not (known := self.record.final_steps):
            return None
        keys = ["classifier.steps", "train.steps"] if self.run.folder.name == CLASSIFIER else ["train.steps"]
        layers = [*reversed(self.record.layers), self.record.defaults or {}]
        given = (layer.get(key) for key in keys for layer in layers)
        latest = next((steps for steps in given if isinstance(steps, int)), None)
        return latest if latest in known and latest >= (self.step or 0) else max(known)

    @property
    def has_steps_left(self) -> bool:
        return not self.is_lone and (self.step is None or self.step < (self.steps_asked or 0))

    @property
    def unfinished(self) -> list[Work]:
        return [each for each in self.work if each.kind != "done"]

    @property
    def is_scoring(self) -> bool:
        return any(each.drawn.is_running for each in self.work)

    @property
    def is_running(self) -> bool:
        return self.is_training or self.is_scoring or bool(self.student and self.student.is_training)


@dataclass
class FolderState:
    folder: Path
    runs: list[RunState] = field(default_factory=list)
    studies: int = 0
    is_analyzing: bool = False
    disk: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    """These two include those of its runs."""

    @property
    def is_running(self) -> bool:
        return self.is_analyzing or any(run.is_running for run in self.runs)


@dataclass
class CacheState:
    disk: Counter[str] = field(default_factory=Counter)
    preparing: dict[Path, bool] = field(default_factory=dict)
    """Each half-prepared data set, with whether a command is at work on it."""
    references: dict[Path, Drawn] = field(default_factory=dict)
    """Statistics that are half computed."""


def is_run(name: str) -> bool:
    return name in (CLASSIFIER, LONE) or bool(RUN_NAME.fullmatch(name))


def folders_in(runs_dir: Path) -> list[Path]:
    """Those that cfg has written in. Any other is the user's own."""

    def is_ours(name: str) -> bool:
        return is_run(name) or name in ("studies", "jobs", ".written.json")

    folders = (runs_dir / name for name in names_in(runs_dir) if name != CACHE and not name.startswith("."))
    return [folder for folder in folders if any(map(is_ours, names_in(folder)))]


def folder_state(folder: Path) -> FolderState:
    state = FolderState(folder)
    for entry in sorted(entries_in(folder), key=lambda entry: (entry.name in (CLASSIFIER, LONE), entry.name)):
        if is_run(entry.name) and entry.is_dir():
            state.runs.append(run := run_state(Run(folder / entry.name)))
            state.disk += run.disk
            state.faults += run.faults
        else:
            usual = RESULTS if entry.name.endswith(REPORT_SUFFIXES) else OTHER
            state.disk[DISK_KINDS.get(entry.name, usual)] += size_of(entry)
    state.studies = _count_records(studies_folder(folder), FINDING, state.faults)
    state.is_analyzing = is_held(studies_folder(folder) / ".lock")
    return state


def run_state(run: Run) -> RunState:
    state = RunState(run, is_training=is_held(run.folder / ".lock"))
    if not os.access(run.folder, os.R_OK | os.X_OK) and os.path.lexists(run.folder):
        state.faults.append(f"{run.folder} cannot be read. Check its permissions")
    for entry in entries_in(run.folder):
        state.disk[DISK_KINDS.get(entry.name, OTHER)] += size_of(entry)
    try:
        state.record = run.recall()
    except UserError as error:
        state.faults.append(str(error))
    except OSError as error:
        state.faults += _unreadable(run.record_path, error)
    state.step = _newest_step(run, state.faults)
    state.cells = _count_records(run.folder / "cells", CELL, state.faults)
    state.searches = _count_records(run.folder / "searches", FINDING, state.faults)
    state.work = list(_work_in(run))
    if state.step is not None and (student := run.student(state.step)).folder.is_dir():
        state.student = run_state(student)
        state.faults += state.student.faults
    return state


def cache_state(cache: Path) -> CacheState:
    state = CacheState()
    for entry in entries_in(cache):
        state.disk[CACHE_KINDS.get(entry.name, OTHER)] += size_of(entry)
    for name in names_in(cache / "preparing"):
        state.preparing[cache / "preparing" / name] = is_held(cache / "sources" / f"{name}.lock")
    names = names_in(references := cache / "references")
    for name in names:
        if f"{name}.safetensors" not in names and (drawn := Drawn.of(references / name)) != Drawn():
            state.references[references / name] = drawn
    return state


def _newest_step(run: Run, faults: list[str]) -> int | None:
    for name in names_in(folder := run.folder / "checkpoints"):
        if ".damaged" in name:
            faults.append(f"{folder / name} was found damaged and set aside. Delete it unless you want to examine it")
    for path in run.checkpoints():
        try:
            if _has_its_length(path):
                return step_of(path)
            faults.append(f"{path} is damaged. The next command falls back to the checkpoint before it, if any")
        except OSError as error:
            faults += _unreadable(path, error)
    return None


def _has_its_length(path: Path) -> bool:
    """A safetensors file is 8 bytes that give the length of its header, the header, and the tensors that it lists.

    The library would check that too, but it first imports NumPy, which takes as long as looking at 100 runs.
    """
    with path.open("rb") as file:
        size, header = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        ends = TENSOR_END.findall(file.read(min(header, size, LONGEST_HEADER)))
    return bool(ends) and size == 8 + header + max(map(int, ends))


def _count_records(folder: Path, pattern: re.Pattern[str], faults: list[str]) -> int:
    """Of those that have their beginning and their end. Checking all that is between would take seconds."""
    count = 0
    for entry in entries_in(folder):
        if pattern.fullmatch(entry.name):
            try:
                with open(entry.path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each would double the time)
                    text = file.read()
            except OSError as error:
                faults += _unreadable(Path(entry.path), error)
                continue
            if (text.startswith(b"{\n") and text.endswith(b"\n}\n")) or _is_sound(text):
                count += 1
            else:
                faults.append(f"{entry.path} is damaged. Delete it, and repeat the command that wrote it")
    return count


def _is_sound(text: bytes) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False


def _unreadable(path: Path, error: OSError) -> list[str]:
    return [f"{path} cannot be read: {error.strerror or error}"] if os.path.lexists(path) else []


def _work_in(run: Run) -> Iterator[Work]:
    searches = run.folder / "searches"
    # A lock is all that a search leaves if its samples are kept.
    for lock in (searches / name for name in names_in(searches) if name.endswith(".lock")):
        if not os.path.lexists(lock.with_suffix(".json")) and not any(run.folder.glob(f"shards/*/search_{lock.stem}")):
            yield Work("search", lock, 0, Drawn(is_running=is_held(lock)))
    for pin in filter(STEP.fullmatch, names_in(run.folder / "shards")):
        step = step_of(Path(pin))
        if not (names := names_in(run.shards_of(step))):
            yield Work("sweep", run.shards_of(step), step)
        for name in names:
            folder = run.shards_of(step) / name
            if name == "queued":
                yield Work("queued", folder, step)
            elif name == "studies":
                yield Work("studies", folder, step)
            elif name.startswith("search_"):
                is_done = os.path.lexists(run.search_path(name.removeprefix("search_")))
                yield Work("done" if is_done else "search", folder, step)
            elif SAMPLES.match(name):
                # The name of a cell, and after a plus that of the further metric, whose record lies in its folder.
                is_done = os.path.lexists(run.folder / "cells" / f"{name.replace('+', '/')}.json")
                yield Work("done", folder, step) if is_done else Work("cell", folder, step, _drawn_for(run, folder))


def _drawn_for(run: Run, workplace: Path) -> Drawn:
    """A cell's name does not give that of its kept samples. They are the latest with its w, T and seed."""
    drawn = Drawn.of(workplace)
    if drawn == Drawn():
        kept = [
            entry
            for entry in entries_in(run.folder / "drawn")
            if sampling_in(entry.name) == sampling_in(workplace.name)
        ]
        found = [Drawn.of(Path(entry.path)) for entry in sorted(kept, key=_changed_at, reverse=True)]
        drawn = min(found, key=lambda each: (not each.is_running, each.is_whole), default=drawn)
    return drawn._replace(is_running=drawn.is_running or is_held(workplace / "result.lock"))


def _changed_at(entry: os.DirEntry[str]) -> float:
    with suppress(OSError):
        return entry.stat().st_mtime
    return 0
