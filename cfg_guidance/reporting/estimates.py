"""One metric at one place in a table, over the seeds that it has, and whether it is tied with another."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from cfg_guidance.store.cells import Z_95, Cell
from cfg_guidance.store.folders import metric_path


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None = None
    """Half the width of the mean's 95% interval."""
    spread: float | None = None
    """The standard deviation over seeds, if there are several."""
    residuals: dict[int, np.ndarray] = field(default_factory=dict)
    """By seed, each sample's share of the mean's error."""
    trainings: int = 1
    """The number of training seeds behind it."""

    @classmethod
    def of(cls, cells: dict[Path, Cell], metric: str) -> Self | None:
        found = [_stored(path, cell, metric) for path, cell in cells.items()]
        values, margins = [each.value for each in found], [each.margin for each in found]
        if None in values:
            return None
        mean, spread = (
            statistics.fmean(values),
            statistics.stdev(values) if len(values) > 1 and metric != "cost" else None,
        )
        if None in margins:
            return cls(mean, spread=spread)
        residuals = {
            cell.sampling.seed: _residuals(each.path, each.name)
            for each, cell in zip(found, cells.values(), strict=True)
        }
        shares = {seed: values / len(cells) for seed, values in residuals.items() if values is not None}
        margin = math.hypot(*filter(None, margins)) / len(cells)
        return cls(mean, margin, spread, shares if len(shares) == len(cells) else {})

    @classmethod
    def sum(cls, terms: Sequence[tuple[float, "Estimate"]]) -> Self:
        """Of factor × estimate. One seed's cells share their noise, so errors add by sample, and may cancel."""
        mean = math.fsum(factor * each.mean for factor, each in terms)
        if not all(each.residuals for _, each in terms):  # Then as if the errors all went one way.
            margins = [abs(factor) * each.margin for factor, each in terms if each.margin is not None]
            return cls(mean, math.fsum(margins) if len(margins) == len(terms) else None)
        residuals: dict[int, np.ndarray] = {}
        for factor, each in terms:
            residuals |= {seed: residuals.get(seed, 0) + factor * values for seed, values in each.residuals.items()}
        return cls(mean, Z_95 * math.hypot(*map(np.linalg.norm, residuals.values())), None, residuals)

    def tied_with(self, other: "Estimate") -> bool:
        gap = self.sum([(1, self), (-1, other)])
        return bool(gap.residuals) and abs(gap.mean) <= (gap.margin or 0)


class Stored(NamedTuple):
    value: Any
    margin: float | None
    path: Path
    name: str
    """The record, and the name of its residuals in the file beside that."""


def _stored(path: Path, cell: Cell, metric: str) -> Stored:
    if more := cell.more_scores.get(metric.removeprefix("metrics=")) if metric.startswith("metrics=") else None:
        return Stored(more.value, more.margin, metric_path(path, more.metric), "value")
    value = getattr(cell if metric == "cost" else cell.scores, metric, None)
    return Stored(value, getattr(cell.scores, f"{metric}_margin", None), path, metric)


def decimals(margin: float | None) -> int:
    """Enough to show two digits of an interval."""
    return min(6, max(0, 1 - math.floor(math.log10(margin)))) if margin else 2


def _residuals(cell_path: Path, metric: str) -> np.ndarray | None:
    """None if their file is lost, which costs only the marks of ties."""
    try:
        with np.load(cell_path.with_suffix(".npz")) as file:
            return file[metric]
    except (FileNotFoundError, KeyError, BadZipFile, EOFError, ValueError):
        return None
