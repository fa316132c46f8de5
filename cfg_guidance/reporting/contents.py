"""What a report says, before any of it is drawn or written."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfg_guidance.errors import UserError
from cfg_guidance.reporting.choosing import chosen_panels, is_chosen, refuse_unmatched
from cfg_guidance.reporting.claims import Claim, judge_claims
from cfg_guidance.reporting.comparison import compare_methods, standing_series
from cfg_guidance.reporting.notes import folder_notes
from cfg_guidance.reporting.panel_tables import build_tables
from cfg_guidance.reporting.panels import Panel, split_into_panels
from cfg_guidance.reporting.progress import ProgressCurve, progress_curves
from cfg_guidance.reporting.progress_tables import progress_tables
from cfg_guidance.reporting.results import read_results, rows_of
from cfg_guidance.reporting.selection import Selection
from cfg_guidance.reporting.studies import studies_in
from cfg_guidance.reporting.suggestions import Suggestions
from cfg_guidance.reporting.table import Table
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Cell, TableLayout
from cfg_guidance.store.folders import CLASSIFIER, Run, content_key, studies_folder
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.studies import StudyRecord

LONGEST_NAME = 120


@dataclass(frozen=True)
class Contents:
    name: str
    """That of the folder to write in."""
    experiment: str
    cells: dict[Path, Cell]
    rows: list[dict[str, Any]]
    """Those of table.csv."""
    panels: list[tuple[Panel, list[Table]]]
    """The main one first. They hold only what was chosen, as do the comparisons and the progress."""
    comparisons: list[Table]
    claims: list[Claim]
    trained: dict[str, CheckpointRecord]
    """The newest checkpoint of each run, by the run's label."""
    progress: list[ProgressCurve]
    progress_tables: list[Table]
    studies: dict[Path, StudyRecord]


def contents_of(folders: Sequence[Path], layout: TableLayout | None, selection: Selection) -> Contents | None:
    """None if one folder is given, and it has no results. The layout is by default that of a run's newest cell."""
    cells, current = read_results(*folders)
    studies = {path: study for folder in folders for path, study in studies_in(folder).items()}
    names = [folder.name for folder in folders]
    if len(folders) > 1:
        _refuse_empty(folders, cells)
    elif not cells and not studies:
        return None
    title = " vs ".join(names)
    refuse_unmatched(title, cells.values(), selection)

    newest = max(cells.values(), key=lambda cell: (bool(cell.trained), cell.finished), default=None)
    experiment = newest.experiment if newest else next((run.experiment for run in current.values()), names[0])
    curves = progress_curves(cells)
    on_curves = {path for curve in curves for path in curve.cells}
    panels = split_into_panels(cells, layout or newest.layout, current, on_curves) if newest else []
    runs = [run for folder in folders for run in Run.all_in(folder)]
    remembered = {key for run in runs for layer in run.recall().layers for key in layer}
    suggestions = Suggestions(folders[0], experiment, current, remembered, is_lone=bool(newest and not newest.trained))

    shown = chosen_panels(title, panels, selection)
    curves = [curve for curve in curves if is_chosen(curve.last, selection)]
    remarks = folder_notes(shown, names) if shown and len(folders) > 1 else []
    tables = [build_tables(title, panel, remarks if panel is shown[0] else None) for panel in shown]
    comparisons = compare_methods(title, shown)
    over_steps = progress_tables(title, curves, shown[0].metrics if shown else None)
    _number_equal_labels([*tables, comparisons, over_steps])
    return Contents(
        name=_report_name(folders),
        experiment=experiment,
        cells=cells,
        rows=rows_of(cells, current),
        panels=list(zip(shown, tables, strict=True)),
        comparisons=comparisons,
        claims=judge_claims(standing_series(panels), suggestions),
        trained=_trained(folders, current),
        progress=curves,
        progress_tables=over_steps,
        studies=studies,
    )


def _refuse_empty(folders: Sequence[Path], cells: dict[Path, Cell]) -> None:
    scored = {Run.of_cell(path).folder.parent for path in cells}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"there is no folder {folder} to compare. `cfg status` lists those that there are")
        if folder not in scored:
            raise UserError(f"{folder} has no scores to compare yet. Run `cfg sweep name={folder.name}` first")


def _report_name(folders: Sequence[Path]) -> str:
    """A comparison gets a folder of its own, which is never one that holds runs."""
    if len(folders) == 1:
        return folders[0].name
    name = "_vs_".join(folder.name for folder in folders)
    if len(name.encode()) > LONGEST_NAME:
        name = f"{name.encode()[:LONGEST_NAME].decode(errors='ignore')}_{content_key(name)[:8]}"
    while _is_taken(folders[0].with_name(name)):
        name += "_compared"
    return name


def _is_taken(folder: Path) -> bool:
    has_runs = Run.scored_in(folder) or (folder / CLASSIFIER).exists() or studies_folder(folder).exists()
    return bool(has_runs) or folder.is_file()


def _trained(folders: Sequence[Path], current: dict[Run, CheckpointRecord]) -> dict[str, CheckpointRecord]:
    varied = {
        folder: {key for run in current if run.folder.parent == folder for key in run.varied} for folder in folders
    }
    classifiers = [Run(folder / CLASSIFIER) for folder in folders]
    records = current | {run: record for run in classifiers if (record := run.newest_record())}
    labelled = {}
    for run, record in records.items():
        label, keys = run.label, record.as_keys()
        if run in current:  # A run from before its ablation does not have the varied keys in its name.
            unnamed = sorted((varied[run.folder.parent] - run.varied.keys()) & keys.keys())
            label = " ".join([label, *(f"{key}={spell(keys[key])}" for key in unnamed)])
        labelled[label if len(folders) == 1 else f"{run.folder.parent.name}: {label}"] = record
    return labelled


def _number_equal_labels(groups: list[list[Table]]) -> None:
    uses = Counter[str]()
    for tables in groups:
        for i, table in enumerate(tables):
            uses[table.label] += 1
            if uses[table.label] > 1:
                tables[i] = replace(table, label=f"{table.label}-{uses[table.label]}")
