"""Sorts cells into panels. A panel is all the cells of one protocol, whatever their method. No table mixes two."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import PLAIN, Cell, TableLayout
from cfg_guidance.store.records import CheckpointRecord

Place = tuple[str, float, float]
"""(the method, w, the column's value)"""


@dataclass(frozen=True)
class Series:
    """One curve over w: the cells of one model, sampler and method."""

    method: str
    column: float
    cells: dict[float, dict[Path, Cell]]
    """By rising w. The unguided cell belongs to every method."""
    variant: str = ""
    """The training keys that tell its runs from the panel's others, as in train.learning_rate=0.001."""
    label: str = ""
    """A short name for a legend, with only what tells it from the panel's other series."""

    @property
    def first(self) -> Cell:
        return next(iter(self.cells[max(self.cells)].values()))

    @property
    def setting(self) -> tuple[str, str]:
        """The model and the sampler, in words."""
        recipe, sampling = self.first.recipe, self.first.sampling
        model = self.first.weights_label + " of a warm start" * bool(recipe.init)
        return model, f"{sampling.sampler_label}, T={sampling.T}"

    @property
    def best_w(self) -> float:
        """Of the method's own cells."""
        own = [w for w, cells in self.cells.items() if next(iter(cells.values())).sampling.method == self.method]
        return min(own, key=lambda w: self.fid[w].mean)

    @property
    def shows_its_best(self) -> bool:
        """Whether it has enough values of w, on both sides of its least FID, for that to be called the best."""
        least = min(self.fid, key=lambda w: self.fid[w].mean)
        return len(self.cells) > 2 and (least == 0 or min(self.cells) < least < max(self.cells))

    @property
    def best_fid(self) -> Estimate:
        """With guidance on: every method has the same unguided cell."""
        return min((fid for w, fid in self.fid.items() if w), key=lambda fid: fid.mean)

    @cached_property
    def fid(self) -> dict[float, Estimate]:
        return self.curve("fid")

    def previews(self) -> dict[int, list[tuple[Cell, Path]]]:
        """By seed, the picture of each w's first samples."""
        strips = defaultdict(list)
        for path, cell in (item for cells in self.cells.values() for item in cells.items()):
            if (preview := path.with_suffix(".png")).exists():
                strips[cell.sampling.seed].append((cell, preview))
        return dict(sorted(strips.items()))

    def curve(self, metric: str) -> dict[float, Estimate]:
        return {w: estimate for w in self.cells if (estimate := self.at(w, metric))}

    def at(self, w: float, metric: str) -> Estimate | None:
        return Estimate.of(self.cells[w], metric)


@dataclass(frozen=True)
class Panel:
    layout: TableLayout
    cells: dict[Path, Cell]
    split_by: dict[str, Any]
    """The settings in which this panel differs from the experiment's others."""
    current: Mapping[float, CheckpointRecord] = field(default_factory=dict)

    @property
    def first(self) -> Cell:
        """A cell that stands for the protocol."""
        return next(iter(self.cells.values()))

    @property
    def rows(self) -> dict[str, list[float]]:
        """For each method its values of w, the paper's rule first. If guided at all, it has the layout's too."""
        rows: dict[str, set[float]] = defaultdict(set)
        for cell in self.cells.values():
            rows[cell.sampling.method].add(cell.sampling.w)
        if PLAIN in rows and (len(rows) == 1 or any(rows[PLAIN])):
            rows[PLAIN].update(self.layout.w)
        return {method: sorted(rows[method]) for method in sorted(rows, key=lambda method: (method != PLAIN, method))}

    @property
    def columns(self) -> list[float]:
        return sorted({*self.layout.values, *map(self.column_of, self.cells.values())})

    @property
    def superseded(self) -> dict[float, CheckpointRecord]:
        """Of each run's newest checkpoint, those that are not the one behind these cells."""
        newer = filter(None, (cell.superseded_by(self.current) for cell in self.cells.values()))
        return {newest.recipe.p_uncond: newest for newest in newer}

    def column_of(self, cell: Cell) -> float:
        return cell.trained.p_uncond if cell.trained and self.layout.columns == "p_uncond" else cell.sampling.T

    def estimates(self, metric: str) -> dict[Place, Estimate]:
        return {place: estimate for place, cells in self._seeds.items() if (estimate := Estimate.of(cells, metric))}

    def series(self) -> list[Series]:
        """In the order of the table's rows and columns."""
        found = []
        for method, column in product(self.rows, self.columns):
            own = {w: cells for (m, w, c), cells in self._seeds.items() if (m, c) == (method, column)}
            if not own:
                continue
            unguided = self._seeds.get((PLAIN, 0, column))
            if unguided and Series(method, column, own).first.sampling.threshold is None:  # That acts at w = 0 too.
                own[0] = unguided
            found.append(Series(method, column, dict(sorted(own.items()))))
        return [replace(each, label=self._label(each, found)) for each in found]

    def _label(self, own: Series, series: list[Series]) -> str:
        parts = []
        if len({each.column for each in series}) > 1:
            parts.append(f"{self.layout.columns} = {spell(own.column)}")
        if len({each.method for each in series}) > 1:
            parts.append(own.method)
        return ", ".join(parts) or own.method

    @cached_property
    def _seeds(self) -> dict[Place, dict[Path, Cell]]:
        seeds: dict[Place, dict[Path, Cell]] = {}
        for path, cell in self.cells.items():
            seeds.setdefault((cell.sampling.method, cell.sampling.w, self.column_of(cell)), {})[path] = cell
        return seeds

    def metric_label(self, metric: str) -> str:
        """A score from any network but the standard one carries that network's name."""
        extractor = self.first.extractor
        return metric if extractor.standard else f"{metric} [{extractor.name}]"


def _spelled(keys: dict[str, Any]) -> str:
    return repr(sorted((key, spell(value)) for key, value in keys.items()))


def _layout_for(cell: Cell, layout: TableLayout) -> TableLayout:
    """A lone model has no p_uncond, and another one beside it may have had another T."""
    if cell.trained:
        return layout
    return TableLayout(columns="T", values=[], w=layout.w if layout.columns == "T" else cell.layout.w)


def split_into_panels(
    cells: dict[Path, Cell], layout: TableLayout, current: Mapping[float, CheckpointRecord] = {}
) -> list[Panel]:
    """The longest trained first, then the fullest."""
    # A run that was trained twice to one step, on a GPU, has two sets of weights under one protocol.
    trainings: dict[tuple[str, int], list[str]] = defaultdict(list)
    groups: dict[str, tuple[dict[str, Any], dict[Path, Cell]]] = {}
    for path, cell in sorted(cells.items(), key=lambda item: item[1].finished):
        seen = trainings[_spelled(cell.recipe.as_keys()), cell.step]
        if cell.weights_digest not in seen:
            seen.append(cell.weights_digest)
        protocol = {key: value for key, value in cell.footing().items() if key != _layout_for(cell, layout).columns}
        protocol["training"] = seen.index(cell.weights_digest) + 1
        groups.setdefault(_spelled(protocol), (protocol, {}))[1][path] = cell

    protocols = [protocol for protocol, _ in groups.values()]
    # A parameter that some lack goes with the choice of its component, which the title has already.
    differing = [
        key
        for key in dict.fromkeys(chain(*protocols))
        if len({spell(each[key]) for each in protocols if key in each}) > 1
    ]
    panels = [
        Panel(
            _layout_for(list(members.values())[-1], layout),
            members,
            {key: protocol[key] for key in differing if key in protocol},
            current,
        )
        for protocol, members in groups.values()
    ]
    return sorted(panels, key=lambda panel: (-panel.first.step, -len(panel.cells)))
