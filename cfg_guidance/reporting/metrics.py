"""The metrics that a table can have as columns."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cfg_guidance.reporting.estimates import Estimate, decimals
from cfg_guidance.store.cells import Cell, MetricRecord


class Metric(NamedTuple):
    key: str
    label: str
    best: Callable[..., Any] | None
    style: str = "{:.2f}"
    """For a value that has no interval."""
    names: tuple[str, ...] = ()
    """What `metrics=` calls it, beside its key."""

    def best_of(self, estimates: Iterable[Estimate]) -> Estimate | None:
        """None if there is nothing to choose between."""
        estimates = list(estimates)
        return self.best(estimates, key=lambda estimate: estimate.mean) if self.best and len(estimates) > 1 else None

    @property
    def heading(self) -> str:
        return f"{self.label} ({'↓' if self.best is min else '↑'})" if self.best else self.label

    def spelled(self, number: float, margin: float | None) -> str:
        """To the precision that the interval allows."""
        if not margin:
            return self.style.format(number)
        return f"{number:.{decimals(margin)}f}" if margin >= SMALLEST_MARGIN else f"{number:.7g}"


SMALLEST_MARGIN = 1e-5
"""Below this, a fixed number of decimals would show an interval as 0."""
FID, IS = Metric("fid", "FID", min), Metric("inception_score", "IS", max, names=("is",))
PAPERS_METRICS = [FID, IS]
OTHER_METRICS = [
    Metric("sfid", "sFID", min),
    Metric("precision", "Precision", max, "{:.3f}"),
    Metric("recall", "Recall", max, "{:.3f}"),
]
COST = Metric("cost", "Cost", None, "{:.0f}")


def further_metrics(cells: Iterable[Cell]) -> list[Metric]:
    """Those that were scored with `metrics=`."""
    records = {column: record for cell in cells for column, record in cell.more_scores.items()}
    return [further_metric(column, records[column]) for column in sorted(records)]


def further_metric(column: str, record: MetricRecord) -> Metric:
    best = {"min": min, "max": max, None: None}[record.best]
    return Metric(f"metrics={column}", record.heading or record.metric.label, best, "{:.4g}", (record.metric.name,))


def all_metrics(cells: Iterable[Cell]) -> list[Metric]:
    return [*PAPERS_METRICS, *OTHER_METRICS, COST, *further_metrics(cells)]


def chosen_metrics(keys: list[str] | None, cells: Iterable[Cell], usual: list[Metric]) -> list[Metric]:
    """Those of the keys in their order, or the usual ones if nothing was chosen."""
    if keys is None:
        return usual
    known = {metric.key: metric for metric in all_metrics(cells)}
    return [known[key] for key in keys if key in known]
