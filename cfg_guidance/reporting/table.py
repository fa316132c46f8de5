"""A panel as the paper lays it out: the text of each entry, before any format is chosen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.notes import TIED, panel_notes
from cfg_guidance.reporting.panels import Panel, Place
from cfg_guidance.reporting.paper import Paper, paper_beside
from cfg_guidance.reporting.published import published_beside, published_cell
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import PLAIN, Cell, MetricRecord, Scores

MISSING = "-"


class Metric(NamedTuple):
    key: str
    label: str
    best: Callable[..., Any] | None
    style: str = "{:.2f}"
    smallest_margin: float = 0.01  # ± 0.00 would read as exact.

    def best_of(self, estimates: Iterable[Estimate]) -> Estimate | None:
        return self.best(estimates, key=lambda estimate: estimate.mean, default=None) if self.best else None

    @property
    def heading(self) -> str:
        return f"{self.label} ({'↓' if self.best is min else '↑'})" if self.best else self.label


PAPERS_METRICS = [Metric("fid", "FID", min), Metric("inception_score", "IS", max)]
OTHER_METRICS = [
    Metric("sfid", "sFID", min),
    Metric("precision", "Precision", max, "{:.3f}"),
    Metric("recall", "Recall", max, "{:.3f}"),
]
COST = Metric("cost", "Cost", None, "{:.0f}")
COST_NOTE = (
    "Cost is the operations behind one image, in passes of the model. A classifier's gradient is two of its own."
)


class Value(NamedTuple):
    text: str
    bold: bool = False
    after: str = ""
    """The interval, the spread and the mark of a tie."""


Entry = list[Value]
"""The values in one box of the table, which slashes separate."""
RowGroup = list[list[Entry]]


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    sections: list[RowGroup]
    """Groups of rows, with a rule between them."""
    notes: list[str]
    label: str = ""
    """A slug that names it in LaTeX."""

    @property
    def spans(self) -> list[int]:
        """For each column, the most values that one of its boxes has."""
        rows = [row for section in self.sections for row in section]
        return [max(1, *map(len, column)) for column in zip(*rows, strict=True)]


def build_tables(name: str, panel: Panel) -> list[Table]:
    """The paper's table, then one of the metrics that it leaves out, and one of any from `metrics=`."""
    header, columns = _measured(panel, PAPERS_METRICS)
    baselines = []
    if paper := paper_beside(panel):
        header += [f"Paper's {metric.label}" for metric in PAPERS_METRICS]
        columns += [_column(panel, _printed(paper, metric), metric._replace(style="{:g}")) for metric in PAPERS_METRICS]
        baselines = [[_baseline(model, scores) for model, scores in paper.baselines.items()]]
    if published := published_beside(panel):
        cell = published_cell(panel, published)
        place = (cell.sampling.method, published.w, panel.column_of(cell)) if cell else None
        for metric in PAPERS_METRICS:
            if figure := getattr(published, metric.key):
                header.append(f"Published {metric.label}")
                columns.append(_column(panel, {place: Estimate(figure)} if place else {}, metric._replace(best=None)))
    notes = panel_notes(panel, superseded := panel.superseded)
    if superseded:
        name += f" (not the current weights: step {panel.first.step:,})"
    other_header, other_columns = _measured(panel, [*OTHER_METRICS, COST])
    further = further_metrics(panel.cells.values())
    more_header, more_entries = _measured(panel, further)
    title = _title(name, panel, ", ".join(metric.label for metric in further))
    more = [Table(title, more_header, _rows(panel, more_entries), [])] if further else []
    return [
        Table(_title(name, panel, "FID and IS"), header, baselines + _rows(panel, columns), notes),
        Table(
            _title(name, panel, "sFID, precision, recall and cost"),
            other_header,
            _rows(panel, other_columns),
            [COST_NOTE],
        ),
        *more,
    ]


def further_metrics(cells: Iterable[Cell]) -> list[Metric]:
    """Those from `metrics=`."""
    records = {column: record for cell in cells for column, record in cell.more_scores.items()}
    return [_further(column, records[column]) for column in sorted(records)]


def _further(column: str, record: MetricRecord) -> Metric:
    best = {"min": min, "max": max, None: None}[record.best]
    return Metric(f"metrics={column}", record.heading or record.metric.label, best, "{:.4g}", 0)


def score_lines(scores: Scores, more: dict[str, MetricRecord]) -> list[str]:
    """A lone set of scores, a line for each metric."""
    lines, standard = [], PAPERS_METRICS + OTHER_METRICS
    found = [(each, getattr(scores, each.key), getattr(scores, f"{each.key}_margin", None)) for each in standard]
    for metric, value, margin in found + [
        (_further(name, each), each.value, each.margin) for name, each in more.items()
    ]:
        shown = show_value(None if value is None else Estimate(value, margin), metric, best=None)
        lines.append(f"  {metric.label:10} {shown.text}{shown.after}")
    return lines


def _measured(panel: Panel, metrics: list[Metric]) -> tuple[list[str], list[list[Entry]]]:
    header = ["Model", *(metric.heading for metric in metrics)]
    return header, [_column(panel, panel.estimates(metric.key), metric) for metric in metrics]


def _printed(paper: Paper, metric: Metric) -> dict[Place, Estimate]:
    return {(PLAIN, *place): Estimate(getattr(scores, metric.key)) for place, scores in paper.cells.items()}


def _baseline(model: str, scores: tuple[float | None, ...]) -> list[Entry]:
    return [[Value(model)], [], [], *([Value(MISSING if score is None else f"{score:g}")] for score in scores)]


def _rows(panel: Panel, columns: list[list[Entry]]) -> list[RowGroup]:
    legend = [Value(spell(value)) for value in panel.columns]
    sections, entries = [[[[Value(f"{panel.layout.columns} =")], *[legend] * len(columns)]]], zip(*columns, strict=True)
    for method, rows in panel.rows.items():
        heading = [[[Value(method)], *[[]] * len(columns)]] if list(panel.rows) != [PLAIN] else []
        sections.append(heading + [[[Value(f"w = {w!r}")], *next(entries)] for w in rows])
    return sections


def _column(panel: Panel, estimates: dict[Place, Estimate], metric: Metric) -> list[Entry]:
    """An entry for each row."""
    best = metric.best_of(estimates.values())
    rows = [(method, w) for method, each in panel.rows.items() for w in each]
    return [[show_value(estimates.get((*row, column)), metric, best) for column in panel.columns] for row in rows]


def show_value(estimate: Estimate | None, metric: Metric, best: Estimate | None) -> Value:
    if estimate is None:
        return Value(MISSING)
    show = metric.style.format
    bold = best is not None and estimate.mean == best.mean
    after = "" if estimate.margin is None else f" ± {show(max(estimate.margin, metric.smallest_margin))}"
    after += "" if estimate.spread is None else f" (sd {show(estimate.spread)})"
    after += TIED if best and not bold and estimate.tied_with(best) else ""
    return Value(show(estimate.mean), bold, after)


def _title(name: str, panel: Panel, metrics: str) -> str:
    cell = panel.first
    side = cell.recipe.image_shape[1]
    title = f"{name} {side}x{side}: {metrics} by {cell.extractor.name}"
    split = [
        f"{key}={value[:8] if value and key.endswith(('digest', 'code', '_code_')) else spell(value)}"
        for key, value in panel.split_by.items()
        if key != "extractor.digest" and (key, value) != ("v", None)  # The extractor's name, or the sampler's, says so.
    ]
    return f"{title}; split by {', '.join(split)}" if split else title
