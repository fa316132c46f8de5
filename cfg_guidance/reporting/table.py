"""A table as text in boxes, before any format is chosen, and how an estimate is written in a box."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.metrics import OTHER_METRICS, PAPERS_METRICS, Metric, further_metric
from cfg_guidance.reporting.notes import TIED
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import MetricRecord, Scores

MISSING = "-"


class Value(NamedTuple):
    text: str
    bold: bool = False
    after: str = ""
    """The interval and the mark of a tie."""


Entry = list[Value]
"""The values in one box of the table: one for each value of the key that the legend names."""
RowGroup = list[list[Entry]]
Column = tuple[str, list[Value]]
"""A heading, and a value for each row."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    sections: list[RowGroup]
    """Groups of rows, with a rule between them. A row that has only its first box is the group's heading."""
    notes: list[str]
    label: str = ""
    """A slug that names it in LaTeX."""
    has_legend: bool = False
    """Whether the first section is one row that belongs to the header, such as p_uncond = 0.1 / 0.2 / 0.5."""
    naming_columns: int = 1
    """How many columns name a row. They are repeated when a wide table is split."""

    @property
    def spans(self) -> list[int]:
        """For each column, the most values that one of its boxes has."""
        rows = [row for section in self.sections for row in section]
        return [max(1, *map(len, column)) for column in zip(*rows, strict=True)]


def slug(*parts: object) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", " ".join(map(str, parts)).lower()))


def heading_row(text: str, columns: int) -> list[Entry]:
    return [[Value(text)], *([] for _ in range(columns))]


def show_value(estimate: Estimate | None, metric: Metric, best: Estimate | None = None) -> Value:
    if estimate is None:
        return Value(MISSING)
    bold, margin = best is not None and estimate.mean == best.mean, estimate.margin
    after = "" if margin is None else f" ± {metric.spelled(float(f'{margin:.2g}'), margin)}"
    if best and not bold and estimate.tied_with(best):
        after += TIED
    return Value(metric.spelled(estimate.mean, margin), bold, after)


def metric_columns(metric: Metric, estimates: Sequence[Estimate | None]) -> list[Column]:
    """The values with the best in bold, then their spread over seeds. A column that would be empty is left out."""
    if not any(estimates):
        return []
    best = metric.best_of(filter(None, estimates))
    columns = [(metric.heading, [show_value(each, metric, best) for each in estimates])]
    if any(each and each.spread is not None for each in estimates):
        spreads = [
            Value(metric.spelled(each.spread, each.margin) if each and each.spread is not None else MISSING)
            for each in estimates
        ]
        columns.append((f"{metric.label} sd", spreads))
    return columns


def seeds_column(estimates: Sequence[Estimate | None]) -> Column:
    """Which training seeds are behind each row."""
    return "Training seeds", [Value(_ranges(each.training_seeds) if each else MISSING) for each in estimates]


def _ranges(seeds: Sequence[int]) -> str:
    is_unbroken = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
    return f"{seeds[0]} to {seeds[-1]}" if is_unbroken else ", ".join(map(spell, seeds))


def score_lines(scores: Scores, more: Mapping[str, MetricRecord]) -> list[str]:
    """A lone set of scores, a line for each metric."""
    found = [(each, getattr(scores, each.key), scores.margin_of(each.key)) for each in PAPERS_METRICS + OTHER_METRICS]
    found += [(further_metric(name, each), each.value, each.margin) for name, each in more.items()]
    lines = []
    for metric, value, margin in found:
        shown = show_value(None if value is None else Estimate(value, margin), metric)
        lines.append(f"  {metric.label:10} {shown.text}{shown.after}")
    return lines
