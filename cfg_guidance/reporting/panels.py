"""Sorts cells into panels. A panel is all the cells of one protocol, whatever their run and method.

No table mixes two panels.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.variants import Repeats, folder_of, is_training_key, variants_of
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.store.cells import PLAIN, Cell, TableLayout
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import CheckpointRecord

FEWEST_FOR_A_SWEEP = 3
"""Values of w. Fewer, at a step of a progress curve, are shown only with that curve."""


class Place(NamedTuple):
    variant: str
    method: str
    w: float
    column: float


@dataclass(frozen=True, eq=False)
class Series:
    """One curve over w: the cells of one recipe, sampler and method, over all their seeds."""

    method: str
    column: float
    cells: dict[float, Repeats]
    """By rising w. The unguided cell belongs to every method."""
    variant: str = ""
    """The training keys that tell its runs from the panel's others, as in train.learning_rate=0.001."""
    label: str = ""
    """A short name for a legend, with only what tells it from the panel's other series."""
    _footings: dict[tuple[str, ...], str] = field(default_factory=dict, init=False, repr=False)

    @property
    def first(self) -> Cell:
        return self.cells[max(self.cells)].first

    @property
    def folder(self) -> Path:
        return folder_of(next(iter(self.cells[max(self.cells)])))

    @cached_property
    def footing(self) -> dict[str, Any]:
        """The protocol, without what a series varies or averages over."""
        return {key: value for key, value in self.first.footing().items() if key not in ("train.seed", "model_code")}

    def footing_without(self, *sections: str) -> str:
        """Text that is equal for two series if they differ in nothing else."""
        if sections not in self._footings:
            kept = ((key, spell(value)) for key, value in self.footing.items() if not is_under(key, sections))
            self._footings[sections] = repr(sorted(kept))
        return self._footings[sections]

    @cached_property
    def training_seeds(self) -> list[int]:
        return sorted({cell.training_seed for cells in self.cells.values() for cell in cells.values()})

    @property
    def setting(self) -> tuple[str, str]:
        """The model and the sampler, in words."""
        cell, sampling = self.first, self.first.sampling
        model = f"{cell.weights_label} of a warm start" if cell.recipe.init else cell.weights_label
        return model, f"{sampling.sampler_label}, T={sampling.T}"

    @cached_property
    def best_w(self) -> float:
        """Of the method's own cells."""
        own = [w for w, cells in self.cells.items() if w or cells.first.sampling.method == self.method]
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
        """By sampling seed, the picture of each w's first samples. All are of the one training that has the most."""
        trainings: dict[int, list[tuple[Path, Cell]]] = defaultdict(list)
        for cells in self.cells.values():
            for path, cell in cells.items():
                trainings[cell.training_seed].append((path, cell))
        strips = defaultdict(list)
        for path, cell in max(trainings.values(), key=len):
            if (preview := path.with_suffix(".png")).exists():
                strips[cell.sampling.seed].append((cell, preview))
        return dict(sorted(strips.items()))

    def curve(self, metric: str) -> dict[float, Estimate]:
        return {w: estimate for w in self.cells if (estimate := self.at(w, metric))}

    def at(self, w: float, metric: str) -> Estimate | None:
        return self.cells[w].estimate(metric)


@dataclass(frozen=True, eq=False)
class Panel:
    layout: TableLayout
    places: dict[Place, Repeats]
    """In the order of the table's rows and columns."""
    split_by: dict[str, Any]
    """The settings in which this panel differs from the experiment's others."""
    current: Mapping[Run, CheckpointRecord] = field(default_factory=dict)
    """The newest checkpoint of each run."""
    metrics: list[str] | None = None
    """Those that `metrics=` chose, in its order, under the names that `estimates` takes."""

    @cached_property
    def cells(self) -> dict[Path, Cell]:
        return {path: cell for cells in self.places.values() for path, cell in cells.items()}

    @property
    def first(self) -> Cell:
        """A cell that stands for the protocol."""
        return next(iter(self.places.values())).first

    @cached_property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(place.variant for place in self.places))

    @cached_property
    def rows(self) -> dict[str, list[float]]:
        """For each method the values of w that were measured, the paper's rule first."""
        rows: dict[str, set[float]] = defaultdict(set)
        for place in self.places:
            rows[place.method].add(place.w)
        return {method: sorted(rows[method]) for method in sorted(rows, key=lambda method: (method != PLAIN, method))}

    @cached_property
    def columns(self) -> list[float]:
        return sorted({place.column for place in self.places})

    @cached_property
    def superseded(self) -> dict[Run, CheckpointRecord]:
        """Of each run's newest checkpoint, those that are not the one behind these cells."""
        weights = {Run.of_cell(path): cell.weights_digest for path, cell in self.cells.items()}
        newest = {run: self.current[run] for run in weights if run in self.current}
        return {run: record for run, record in newest.items() if record.weights_digest != weights[run]}

    def column_of(self, cell: Cell) -> float:
        return _column_of(cell, self.layout)

    def shows(self, *metrics: str) -> bool:
        """Whether `metrics=` leaves all of these in."""
        return self.metrics is None or set(metrics) <= set(self.metrics)

    def estimates(self, metric: str) -> dict[Place, Estimate]:
        return {place: estimate for place, cells in self.places.items() if (estimate := cells.estimate(metric))}

    def series(self) -> list[Series]:
        """In the order of the table's rows and columns."""
        return list(self._series)

    @cached_property
    def _series(self) -> list[Series]:
        curves: dict[tuple[str, str, float], dict[float, Repeats]] = defaultdict(dict)
        for (variant, method, w, column), cells in self.places.items():
            curves[variant, method, column][w] = cells
        variants, methods = ({name: i for i, name in enumerate(each)} for each in (self.variants, self.rows))
        found = []
        for variant, method, column in sorted(curves, key=lambda key: (variants[key[0]], methods[key[1]], key[2])):
            own = curves[variant, method, column]
            unguided = self.places.get(Place(variant, PLAIN, 0, column))
            if unguided and own[max(own)].first.sampling.threshold is None:  # That acts at w = 0 too.
                own[0] = unguided
            parts = [variant] if len(variants) > 1 else []
            if len(self.columns) > 1:
                parts.append(f"{self.layout.columns} = {spell(column)}")
            if len(methods) > 1:
                parts.append(method)
            found.append(Series(method, column, dict(sorted(own.items())), variant, ", ".join(parts) or method))
        return found

    def metric_label(self, metric: str) -> str:
        """A score from any network but the standard one carries that network's name."""
        extractor = self.first.extractor
        return metric if extractor.standard else f"{metric} [{extractor.name}]"


def split_into_panels(
    cells: dict[Path, Cell],
    layout: TableLayout,
    current: Mapping[Run, CheckpointRecord] = {},
    on_curves: Collection[Path] = (),
) -> list[Panel]:
    """The main one first. `on_curves` are the cells that a progress curve shows."""
    cells = dict(sorted(cells.items(), key=lambda item: item[1].finished))
    runs = {path: Run.of_cell(path) for path in cells}
    # Results that were copied without their checkpoints have only the cells to say which weights came last.
    newest = {runs[path]: cells[path].weights_digest for path in sorted(cells, key=lambda path: cells[path].step)}
    newest |= {run: record.weights_digest for run, record in current.items()}

    trainings: dict[tuple[Run, int], list[str]] = defaultdict(list)
    groups: dict[tuple[str, tuple[int, int] | None], dict[Path, Cell]] = defaultdict(dict)
    protocols = {}
    for path, cell in cells.items():
        # A run that was trained twice to one step, on a GPU, has two sets of weights under one protocol.
        seen = trainings[runs[path], cell.step]
        if cell.weights_digest not in seen:
            seen.append(cell.weights_digest)
        training = seen.index(cell.weights_digest) + 1 if cell.trained else 1
        protocol = scoring_protocol(cell, _layout_for(cell, layout))
        is_newest = not cell.trained or newest[runs[path]] == cell.weights_digest
        group = repr(sorted((key, spell(value)) for key, value in protocol.items()))
        key = group, None if is_newest else (cell.step, training)
        groups[key][path] = cell
        protocols[key] = protocol | {"training": training}

    def order(key: tuple[str, tuple[int, int] | None]) -> tuple[Any, ...]:
        cell, earlier = next(iter(groups[key].values())), key[1]
        samples = cell.sampling.num_samples * len(groups[key])
        is_a_quick_try = bool(cell.scores.no_margin_because)
        return bool(earlier), not cell.trained, -cell.step if earlier else 0, is_a_quick_try, -samples

    ordered = sorted(groups, key=order)
    kept = [key for key in ordered if _is_a_sweep(groups[key], on_curves)] or ordered[:1]
    for key in kept:
        steps = {cell.step for cell in groups[key].values() if cell.trained}
        if len(steps) == 1:
            protocols[key]["train.steps"] = steps.pop()
    # A parameter that some lack goes with the choice of its component, which the title has already.
    values: dict[str, set[str]] = defaultdict(set)
    for name, value in (item for key in kept for item in protocols[key].items()):
        values[name].add(spell(value))
    panels = []
    for key in kept:
        own_layout = _layout_for(list(groups[key].values())[-1], layout)
        split_by = {name: value for name, value in protocols[key].items() if len(values[name]) > 1}
        panels.append(Panel(own_layout, _places(groups[key], own_layout), split_by, current))
    return panels


def scoring_protocol(cell: Cell, layout: TableLayout) -> dict[str, Any]:
    """All that the cells of one panel share."""
    footing = cell.footing()
    del footing[layout.columns]
    if not cell.trained:
        return footing
    return {key: value for key, value in footing.items() if not is_training_key(key) and key != "model_code"}


def _is_a_sweep(cells: dict[Path, Cell], on_curves: Collection[Path]) -> bool:
    is_wide = len({cell.sampling.w for cell in cells.values()}) >= FEWEST_FOR_A_SWEEP
    return is_wide or any(path not in on_curves for path in cells)


def _places(cells: dict[Path, Cell], layout: TableLayout) -> dict[Place, Repeats]:
    variants, found = variants_of(cells, but=[layout.columns]), defaultdict[Place, dict[Path, Cell]](dict)
    for path, variant in variants.items():
        cell = cells[path]
        found[Place(variant, cell.sampling.method, cell.sampling.w, _column_of(cell, layout))][path] = cell
    order = {variant: i for i, variant in enumerate(dict.fromkeys(variants.values()))}
    places = sorted(found, key=lambda place: (order[place.variant], place.method != PLAIN, *place[1:]))
    return {place: Repeats(found[place]) for place in places}


def _column_of(cell: Cell, layout: TableLayout) -> float:
    return cast(float, cell.recipe.p_uncond) if layout.columns == "p_uncond" else cell.sampling.T


def _layout_for(cell: Cell, layout: TableLayout) -> TableLayout:
    """A lone model has no p_uncond, and another one beside it may have had another T."""
    if cell.trained:
        return layout
    return TableLayout(columns="T", values=[], w=layout.w if layout.columns == "T" else cell.layout.w)
