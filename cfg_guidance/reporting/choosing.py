"""Narrows the panels to the rows, methods and metrics that `cfg table` was asked for."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from cfg_guidance.errors import UserError
from cfg_guidance.reporting.metrics import all_metrics
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.selection import EVERYTHING, Selection
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Cell


class NothingMatches(UserError):
    """A folder has none of the results that were asked for."""


def is_chosen(cell: Cell, selection: Selection) -> bool:
    sampling = cell.sampling
    if selection.w is not None and sampling.w not in selection.w:
        return False
    is_unguided = sampling.w == 0 and sampling.is_papers_rule  # That cell belongs to every method.
    return selection.guidance is None or is_unguided or sampling.guidance.name in selection.guidance


def refuse_unmatched(name: str, cells: Collection[Cell], selection: Selection) -> None:
    scored_w = map(spell, sorted({cell.sampling.w for cell in cells}))
    _refuse_missing(name, "w", map(spell, selection.w or []), list(scored_w))
    rules = sorted({cell.sampling.guidance.name for cell in cells})
    _refuse_missing(name, "guidance", selection.guidance or [], rules)
    if selection != EVERYTHING and not any(is_chosen(cell, selection) for cell in cells):
        raise NothingMatches(f"{name} has no results for that guidance at those values of w. Leave w= out to see all")


def chosen_panels(name: str, panels: list[Panel], selection: Selection) -> list[Panel]:
    if selection == EVERYTHING:
        return panels
    metrics = None if selection.metrics is None else _metric_keys(name, panels, selection.metrics)
    found = []
    for panel in panels:
        places = {place: cells for place, cells in panel.places.items() if is_chosen(cells.first, selection)}
        narrowed = replace(panel, places=places, metrics=metrics)
        if places and (metrics is None or any(map(narrowed.estimates, metrics))):
            found.append(narrowed)
    return found


def _metric_keys(name: str, panels: list[Panel], wanted: list[str]) -> list[str]:
    metrics = all_metrics(cell for panel in panels for cell in panel.cells.values())
    measured = [metric for metric in metrics if any(panel.estimates(metric.key) for panel in panels)]
    keys = []
    for each in wanted:
        matching = [metric.key for metric in measured if each in (metric.key, *metric.names)]
        if not matching:
            _refuse_missing(name, "metrics", [each], list({(*own.names, own.key)[0]: None for own in measured}))
        keys += matching
    return list(dict.fromkeys(keys))


def _refuse_missing(name: str, key: str, wanted: Iterable[str], there: list[str]) -> None:
    if missing := [each for each in wanted if each not in there]:
        has = f"It has {key}={','.join(there)}" if there else "It has no scores yet"
        raise NothingMatches(f"{name} has no results for {key}={','.join(missing)}. {has}")
