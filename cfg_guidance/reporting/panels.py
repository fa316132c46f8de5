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


@dataclass(eq=False)
class Group:
    """The cells of a panel, before it is known whether they get one."""

    protocol: dict[str, Any]
    is_earlier: bool
    """Whether its weights are not their runs' newest."""
    cells: dict[Path, Cell] = field(default_factory=dict)

    @property
    def last(self) -> Cell:
        return next(reversed(self.cells.values()))

    @property
    def rank(self) -> tuple[bool, bool, int, bool, int]:
        """The newest weights first, then scores with intervals, and then the most samples."""
        cell = self.last
        step, samples = cell.step if self.is_earlier else 0, cell.sampling.num_samples * len(self.cells)
        return self.is_earlier, not cell.trained, -step, bool(cell.scores.no_margin_because), -samples

    def is_a_sweep(self, on_curves: Collection[Path]) -> bool:
        is_wide = len({cell.sampling.w for cell in self.cells.values()}) >= FEWEST_FOR_A_SWEEP
        return is_wide or any(path not in on_curves for path in self.cells)


def split_into_panels(
    cells: dict[Path, Cell],
    layout: TableLayout,
    current: Mapping[Run, CheckpointRecord] = {},
    on_curves: Collection[Path] = (),
) -> list[Panel]:
    """The main one first. `on_curves` are the cells that a progress curve shows."""
    groups = sorted(_groups(cells, layout, current), key=lambda group: group.rank)
    kept = [group for group in groups if group.is_a_sweep(on_curves)]
    # A few cells of the newest weights still come first, unless those weights have a sweep of as large an N.
    if groups and groups[0] not in kept:
        size = groups[0].last.sampling.num_samples
        if not kept or kept[0].is_earlier or kept[0].last.sampling.num_samples < size:
            kept.insert(0, groups[0])

    # A parameter that some lack goes with the choice of its component, which the title has already.
    values: dict[str, set[str]] = defaultdict(set)
    for key, value in (item for group in kept for item in group.protocol.items()):
        values[key].add(spell(value))
    panels = []
    for group in kept:
        own_layout = _layout_for(group.last, layout)
        split_by = {key: value for key, value in group.protocol.items() if len(values[key]) > 1}
        panels.append(Panel(own_layout, _places(group.cells, own_layout), split_by, current))
    return panels


def _groups(cells: dict[Path, Cell], layout: TableLayout, current: Mapping[Run, CheckpointRecord]) -> list[Group]:
    """The newest weights of all runs go together, whatever their steps. Earlier ones go by their step."""
    cells = dict(sorted(cells.items(), key=lambda item: item[1].finished))
    runs = {path: Run.of_cell(path) for path in cells}
    # Results that were copied without their checkpoints have only the cells to say which weights came last.
    newest = {runs[path]: cells[path].weights_digest for path in sorted(cells, key=lambda path: cells[path].step)}
    newest |= {run: record.weights_digest for run, record in current.items()}

    trainings: dict[tuple[Run, int], list[str]] = defaultdict(list)
    groups: dict[object, Group] = {}
    for path, cell in cells.items():
        # A run that was trained twice to one step, on a GPU, has two sets of weights under one protocol.
        seen = trainings[runs[path], cell.step]
        if cell.weights_digest not in seen:
            seen.append(cell.weights_digest)
        training = seen.index(cell.weights_digest) + 1 if cell.trained else 1
        is_earlier = bool(cell.trained) and newest[runs[path]] != cell.weights_digest
        protocol = scoring_protocol(cell)
        protocol.pop(_layout_for(cell, layout).columns, None)
        spelled = frozenset((key, spell(value)) for key, value in protocol.items())
        key = spelled, (cell.step, training) if is_earlier else None
        groups.setdefault(key, Group(protocol | {"training": training}, is_earlier)).cells[path] = cell
    for group in groups.values():
        if group.last.trained and len({cell.step for cell in group.cells.values()}) == 1:
            group.protocol["train.steps"] = group.last.step
    return list(groups.values())


def scoring_protocol(cell: Cell) -> dict[str, Any]:
    """How a cell was sampled and scored, without what the runs of one table may differ in."""
    if not cell.trained:
        return cell.footing()
    return {key: value for key, value in cell.footing().items() if not is_training_key(key) and key != "model_code"}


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
