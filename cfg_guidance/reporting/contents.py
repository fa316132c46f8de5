"""What a report says, before any of it is drawn or written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cfg_guidance.reporting.claims import Claim, judge_claims
from cfg_guidance.reporting.comparison import compare_methods
from cfg_guidance.reporting.panels import Panel, split_into_panels
from cfg_guidance.reporting.progress import ProgressCurve, progress_curves
from cfg_guidance.reporting.results import read_results, rows_of
from cfg_guidance.reporting.selection import Selection
from cfg_guidance.reporting.studies import studies_in
from cfg_guidance.reporting.suggestions import Suggestions
from cfg_guidance.reporting.table import Table, build_tables
from cfg_guidance.store.cells import Cell, TableLayout
from cfg_guidance.store.folders import CLASSIFIER, Run, place_of
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.studies import StudyRecord


@dataclass(frozen=True)
class Contents:
    name: str
    experiment: str
    cells: dict[Path, Cell]
    rows: list[dict[str, Any]]
    """Those of table.csv."""
    panels: list[tuple[Panel, list[Table]]]
    """The main one first."""
    comparisons: list[Table]
    claims: list[Claim]
    trained: dict[str, CheckpointRecord]
    """The newest checkpoint of each run, by the run's label."""
    progress: list[ProgressCurve]
    studies: dict[Path, StudyRecord]


def contents_of(folders: Sequence[Path], layout: TableLayout | None, selection: Selection) -> Contents | None:
    """None if the folders have no results. The layout is by default that of a run's newest cell."""
    (folder,) = folders
    cells, current = read_results(folder)
    studies = studies_in(folder)
    if not cells and not studies:
        return None
    newest = max(cells.values(), key=lambda cell: (bool(cell.trained), cell.finished), default=None)
    panels = split_into_panels(cells, layout or newest.layout, current) if newest else []
    standing = [
        each
        for panel in panels
        for each in panel.series()
        if not each.first.sampling.older_code and not each.first.superseded_by(current)
    ]
    experiment = newest.experiment if newest else next((run.experiment for run in current.values()), folder.name)
    remembered = {key for run in Run.all_in(folder) for layer in run.recall().layers for key in layer}
    suggestions = Suggestions(place_of(folder, experiment), remembered, is_lone=bool(newest and not newest.trained))
    runs = [*Run.all_in(folder), Run(folder / CLASSIFIER)]
    return Contents(
        name=folder.name,
        experiment=experiment,
        cells=cells,
        rows=rows_of(cells, current),
        panels=[(panel, build_tables(folder.name, panel)) for panel in panels],
        comparisons=compare_methods(folder.name, standing),
        claims=judge_claims(standing, suggestions),
        trained={run.label: record for run in runs if (record := run.newest_record())},
        progress=progress_curves(cells),
        studies=studies,
    )
