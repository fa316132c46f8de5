"""Sorts cells into panels. A panel is all the cells of one protocol, so no table ever mixes two."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cfg_guidance.runtime.records import Cell
from cfg_guidance.settings import Layout, spell


class Estimate(NamedTuple):
    mean: float
    spread: float | None = None
    """The standard deviation over sampling seeds, if there are several."""


@dataclass(frozen=True)
class Panel:
    layout: Layout
    cells: dict[Path, Cell]
    split_by: dict[str, Any]
    """The settings in which this panel differs from the experiment's others."""

    @property
    def first(self) -> Cell:
        """A cell that stands for the protocol."""
        return next(iter(self.cells.values()))

    @property
    def rows(self) -> list[float]:
        return sorted({*self.layout.w, *(cell.sampling.w for cell in self.cells.values())})

    @property
    def columns(self) -> list[float]:
        return sorted({*self.layout.values, *map(self.column_of, self.cells.values())})

    def column_of(self, cell: Cell) -> float:
        return cell.recipe.p_uncond if self.layout.columns == "p_uncond" else cell.sampling.T

    def estimates(self, metric: str) -> dict[tuple[float, float], Estimate]:
        """By (w, column)."""
        seeds = defaultdict(list)
        for cell in self.cells.values():
            seeds[cell.sampling.w, self.column_of(cell)].append(getattr(cell, metric))
        return {
            place: Estimate(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)
            for place, values in seeds.items()
        }

    def metric_label(self, metric: str) -> str:
        """A score from any network but the standard one carries that network's name."""
        extractor = self.first.extractor
        return metric if extractor.standard else f"{metric} [{extractor.name}]"


def split_into_panels(cells: dict[Path, Cell], layout: Layout) -> list[Panel]:
    """The longest trained first, then the fullest."""
    # A run that was trained twice to one step, on a GPU, has two sets of weights under one protocol.
    trainings: dict[tuple[str, int], list[str]] = defaultdict(list)
    groups: dict[str, tuple[dict[str, Any], dict[Path, Cell]]] = {}
    for path, cell in sorted(cells.items(), key=lambda item: item[1].finished):
        seen = trainings[cell.recipe.model_dump_json(exclude={"data": {"source"}}), cell.step]
        if cell.weights_digest not in seen:
            seen.append(cell.weights_digest)
        protocol = {key: value for key, value in cell.protocol().items() if key not in ("w", "seed", layout.columns)}
        protocol["training"] = seen.index(cell.weights_digest) + 1
        groups.setdefault(repr(protocol), (protocol, {}))[1][path] = cell

    protocols = [protocol for protocol, _ in groups.values()]
    differing = [key for key in protocols[0] if len({spell(protocol[key]) for protocol in protocols}) > 1]
    panels = [
        Panel(layout, members, {key: protocol[key] for key in differing}) for protocol, members in groups.values()
    ]
    return sorted(panels, key=lambda panel: (-panel.first.step, -len(panel.cells)))
