"""One metric at one place in a table, over the seeds that it has, and whether it is tied with another.

An estimate has two kinds of noise. That of sampling is shared by all cells of one sampling seed, even those of other
runs, so it adds sample by sample. That of training shows in the spread over training seeds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from cfg_guidance.store.cells import Z_95, Cell
from cfg_guidance.store.folders import metric_path

TrainingSeeds = tuple[int, ...]


class Stored(NamedTuple):
    value: Any
    margin: float | None
    seed: int
    """That of sampling."""
    path: Path
    name: str
    """The record, and the name of its residuals in the file beside that."""


class StoredResiduals(Mapping[int, np.ndarray]):
    """By sampling seed, the weighted sum of some cells' residuals. Their files are read when first needed.

    It is empty if a file is lost, which costs the marks of ties and widens some intervals.
    """

    def __init__(self, terms: list[tuple[float, Stored]]):
        self.terms = terms

    @cached_property
    def _by_seed(self) -> dict[int, np.ndarray]:
        found: dict[int, np.ndarray] = {}
        try:
            for weight, stored in self.terms:
                found[stored.seed] = found.get(stored.seed, 0) + weight * _read_residuals(stored)
        except (FileNotFoundError, KeyError, BadZipFile, EOFError, ValueError):
            return {}
        return found

    def __getitem__(self, seed: int) -> np.ndarray:
        return self._by_seed[seed]

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_seed)

    def __len__(self) -> int:
        return len(self._by_seed)


@dataclass(frozen=True, eq=False)
class Estimate:
    mean: float
    sampling_margin: float | None = None
    """Half the width of the 95% interval for sampling noise alone."""
    spread: float | None = None
    """The standard deviation over training seeds if there are several, or else over sampling seeds."""
    residuals: Mapping[int, np.ndarray] = field(default_factory=dict)
    """By sampling seed, each sample's share of the mean's error."""
    by_training: Mapping[TrainingSeeds, np.ndarray] = field(default_factory=dict)
    """The value of each training. A sum has an entry for each different set of seeds among its terms."""

    @classmethod
    def of(cls, cells: Mapping[Path, Cell], metric: str) -> Self | None:
        """Over those of the cells that have the metric. Each training counts equally, however often it was sampled."""
        trainings: dict[int, list[Stored]] = defaultdict(list)
        for path, cell in cells.items():
            if (stored := _stored(path, cell, metric)).value is not None:
                trainings[cell.training_seed].append(stored)
        if not trainings:
            return None
        seeds = tuple(sorted(trainings))
        means = [fmean([each.value for each in trainings[seed]]) for seed in seeds]
        values = means if len(seeds) > 1 else [each.value for each in trainings[seeds[0]]]
        spread = math.sqrt(_variance(values)) if len(values) > 1 and metric != "cost" else None
        terms = [(1 / (len(seeds) * len(own)), each) for own in trainings.values() for each in own]
        if any(each.margin is None for _, each in terms):
            return cls(fmean(means), None, spread, {}, {seeds: np.array(means)})
        residuals = StoredResiduals(terms)
        return cls(fmean(means), _sampling_margin(residuals), spread, residuals, {seeds: np.array(means)})

    @classmethod
    def sum(cls, terms: Sequence[tuple[float, "Estimate"]]) -> Self:
        """Of factor × estimate. Errors add by sample, and by training where the seeds are the same, and may cancel."""
        mean = math.fsum(factor * each.mean for factor, each in terms)
        by_training: dict[TrainingSeeds, np.ndarray] = {}
        for factor, each in terms:
            by_training |= {seeds: by_training.get(seeds, 0) + factor * own for seeds, own in each.by_training.items()}
        if not all(each.residuals for _, each in terms):  # Then as if the errors all went one way.
            margins = [abs(factor) * each.sampling_margin for factor, each in terms if each.sampling_margin is not None]
            return cls(mean, math.fsum(margins) if len(margins) == len(terms) else None, None, {}, by_training)
        residuals: dict[int, np.ndarray] = {}
        for factor, each in terms:
            residuals |= {seed: residuals.get(seed, 0) + factor * values for seed, values in each.residuals.items()}
        return cls(mean, _margin_of(residuals), None, residuals, by_training)

    @property
    def training_seeds(self) -> TrainingSeeds:
        return tuple(sorted({seed for seeds in self.by_training for seed in seeds}))

    @property
    def trainings(self) -> int:
        """The number of training seeds behind it."""
        return max(map(len, self.by_training), default=1)

    @cached_property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% interval, for all the noise that was measured."""
        return self.margin_at(0.95)

    def margin_at(self, confidence: float) -> float | None:
        """The two margins add in squares, which is Banerjee's interval.

        Welch's degrees of freedom for both together would cover too seldom with two or three trainings.
        """
        if self.sampling_margin is None:
            return None
        wider = 1 if confidence == 0.95 else NormalDist().inv_cdf((1 + confidence) / 2) / Z_95
        return math.hypot(wider * self.sampling_margin, self.training_margin(confidence))

    def training_margin(self, confidence: float = 0.95) -> float:
        """By Student's t, with Welch's degrees of freedom where sets of seeds differ. It is 0 if none has a spread."""
        several = [values.tolist() for values in self.by_training.values() if len(values) > 1]
        # A term that was trained once is taken to vary as much as those that were trained more often.
        single = len(self.by_training) - len(several)
        variances = [_variance(values) * (1 / len(values) + single / len(several)) for values in several]
        if not (total := math.fsum(variances)):
            return 0.0
        from scipy.special import stdtrit  # It is slow to import, and most tables have one training.

        shares = ((own / total) ** 2 / (len(values) - 1) for own, values in zip(variances, several, strict=True))
        return float(stdtrit(1 / math.fsum(shares), (1 + confidence) / 2)) * math.sqrt(total)

    def tied_with(self, other: "Estimate") -> bool | None:
        """None if that cannot be told, since a file of residuals is lost."""
        is_simple = self.trainings == other.trainings == 1 and self.margin is not None and other.margin is not None
        if is_simple and abs(self.mean - other.mean) > (self.margin or 0) + (other.margin or 0):
            return False  # No file need be read to see that.
        gap = self.sum([(1, self), (-1, other)])
        if gap.margin is None or abs(gap.mean) > gap.margin:
            return False
        return True if gap.residuals else None


def decimals(margin: float | None) -> int:
    """Enough to show two digits of an interval."""
    return min(6, max(0, 1 - math.floor(math.log10(float(f"{margin:.2g}"))))) if margin else 2


def _stored(path: Path, cell: Cell, metric: str) -> Stored:
    seed = cell.sampling.seed
    if metric.startswith("metrics="):
        if more := cell.more_scores.get(metric.removeprefix("metrics=")):
            return Stored(more.value, more.margin, seed, metric_path(path, more.metric), "value")
        return Stored(None, None, seed, path, metric)
    value = cell.cost if metric == "cost" else getattr(cell.scores, metric)
    return Stored(value, cell.scores.margin_of(metric), seed, path, metric)


def _read_residuals(stored: Stored) -> np.ndarray:
    with np.load(stored.path.with_suffix(".npz")) as file:
        return file[stored.name]


def _sampling_margin(residuals: StoredResiduals) -> float:
    """The files are needed only where cells share a sampling seed. Without them, those errors all go one way."""
    margins: dict[int, float] = defaultdict(float)
    for weight, stored in residuals.terms:
        margins[stored.seed] += weight * (stored.margin or 0)
    if len(margins) < len(residuals.terms) and residuals:
        return _margin_of(residuals)
    return math.hypot(*margins.values())


def _margin_of(residuals: Mapping[int, np.ndarray]) -> float:
    return Z_95 * math.sqrt(math.fsum(values @ values for values in residuals.values()))


def _variance(values: Sequence[float]) -> float:
    """The standard library's is exact, and too slow for thousands of places."""
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
