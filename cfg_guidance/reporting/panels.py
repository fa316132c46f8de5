"""Sorts cells into panels. A panel is all the cells of one protocol, so no table ever mixes two."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.runtime.records import Cell, CheckpointRecord
from cfg_guidance.settings import Layout, spell

Place = tuple[float, float]
"""(w, the column's value)"""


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

    def superseded(self, current: Mapping[float, CheckpointRecord]) -> dict[float, CheckpointRecord]:
        """Of each run's newest checkpoint, those that are not the one behind these cells."""
        return {
            cell.recipe.p_uncond: current[cell.recipe.p_uncond]
            for cell in self.cells.values()
            if cell.superseded_by(current.get(cell.recipe.p_uncond))
        }

    def column_of(self, cell: Cell) -> float:
        return cell.recipe.p_uncond if self.layout.columns == "p_uncond" else cell.sampling.T

    def estimates(self, metric: str) -> dict[Place, Estimate]:
        seeds: dict[Place, dict[Path, Cell]] = defaultdict(dict)
        for path, cell in self.cells.items():
            seeds[cell.sampling.w, self.column_of(cell)][path] = cell
        return {place: estimate for place, cells in seeds.items() if (estimate := Estimate.of(cells, metric))}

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
