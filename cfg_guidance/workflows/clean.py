"""`cfg clean`"""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.disk import gigabytes
from cfg_guidance.runtime.wording import command_lines, count_of, printable, wrapped
from cfg_guidance.settings.place import Place
from cfg_guidance.settings.verbs import KINDS, USUAL_KINDS
from cfg_guidance.store import spare
from cfg_guidance.store.claims import CLEAN, claimed, claims_in
from cfg_guidance.store.folders import Run
from cfg_guidance.store.inventory import CACHE, FolderState, RunState, cache_state, folder_state, folders_in
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.spare import Spare

EXPLAINED = {
    "samples": ("set", "Kept samples. Every score stays, but they take time to draw again if you need them."),
    "checkpoints": ("file", "Earlier checkpoints of finished runs, which no result came from."),
    "leftovers": ("item", "Half-written files that killed commands left behind."),
    "cache": (
        "item",
        "Reference statistics, and prepared images whose source is unchanged. They take time to make again.",
    ),
}


def kinds_of(keys: dict[str, str]) -> list[str]:
    chosen = keys["kinds"].split(",") if "kinds" in keys else USUAL_KINDS
    if unknown := [kind for kind in chosen if kind not in (*KINDS, "all")]:
        raise UserError(f"kinds= has '{unknown[0]}'. Choose from {', '.join(KINDS)}, or write kinds=all")
    return [kind for kind in KINDS if kind in chosen or "all" in chosen]


def run(place: Place, keys: dict[str, str], *, deletes: bool, show_all: bool) -> None:
    kinds, chosen = kinds_of(keys), place.folders()
    if not place.is_whole and "cache" in keys.get("kinds", ""):
        raise UserError("all folders share the cache. To clean it, leave out name= and experiment=")
    with claimed(place.runs_dir, CLEAN, None) if deletes and place.runs_dir.is_dir() else nullcontext():
        finder = Finder(place, chosen, verifies=deletes)
        found = {kind: items for kind in kinds if (items := finder.find(kind))}
        failed = _delete(found) if deletes else []
    sections = [_summary(place, found, deletes=deletes, show_all=show_all)]
    sections += [wrapped(note) for note in dict.fromkeys(finder.notes)]
    if found and not deletes:
        typed = [shlex.quote(f"{key}={value}") for key, value in keys.items()]
        sections.append(
            f"Nothing was deleted. To delete these:\n{command_lines(['cfg', 'clean', *typed, '--yes'], '  ')}"
        )
    if "kinds" not in keys and place.is_whole and not deletes and (place.runs_dir / CACHE).is_dir():
        sections.append(wrapped("`cfg clean kinds=cache` shows what the cache could free."))
    print(printable("\n\n".join(sections)))
    if failed:
        raise UserError(
            f"{count_of(len(failed), 'item')} could not be deleted: {failed[0]}. "
            "Check the permissions, and run this again"
        )


class Finder:
    """Finds what is spare in the chosen folders, and notes what it has to leave alone."""

    def __init__(self, place: Place, chosen: list[Path], *, verifies: bool):
        """With `verifies`, a run's newest checkpoint is read through before its fallback is given up."""
        self.runs_dir, self.cache, self.verifies = place.runs_dir, place.runs_dir / CACHE, verifies
        self.has_cache, self.notes = place.is_whole, list[str]()
        claims = [claim for claim in claims_in(self.runs_dir) if claim.verb != CLEAN]
        self.everything = list(map(folder_state, folders_in(self.runs_dir)))
        self.runs = [run for folder in self.everything for run in folder.runs]
        self.folders: list[FolderState] = []
        for state in (each for each in self.everything if each.folder in chosen):
            if state.is_running or any(claim.covers(state.folder) for claim in claims):
                self.notes.append(f"{state.folder} is left alone, because a command is running in it.")
            elif state.folder.is_symlink():
                self.notes.append(f"{state.folder} is left alone, because it is a link to another place.")
            else:
                self.folders.append(state)
        cache = cache_state(self.cache)
        self.is_quiet = not (
            claims
            or any(folder.is_running for folder in self.everything)
            or any(work.kind == "queued" for run in self.runs for work in run.work)
            or any(cache.preparing.values())
            or any(drawn.is_running for drawn in cache.references.values())
        )

    def find(self, kind: str) -> list[Spare]:
        finders = {
            "samples": self._samples,
            "checkpoints": self._checkpoints,
            "leftovers": self._leftovers,
            "cache": self._cache,
        }
        items = (item for item in finders[kind]() if item.files or item.folders)
        return [item for item in items if spare.is_direct(item.path, self.runs_dir)]

    def _chosen_runs(self) -> Iterator[RunState]:
        return (run for folder in self.folders for run in folder.runs)

    def _samples(self) -> Iterator[Spare]:
        for run in self._chosen_runs():
            if run.unfinished and os.path.lexists(run.run.folder / "drawn"):
                self.notes.append("Samples that unfinished or queued work may need stay. `cfg status` lists that work.")
            yield from spare.kept_samples(run)

    def _leftovers(self) -> Iterator[Spare]:
        for folder in self.folders:
            yield from spare.leftovers_of_folder(folder.folder)
        for run in self._chosen_runs():
            yield from spare.leftovers_of_run(run)
        if self.has_cache and self.is_quiet:
            yield from spare.leftovers_of_cache(self.cache)

    def _checkpoints(self) -> Iterable[Spare]:
        if not self.is_quiet:
            self.notes.append("Every checkpoint stays while a command is running or queued, since it may use any.")
            return []
        in_use = spare.WeightsInUse(self.runs_dir)
        try:
            found = [(run.run, list(in_use.spare_of(run))) for run in self._chosen_runs()]
        except (UserError, OSError) as error:
            self.notes.append(f"Every checkpoint stays, because a record that may need one cannot be read: {error}.")
            return []
        return [item for run, items in found if items and self._ends_whole(run) for item in items]

    def _ends_whole(self, run: Run) -> bool:
        if not self.verifies:
            return True
        from cfg_guidance.models.checkpoint import Checkpoint  # Late, since it imports torch.

        try:
            newest = Checkpoint.open(run.checkpoints()[0])
            newest.averages()
            newest.training_state()
        except UserError as error:
            self.notes.append(f"{error}. The checkpoints before it stay.")
            return False
        return True

    def _cache(self) -> Iterator[Spare]:
        if not self.has_cache:
            return
        if not self.is_quiet:
            self.notes.append("The cache stays while a command is running or queued, since it may use any of it.")
            return
        yield from spare.statistics(self.cache)
        try:
            rebuildable = self._rebuildable_images()
        except (UserError, OSError) as error:
            self.notes.append(f"Prepared images stay, because a run that may need them cannot be read: {error}.")
            return
        for folder in sorted(self.cache.glob(f"images/v1-{'[0-9a-f]' * 16}")):
            if folder.name.removeprefix("v1-") in rebuildable:
                # The index goes first, since it is what says that the pixels are whole.
                yield spare.files_spare(
                    folder, [folder / name for name in ("index.npy", "pixels.u8", ".lock")], [folder]
                )
            else:
                self.notes.append(f"{folder} stays: it may be the only copy of its images, or a run still needs it.")

    def _rebuildable_images(self) -> set[str]:
        """The start of each digest whose runs are all finished, and can all find their source."""
        from cfg_guidance.data.rebuilding import can_be_rebuilt  # Late, since the readers are slow to import.

        users: dict[str, list[tuple[RunState, CheckpointRecord]]] = defaultdict(list)
        for state in (each for each in self.runs if not each.is_lone):
            if checkpoint := state.run.newest_record():
                users[checkpoint.recipe.data.digest[:16]].append((state, checkpoint))
            elif state.run.checkpoints():
                raise UserError(f"no checkpoint in {state.run.folder} is whole")
        return {
            digest
            for digest, runs in users.items()
            if all(
                # Before format 2, only the cache had the sizes of the classes.
                checkpoint.class_sizes
                and not (state.has_steps_left or state.unfinished)
                and can_be_rebuilt(self.cache.absolute(), state.run.recall(), checkpoint)
                for state, checkpoint in runs
            )
        }


def _delete(found: dict[str, list[Spare]]) -> list[OSError]:
    """Whatever cannot be deleted is taken off its list, and does not stop the rest."""
    failed = []
    for items in found.values():
        for item in list(items):
            try:
                item.delete()
            except OSError as error:
                items.remove(item)
                failed.append(error)
    return failed


def _summary(place: Place, found: dict[str, list[Spare]], *, deletes: bool, show_all: bool) -> str:
    if not found:
        return wrapped(f"There is nothing to free in {place.runs_dir}. Results, and the weights behind them, stay.")
    total = gigabytes(sum(item.size for items in found.values() for item in items))
    lines = [wrapped(f"{'Freed' if deletes else 'This would free'} {total} in {place.runs_dir}:")]
    for kind, items in found.items():
        unit, explanation = EXPLAINED[kind]
        size = gigabytes(sum(item.size for item in items))
        lines += ["", f"  {kind:12}{size:>11} in {count_of(len(items), unit)}", wrapped(explanation, "    ")]
        if show_all:
            lines += [f"      {item.path}" for item in items]
    return "\n".join(lines)
