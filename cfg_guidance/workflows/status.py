"""`cfg status`"""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from cfg_guidance.runtime.disk import free_disk, gigabytes
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.runtime.wording import command_lines, count_of, printable, width, wrapped
from cfg_guidance.settings.place import Place
from cfg_guidance.store.claims import Claim, claims_in
from cfg_guidance.store.folders import CLASSIFIER
from cfg_guidance.store.inventory import (
    CACHE,
    CacheState,
    Drawn,
    FolderState,
    RunState,
    Work,
    cache_state,
    folder_state,
)

MOST_ROWS, MOST_LINES = 24, 10
"""Beyond these, runs and the items of a list are counted and not shown, unless --all is given."""
BEGUN_BY = {
    "cell": "`cfg sweep` or `cfg reproduce`",
    "search": "`cfg search`",
    "studies": "`cfg analyze`",
    "sweep": "command",
}
NAMES_OF_WORK = {"search": "a search", "studies": "the studies", "sweep": "a sweep, a search or a study"}


def run(place: Place, *, show_all: bool) -> None:
    claims = claims_in(place.runs_dir)
    folders, cache = list(map(folder_state, place.folders())), cache_state(place.runs_dir / CACHE)
    if not folders and not claims and not cache.disk.total():
        print(wrapped(printable(f"{place.runs_dir} has no runs yet. `cfg reproduce` trains and scores the first.")))
        return
    is_brief = not show_all and sum(len(folder.runs) for folder in folders) > MOST_ROWS
    most = None if show_all else MOST_LINES
    faults = [fault for folder in folders for fault in folder.faults]
    sections = [
        *_folders(folders, claims, is_brief=is_brief),
        _list("Running now", [_running(claim, place.runs_dir) for claim in claims], most),
        _list("Unfinished", [*_unfinished(place, folders, claims, most), *_unfinished_cache(cache)], most),
        _list("Damaged", [wrapped(f"{fault}.", "  ", "    ") for fault in faults], most),
        _disk(place.runs_dir, sum((folder.disk for folder in folders), Counter[str]()) + cache.disk),
    ]
    print(printable("\n\n".join(filter(None, sections))))


def _folders(folders: list[FolderState], claims: list[Claim], *, is_brief: bool) -> list[str]:
    if not is_brief:
        return ["\n".join([_heading(folder), *_table(folder.runs, _is_claimed(folder, claims))]) for folder in folders]
    lines, room = [], MOST_ROWS
    for folder in folders:
        unsettled = [each for each in folder.runs if each.is_running or each.has_steps_left or each.unfinished]
        shown = sorted(unsettled, key=lambda each: (not each.is_running, each.step is None))[:room]
        room -= len(shown)
        is_claimed = _is_claimed(folder, claims)
        lines += [_heading(folder), *_table(shown, is_claimed)]
        others = Counter(_state(each, is_claimed) for each in folder.runs if each not in shown)
        if len(folder.runs) > 1 and others:
            states = ", ".join(f"{count:,} {state}" for state, count in others.most_common())
            lines.append(wrapped(f"{'The other runs' if shown else 'Its runs'}: {states}.", "  "))
    return ["\n".join([*lines, "`cfg status --all` lists every run."])]


def _heading(state: FolderState) -> str:
    models = [each for each in state.runs if not each.is_lone]
    counts = [
        (len(models), "run", ""),
        (sum(each.cells for each in state.runs), "cell", ""),
        (sum(each.searches for each in state.runs), "search", "searches"),
        (state.studies, "study", "studies"),
    ]
    has_report = os.path.lexists(state.folder / "report.html")
    facts = [count_of(*each) for each in counts if each[0]] or ["a report" if has_report else "no results yet"]
    return wrapped(f"{state.folder}: {', '.join(facts)}, {gigabytes(state.disk.total())}", later="    ")


def _table(runs: list[RunState], is_claimed: bool) -> list[str]:
    """A run whose name is too long for its column has a line to itself."""
    if not runs:
        return []
    rows = [("Run", "Step", "Cells", "Disk", "State")]
    for each in runs:
        label = "lone models" if each.is_lone else each.run.label
        cells = "-" if each.run.folder.name == CLASSIFIER else f"{each.cells:,}"
        rows.append((label, _steps(each), cells, gigabytes(each.disk.total()), _state(each, is_claimed)))
        if student := each.student:  # Its disk is counted in its teacher's.
            rows.append(("  its student", _steps(student), "-", "-", _state(student, is_claimed)))
    label_width, *widths, state_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    if label_width > width() - sum(widths) - state_width - 2 * len(rows[0]):
        label_width = len("Run")
    lines = []
    for label, *numbers, state in rows:
        if len(label) > label_width:
            lines.append(wrapped(label, "  ", "    "))
            label = ""
        aligned = (number.rjust(size) for number, size in zip(numbers, widths, strict=True))
        lines.append("  ".join(["", label.ljust(label_width), *aligned, state]))
    return lines


def _steps(state: RunState) -> str:
    if state.is_lone:
        return "-"
    reached = f"{state.step or 0:,}"
    return reached if state.steps_asked is None else f"{reached}/{state.steps_asked:,}"


def _state(state: RunState, is_claimed: bool) -> str:
    if state.is_training:
        return "training"
    if state.is_scoring:
        return "scoring"
    if state.faults and state.has_steps_left:
        return "damaged"
    if state.has_steps_left:
        return "not started" if state.step is None else "stopped"
    if any(each.kind == "queued" for each in state.work):
        return "queued"
    if state.unfinished:
        return "being scored" if is_claimed else "part scored"
    if state.is_lone:
        return "scored" if state.cells or state.searches else "not scored"
    return "saved" if state.steps_asked is None else "trained"


def _is_claimed(state: FolderState, claims: list[Claim]) -> bool:
    """By a command that may be about to go on with its unfinished work."""
    working = ("train", "reproduce", "sweep", "search", "analyze")
    return state.is_analyzing or any(claim.verb in working and claim.covers(state.folder) for claim in claims)


def _running(claim: Claim, runs_dir: Path) -> str:
    """A command also claims folders that it might have used."""
    names = [name for name in claim.names or [] if (runs_dir / name).exists()] or claim.names
    where = f" in {', '.join(names)}" if names else ""
    return wrapped(f"`cfg {claim.verb}`{where}, as process {claim.process} on {claim.host}", "  ", "    ")


def _unfinished(place: Place, folders: list[FolderState], claims: list[Claim], most: int | None) -> Iterator[str]:
    for folder in folders:
        is_claimed = _is_claimed(folder, claims)
        if stopped := [each for each in folder.runs if each.has_steps_left and not each.is_training]:
            yield "\n".join(_how_to_train(place, folder, stopped, is_claimed))
        students = [each.student for each in folder.runs if each.student]
        if halted := [each for each in students if each.has_steps_left and not each.is_training]:
            command = ["cfg", "train", *place.keys_of(folder.folder), "network=student"]
            problem = wrapped(
                f"Distilling has stopped for {count_of(len(halted), 'run')} in {folder.folder}. To go on:", "  "
            )
            yield "\n".join([problem, command_lines(list(map(shlex.quote, command)), "    ")])
        if work := [(each, work) for each in folder.runs for work in each.unfinished]:
            lines = [wrapped(f"{each.run.label}: {_work(work)}", "    ", "      ") for each, work in work]
            advice = _how_to_score([work for _, work in work], is_claimed)
            yield "\n".join([f"  Scoring in {folder.folder}:", *_first(lines, most, "    "), advice])


def _how_to_train(place: Place, folder: FolderState, stopped: list[RunState], is_claimed: bool) -> Iterator[str]:
    problem = f"{count_of(len(stopped), 'run')} in {folder.folder} {'has' if len(stopped) == 1 else 'have'} steps left."
    if is_claimed:
        yield wrapped(f"{problem} A command is at work there. If it leaves any, go on with:", "  ")
    else:
        yield wrapped(f"{problem} To go on:", "  ")
    command = ["cfg", "train", *place.keys_of(folder.folder)]
    if models := [each.run for each in stopped if each.run.folder.name != CLASSIFIER]:
        values = ",".join(map(spell, sorted({each.p_uncond for each in models})))
        yield command_lines([*map(shlex.quote, command), f"p_uncond={values}"], "    ")
    if len(models) < len(stopped):
        yield command_lines([*map(shlex.quote, command), "network=classifier"], "    ")


def _work(work: Work) -> str:
    at_step = f" at step {work.step:,}" if work.step else ""
    if work.kind == "queued":
        return f"jobs were sent to the queue for its checkpoint{at_step}"
    if work.kind != "cell":
        return f"{NAMES_OF_WORK[work.kind]}{at_step}"
    keys = " ".join(f"{key}={value}" for key, value in work.sampling.items())
    return f"{keys}{at_step}, {_share(work.drawn, 'samples drawn')}"


def _share(drawn: Drawn, what: str) -> str:
    now = ", running now" if drawn.is_running else ""
    if drawn.wanted is None:
        return f"{drawn.saved:,} {what}{now}"
    return f"{drawn.saved:,} of {drawn.wanted:,} {what} ({100 * drawn.saved // drawn.wanted}%){now}"


def _how_to_score(work: list[Work], is_claimed: bool) -> str:
    advice = []
    if begun := [each for each in work if each.kind != "queued"]:
        if is_claimed or any(each.drawn.is_running for each in work):
            advice.append("A command is at work there.")
        verbs = " or ".join(dict.fromkeys(BEGUN_BY[each.kind] for each in begun))
        advice.append(
            f"To go on with what has stopped, repeat the {verbs} that began it. To give it up, delete its mark, "
            f"{'such as' if len(begun) > 1 else 'which is'} {begun[0].mark}"
        )
    if queued := [each for each in work if each.kind == "queued"]:
        advice.append(
            "A queued checkpoint is kept until its mark is deleted. When `squeue` shows none of those jobs, you may "
            f"delete {'the marks, such as ' if len(queued) > 1 else ''}{queued[0].mark}"
        )
    return "\n".join(wrapped(each, "  ") for each in advice)


def _unfinished_cache(cache: CacheState) -> Iterator[str]:
    again = "The next command that needs them goes on from there."
    for folder, is_running in cache.preparing.items():
        if is_running:
            yield wrapped(f"Images are being prepared in {folder}.", "  ")
        else:
            yield wrapped(f"Images are half prepared in {folder}. {again} To give them up, delete that folder.", "  ")
    for drawn in cache.references.values():
        share = _share(drawn, "images read")
        yield wrapped(f"Reference statistics: {share}.{'' if drawn.is_running else f' {again}'}", "  ")


def _list(title: str, items: list[str], most: int | None) -> str:
    return "\n".join([title, *_first(items, most, "  ")]) if items else ""


def _first(items: Sequence[str], most: int | None, indent: str) -> list[str]:
    if most is None or len(items) <= most:
        return list(items)
    return [*items[:most], f"{indent}and {len(items) - most:,} more, which `cfg status --all` lists"]


def _disk(runs_dir: Path, disk: Counter[str]) -> str:
    rows = [(kind[0].upper() + kind[1:], gigabytes(size)) for kind, size in disk.most_common()]
    rows.sort(key=lambda row: row[0].startswith("Cache"))
    lines = [f"Disk: {gigabytes(disk.total())} used, {gigabytes(free_disk(runs_dir))} free"]
    lines += [f"  {kind:28}{size:>12}" for kind, size in rows]
    return "\n".join([*lines, "`cfg clean` shows what can be freed."])
