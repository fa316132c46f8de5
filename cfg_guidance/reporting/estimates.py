"""One metric at one place in a table, over the seeds that it has, and whether it is tied with another."""

import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from cfg_guidance.runtime.records import Z_95, Cell


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None = None
    """Half the width of the mean's 95% interval."""
    spread: float | None = None
    """The standard deviation over seeds, if there are several."""
    residuals: dict[int, np.ndarray] = field(default_factory=dict)
    """By seed, each sample's share of the mean's error."""

    @classmethod
    def of(cls, cells: dict[Path, Cell], metric: str) -> Self | None:
        values = [getattr(cell if metric == "cost" else cell.scores, metric) for cell in cells.values()]
        margins = [getattr(cell.scores, f"{metric}_margin", None) for cell in cells.values()]
        if None in values:
            return None
        mean, spread = (
            statistics.fmean(values),
            statistics.stdev(values) if len(values) > 1 and metric != "cost" else None,
        )
        if None in margins:
            return cls(mean, spread=spread)
        residuals = {cell.sampling.seed: _residuals(path, metric) for path, cell in cells.items()}
        shares = {seed: values / len(cells) for seed, values in residuals.items() if values is not None}
        margin = math.hypot(*filter(None, margins)) / len(cells)
        return cls(mean, margin, spread, shares if len(shares) == len(cells) else {})

    def tied_with(self, other: Self) -> bool:
        """Samples of one seed share their noise, and that part of the error cancels in the difference."""
        if not (self.residuals and other.residuals):
            return False
        seeds = self.residuals.keys() | other.residuals.keys()
        errors = [np.linalg.norm(self.residuals.get(seed, 0) - other.residuals.get(seed, 0)) for seed in seeds]
        return abs(self.mean - other.mean) <= Z_95 * math.hypot(*errors)


def _residuals(cell_path: Path, metric: str) -> np.ndarray | None:
    """None if their file is lost, which costs only the marks of ties."""
    try:
        with np.load(cell_path.with_suffix(".npz")) as file:
            return file[metric]
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        return None
