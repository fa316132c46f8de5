"""A panel as the paper lays it out: a row for each w, and a column for each p_uncond or T. Only what was measured."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from cfg_guidance.reporting.comparison import summary_table
from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.metrics import COST, OTHER_METRICS, PAPERS_METRICS, Metric, chosen_metrics, further_metrics
from cfg_guidance.reporting.notes import COST_NOTE, panel_notes, reading_notes
from cfg_guidance.reporting.panels import Panel, Place
from cfg_guidance.reporting.paper import paper_beside
from cfg_guidance.reporting.phrases import listed
from cfg_guidance.reporting.published import published_beside, published_cell
from cfg_guidance.reporting.table import (
    MISSING,
    Column,
    Entry,
    RowGroup,
    Table,
    Value,
    heading_row,
    metric_columns,
    seeds_column,
    slug,
)
from cfg_guidance.reporting.variants import short_value
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import PLAIN

Row = tuple[str, str, float]
"""(the variant, the method, w)"""
Columns = dict[tuple[str, str], dict[float, list[Value]]]
"""By the metric's key and the heading, and then by p_uncond or T, a value for each row."""


def build_tables(name: str, panel: Panel, remarks: Sequence[str] | None) -> list[Table]:
    """The paper's table, then one of the metrics that it leaves out, and one of any further metrics.

    An ablation has a summary before them. The metrics that `metrics=` chose are all in one table.
    `remarks` are further notes of the main panel, and None for any other.
    """
    first = chosen_metrics(panel.metrics, panel.cells.values(), PAPERS_METRICS)
    kinds = {"scores": first}
    if panel.metrics is None:
        kinds |= {"other": [*OTHER_METRICS, COST], "further": further_metrics(panel.cells.values())}
    suffix = _apart(panel) if remarks is None else ""
    tables = []
    if _needs_a_summary(panel):
        title = _title(name, panel, "each variant at its best w")
        tables.append(summary_table(title, slug(name, "summary", suffix), panel, first))
    for kind, metrics in kinds.items():
        if measured := [metric for metric in metrics if panel.estimates(metric.key)]:
            notes = [*panel_notes(panel), *(remarks or [])] if kind == "scores" else []
            tables.append(_table(name, panel, measured, notes, slug(name, kind, suffix)))
    return tables


def _needs_a_summary(panel: Panel) -> bool:
    series = panel.series()
    is_an_ablation = len(panel.variants) > 1 or any(len(each.training_seeds) > 1 for each in series)
    return is_an_ablation and len(series) > 1 and any(len(each.cells) > 1 for each in series)


def _table(name: str, panel: Panel, metrics: list[Metric], notes: list[str], label: str) -> Table:
    estimates = {metric.key: panel.estimates(metric.key) for metric in metrics}
    measured = [place for place in panel.places if any(place in each for each in estimates.values())]
    rows: list[Row] = list(dict.fromkeys(place[:3] for place in measured))
    columns: Columns = defaultdict(dict)
    shown = []
    for metric in metrics:
        for column, own in _by_column(panel, rows, estimates[metric.key]).items():
            shown.append((metric, own))
            for heading, values in metric_columns(metric, own):
                columns[metric.key, heading][column] = values
    if len({each.training_seeds for own in estimates.values() for each in own.values()}) > 1:
        for column, own in _by_column(panel, rows, estimates[metrics[0].key]).items():
            heading, values = seeds_column(own)
            columns["", heading][column] = values
    ours = len(columns)
    columns |= _others_figures(panel, rows, metrics)

    sections = _sections(panel, rows, columns)
    if baselines := _baselines(panel, list(columns), ours):
        sections.insert(0, baselines)
    if has_legend := len(panel.columns) > 1:
        legend = [[Value(spell(column)) for column in each] for each in columns.values()]
        sections.insert(0, [[[Value(f"{panel.layout.columns} =")], *legend]])
    notes = [*notes, *reading_notes(shown), *([COST_NOTE] if COST in metrics else [])]
    words = [metric.label.lower() if metric in (*OTHER_METRICS[1:], COST) else metric.label for metric in metrics]
    header = ["Model", *(heading for _, heading in columns)]
    return Table(_title(name, panel, listed(words)), header, sections, notes, label, has_legend)


def _by_column(panel: Panel, rows: list[Row], estimates: dict[Place, Estimate]) -> dict[float, list[Estimate | None]]:
    found = {column: [estimates.get(Place(*row, column)) for row in rows] for column in panel.columns}
    return {column: own for column, own in found.items() if any(own)}


def _others_figures(panel: Panel, rows: list[Row], metrics: list[Metric]) -> Columns:
    """The paper's, or those that a public model's authors give, at the places that we measured."""
    paper, published = paper_beside(panel), published_beside(panel)
    cell = published and published_cell(panel, published)
    columns: Columns = defaultdict(dict)
    for metric in (metric for metric in metrics if metric in PAPERS_METRICS):
        figures, whose = {}, metric._replace(style="{:g}")
        if paper:
            plain = [place for place in panel.places if place.method == PLAIN and place[2:] in paper.cells]
            figures = {place: Estimate(getattr(paper.cells[place.w, place.column], metric.key)) for place in plain}
        elif published and cell and (figure := getattr(published, metric.key)):
            figures = {Place("", cell.sampling.method, published.w, panel.column_of(cell)): Estimate(figure)}
            whose = metric
        heading = f"Paper's {metric.label}" if paper else f"Published {metric.label}"
        for column, own in _by_column(panel, rows, figures).items():
            only: Column = metric_columns(whose, own)[0]
            columns[metric.key, heading][column] = only[1]
    return columns


def _baselines(panel: Panel, columns: list[tuple[str, str]], ours: int) -> RowGroup:
    """The other models of the paper's table, under its own columns."""
    paper, rows = paper_beside(panel), []
    for model, printed in paper.baselines.items() if paper else ():
        scores = [getattr(printed, key) for key, _ in columns[ours:]]
        if any(scores):
            entries = [[Value(MISSING if score is None else f"{score:g}")] for score in scores]
            rows.append([*heading_row(model, ours), *entries])
    return rows


def _sections(panel: Panel, rows: list[Row], columns: Columns) -> list[RowGroup]:
    sections = []
    for (variant, method), numbered in groupby(enumerate(rows), key=lambda item: item[1][:2]):
        heading = ", ".join(filter(None, [variant, method if list(panel.rows) != [PLAIN] else ""]))
        section = [heading_row(heading, len(columns))] if heading else []
        for i, (_, _, w) in numbered:
            entries: list[Entry] = [[values[i] for values in each.values()] for each in columns.values()]
            section.append([[Value(f"w = {w!r}")], *entries])
        sections.append(section)
    return sections


def _title(name: str, panel: Panel, subject: str) -> str:
    cell = panel.first
    side = cell.recipe.image_shape[1]
    if panel.superseded:
        name += f" (not the current weights: step {cell.step:,})"
    title = f"{name} {side}x{side}: {subject}, scored by {cell.extractor.name}"
    return f"{title}, with {apart}" if (apart := _apart(panel)) else title


def _apart(panel: Panel) -> str:
    """What tells it from the other panels."""
    return ", ".join(
        f"{key}={short_value(key, value)}"
        for key, value in panel.split_by.items()
        # The extractor's name, or the sampler's, says so.
        if key not in ("extractor", "extractor.digest") and (key, value) != ("v", None)
    )
