"""How a run's scores moved as it trained."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Cell
from cfg_guidance.store.folders import Run


class ProgressPoint(NamedTuple):
    step: int
    hours: float | None
    """Of training, summed over the devices. None if the run did not record them."""
    fid: Estimate
    inception_score: Estimate | None


@dataclass(frozen=True)
class ProgressCurve:
    """One run, scored in one way at two steps or more."""

    run: Run
    cells: dict[Path, Cell]
    points: list[ProgressPoint]
    """By rising step."""

    @property
    def last(self) -> Cell:
        """A cell that stands for the way of scoring."""
        return max(self.cells.values(), key=lambda cell: cell.step)


def progress_curves(cells: dict[Path, Cell]) -> list[ProgressCurve]:
    alike: dict[tuple[Run, str], dict[Path, Cell]] = defaultdict(dict)
    for path, cell in cells.items():
        alike[Run.of_cell(path), _way_of_scoring(cell)][path] = cell
    return [
        ProgressCurve(run, own, _points(run, own))
        for (run, _), own in alike.items()
        if len({cell.step for cell in own.values()}) > 1
    ]


def _way_of_scoring(cell: Cell) -> str:
    return spell([cell.sampling.identity("seed"), *cell.yardstick])


def _points(run: Run, cells: dict[Path, Cell]) -> list[ProgressPoint]:
    seconds, points = run.training_seconds(), []
    for step in sorted({cell.step for cell in cells.values()}):
        at_step = {path: cell for path, cell in cells.items() if cell.step == step}
        weights = max(at_step.values(), key=lambda cell: cell.finished).weights_digest  # If it was trained twice.
        seeds = {path: cell for path, cell in at_step.items() if cell.weights_digest == weights}
        if fid := Estimate.of(seeds, "fid"):
            hours = seconds[step] / 3600 if step in seconds else None
            points.append(ProgressPoint(step, hours, fid, Estimate.of(seeds, "inception_score")))
    return points
