"""Tables with one row for each curve, at its best w."""

from collections import defaultdict

from cfg_guidance.reporting.metrics import COST, PAPERS_METRICS, Metric, chosen_metrics, further_metrics
from cfg_guidance.reporting.notes import COST_NOTE, reading_notes
from cfg_guidance.reporting.panels import Panel, Series
from cfg_guidance.reporting.table import Column, Table, Value, metric_columns, seeds_column, slug
from cfg_guidance.reporting.variants import as_typed, varying
from cfg_guidance.runtime.spelling import spell

BEST_W_NOTE = "The best w is the one of least FID, among those that were scored. That choice flatters FID a little."


def summary_table(title: str, label: str, panel: Panel, metrics: list[Metric]) -> Table:
    """One row for each variant of an ablation."""
    series = panel.series()
    return _at_best_w(title, label, series, [("Variant", [Value(each.label) for each in series])], metrics)


def compare_methods(name: str, panels: list[Panel]) -> list[Table]:
    """Every method and sampler by cost. This is the one table that crosses protocols, so each row states its own.

    There is a table for each way of scoring that has seen more than one method or sampler, or that joins folders
    which share no other table.
    """
    groups: dict[object, list[Panel]] = defaultdict(list)
    for panel in panels:
        groups[panel.first.yardstick].append(panel)
    tables = []
    for group in groups.values():
        series = standing_series(group)
        has_rivals = len({(each.method, each.first.sampling.sampler_label) for each in series}) > 1
        folders = [{each.folder for each in own} for panel in group if (own := standing_series([panel]))]
        if has_rivals or any(each != folders[0] for each in folders):
            tables.append(_by_cost(name, series, group[0].metrics))
    return tables


def standing_series(panels: list[Panel]) -> list[Series]:
    """Those of the current weights and the current code."""
    current = [panel for panel in panels if not panel.superseded]
    return [each for panel in current for each in panel.series() if not each.first.sampling.older_code]


def _by_cost(name: str, series: list[Series], keys: list[str] | None) -> Table:
    cells = [cell for each in series for cell in each.cells[each.best_w].values()]
    metrics = chosen_metrics(keys, cells, [*PAPERS_METRICS, *further_metrics(cells)])
    series = sorted(series, key=lambda each: (each.cells[each.best_w].first.cost, each.fid[each.best_w].mean))
    models = _models(series)
    naming = [
        ("Method", [Value(each.method) for each in series]),
        ("Model", [Value(models[each]) for each in series]),
        ("Sampler", [Value(each.setting[1]) for each in series]),
    ]
    extractor, count = series[0].first.extractor.name, series[0].first.sampling.num_samples
    title = f"{name}: methods by cost, scored by {extractor} at N={count:,}"
    return _at_best_w(title, slug(name, "methods"), series, naming, list(dict.fromkeys([COST, *metrics])))


def _models(series: list[Series]) -> dict[Series, str]:
    """With all else that tells each from a row of the same model and sampler."""
    alike: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for each in series:
        alike[each.setting].append(each)
    has_several_folders, models = len({each.folder for each in series}) > 1, {}
    for (model, _), group in alike.items():
        keys = varying([each.footing for each in group])
        for each in group:
            words = ", ".join(filter(None, [model, as_typed(each.footing, keys)]))
            models[each] = f"{each.folder.name}: {words}" if has_several_folders else words
    return models


def _at_best_w(title: str, label: str, series: list[Series], naming: list[Column], metrics: list[Metric]) -> Table:
    columns = [*naming, ("Best w", [Value(spell(each.best_w)) for each in series])]
    shown = [(metric, [each.at(each.best_w, metric.key) for each in series]) for metric in metrics]
    for metric, estimates in shown:
        columns += metric_columns(metric, estimates)
    fids = [each.fid[each.best_w] for each in series]
    if len({each.training_seeds for each in fids}) > 1:
        columns.append(seeds_column(fids))
    rows = [[[value] for value in row] for row in zip(*(values for _, values in columns), strict=True)]
    notes = [BEST_W_NOTE, *reading_notes(shown), *([COST_NOTE] if COST in metrics else [])]
    return Table(title, [heading for heading, _ in columns], [rows], notes, label, naming_columns=len(naming))
