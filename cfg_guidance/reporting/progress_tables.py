"""The scores of earlier checkpoints, as one table for each way of scoring."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from cfg_guidance.reporting.metrics import PAPERS_METRICS, chosen_metrics
from cfg_guidance.reporting.notes import reading_notes, sampling_note, scoring_notes
from cfg_guidance.reporting.panels import scoring_protocol
from cfg_guidance.reporting.progress import ProgressCurve
from cfg_guidance.reporting.table import (
    MISSING,
    RowGroup,
    Table,
    Value,
    heading_row,
    metric_columns,
    seeds_column,
    slug,
)
from cfg_guidance.reporting.variants import Repeats, variants_of
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import PLAIN, Cell

HOURS_NOTE = "Hours are those of training up to that step, summed over the devices."


def progress_tables(name: str, curves: list[ProgressCurve], metrics: list[str] | None) -> list[Table]:
    """`metrics` are those that were chosen, if any."""
    alike: dict[str, list[ProgressCurve]] = defaultdict(list)
    for curve in curves:
        alike[spell(sorted(scoring_protocol(curve.last).items()))].append(curve)
    return [_table(name, group, metrics) for group in alike.values()]


def _table(name: str, curves: list[ProgressCurve], keys: list[str] | None) -> Table:
    cells: dict[Path, Cell] = {}
    hours: dict[Path, float | None] = {}
    for curve in curves:
        by_step = {point.step: point.hours for point in curve.points}
        cells |= curve.cells
        hours |= {path: by_step.get(cell.step) for path, cell in curve.cells.items()}
    groups = _by_curve_and_step(cells)
    places = [place for steps in groups.values() for place in steps]

    columns = []
    spent = [[own for path in place if (own := hours[path]) is not None] for place in places]
    if any(spent):
        columns.append(("Hours", [Value(_hours(fmean(each)) if each else MISSING) for each in spent]))
    metrics = chosen_metrics(keys, cells.values(), PAPERS_METRICS)
    # No step is marked as the best: it is the trend that matters.
    shown = [(metric._replace(best=None), [place.estimate(metric.key) for place in places]) for metric in metrics]
    for metric, estimates in shown:
        columns += metric_columns(metric, estimates)
    fids = [place.estimate("fid") for place in places]
    if len({each.training_seeds for each in fids if each}) > 1:
        columns.append(seeds_column(fids))

    rows = iter([[Value(f"{place.first.step:,}")], *([own[i]] for _, own in columns)] for i, place in enumerate(places))
    sections: list[RowGroup] = [
        [heading_row(heading, len(columns)), *(next(rows) for _ in steps)] for heading, steps in groups.items()
    ]
    cell = curves[0].last
    notes = [
        sampling_note(cells.values(), f"T={cell.sampling.T}"),
        *scoring_notes(cell.scores, cell.extractor, cell.reference),
    ]
    notes += [*reading_notes(shown), *([HOURS_NOTE] if any(spent) else [])]
    title = f"{name}: progress of training, scored by {cell.extractor.name} at N={cell.sampling.num_samples:,}"
    return Table(title, ["Step", *(heading for heading, _ in columns)], sections, notes, slug(name, "progress"))


def _by_curve_and_step(cells: dict[Path, Cell]) -> dict[str, list[Repeats]]:
    """Under each heading, the cells of each step. Training seeds are averaged."""
    variants = variants_of(cells, but=["train.steps"])
    order = {variant: i for i, variant in enumerate(dict.fromkeys(variants.values()))}
    found: dict[tuple[str, str, float], dict[int, dict[Path, Cell]]] = defaultdict(lambda: defaultdict(dict))
    for path, cell in cells.items():
        found[variants[path], cell.sampling.method, cell.sampling.w][cell.step][path] = cell
    groups = {}
    for variant, method, w in sorted(found, key=lambda key: (order[key[0]], key[1] != PLAIN, *key[1:])):
        heading = ", ".join(filter(None, [variant, "" if method == PLAIN else method, f"w = {spell(w)}"]))
        groups[heading] = [Repeats(own) for _, own in sorted(found[variant, method, w].items())]
    return groups


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}" if hours >= 0.001 else f"{hours:.5f}"
