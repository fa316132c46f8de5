"""Every method and sampler at its best w, by cost: the one table that crosses protocols, so each row states its own."""

from collections import defaultdict

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.panels import Panel, Series
from cfg_guidance.reporting.table import COST, COST_NOTE, PAPERS_METRICS, Table, Value, show_value
from cfg_guidance.settings import spell

METRICS = [COST, *PAPERS_METRICS]


def compare_methods(name: str, panels: list[Panel]) -> list[Table]:
    """A table for each way of scoring that has seen more than one method or sampler."""
    groups: dict[object, list[Series]] = defaultdict(list)
    for panel in panels:
        groups[panel.first.yardstick] += panel.series()
    return [
        _table(name, series)
        for series in groups.values()
        if len({(each.method, each.first.sampling.sampler) for each in series}) > 1
    ]


def _table(name: str, series: list[Series]) -> Table:
    best_w = [each.best_w for each in series]
    found = [(each, w, [each.at(w, metric.key) for metric in METRICS]) for each, w in zip(series, best_w, strict=True)]
    found.sort(key=lambda row: [(estimate or Estimate(0)).mean for estimate in row[2]])
    bests = [metric.best_of(filter(None, (row[2][i] for row in found))) for i, metric in enumerate(METRICS)]
    rows = [
        [[Value(each.method)], *([Value(text)] for text in [*each.setting, spell(w)])]
        + [[show_value(*box)] for box in zip(estimates, METRICS, bests, strict=True)]
        for each, w, estimates in found
    ]
    cell = series[0].first
    header = ["Method", "Model", "Sampler", "Best w", *(metric.heading for metric in METRICS)]
    title = f"{name}: methods by cost, scored by {cell.extractor.name} at N={cell.sampling.num_samples:,}"
    return Table(title, header, [rows], ["Best w is that of least FID, among those scored.", COST_NOTE])
