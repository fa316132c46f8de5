"""What tells the runs of an ablation apart, and which of their cells are repeats of one measurement."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.store.cells import Cell
from cfg_guidance.store.folders import Run

COMPONENTS = ("model", "objective", "optimizer", "sampler")
TRAINING = {"p_uncond", "recipe", "train", "model", "objective", "optimizer", "init", "schedule"}
"""The sections of the keys in which the runs of one table may differ."""
OF_A_RECIPE = ["objective", "optimizer", "train.learning_rate", "train.warmup", "train.decay"]
SHORT_DIGEST = 8


class Repeats(dict[Path, Cell]):
    """The cells of one place in a table, which differ only in their sampling seed or their training seed."""

    def __init__(self, cells: Mapping[Path, Cell]):
        """Copies are left out. Weights count once, and a training seed counts once, with its latest weights."""
        oldest_first = sorted(cells.items(), key=lambda item: item[1].finished)
        weights = {cell.training_seed: cell.weights_digest for _, cell in oldest_first}
        seeds = {weights[seed]: seed for seed in sorted(weights, reverse=True)}
        distinct = {
            (cell.training_seed, cell.sampling.seed): (path, cell)
            for path, cell in oldest_first
            if seeds.get(cell.weights_digest) == cell.training_seed
        }
        super().__init__(distinct[key] for key in sorted(distinct))
        self.copies = [path for path in cells if path not in self]
        self._estimates: dict[str, Estimate | None] = {}

    @property
    def first(self) -> Cell:
        return next(iter(self.values()))

    def estimate(self, metric: str) -> Estimate | None:
        if metric not in self._estimates:
            self._estimates[metric] = Estimate.of(self, metric)
        return self._estimates[metric]


def folder_of(cell_path: Path) -> Path:
    return Run.of_cell(cell_path).folder.parent


def is_training_key(key: str) -> bool:
    return key.partition(".")[0] in TRAINING


def varying(settings: Collection[Mapping[str, Any]]) -> list[str]:
    """The keys that differ. A component's parameter counts only if it differs among those that chose that component.

    Likewise, a key that a recipe may set counts only if it differs among those of one recipe.
    """
    values: dict[tuple[str, Any, Any], set[str]] = defaultdict(set)
    keys = list(dict.fromkeys(key for each in settings for key in each))
    for each in settings:
        for key in keys:
            group, dot, _ = key.partition(".")
            component = each.get(group) if dot and group in COMPONENTS else None
            recipe = each.get("recipe") if is_under(key, OF_A_RECIPE) else None
            values[key, component, recipe].add(spell(each.get(key)))
    differing = {key for (key, *_), found in values.items() if len(found) > 1}
    if "init" in differing:  # A warm start inherits its schedule.
        differing.discard("schedule")
    return [key for key in keys if key in differing]


def as_typed(settings: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Those of the keys that the settings have, as in train.learning_rate=0.001, model=dit."""
    return ", ".join(f"{key}={short_value(key, settings[key])}" for key in keys if key in settings)


def short_value(key: str, value: Any) -> str:
    is_digest = isinstance(value, str) and key.endswith(("digest", "code", "_code_"))
    return value[:SHORT_DIGEST] if is_digest and not value.startswith("version") else spell(value)


def variants_of(cells: Mapping[Path, Cell], but: Collection[str]) -> dict[Path, str]:
    """For each cell, the training keys that tell its run from the others, in the order of their values.

    train.seed is never among them, nor are the keys in `but`.
    """
    weights: dict[tuple[Run, str, int], list[Path]] = defaultdict(list)
    for path, cell in cells.items():
        weights[Run.of_cell(path), cell.weights_digest, cell.step].append(path)
    firsts = {paths[0]: cells[paths[0]] for paths in weights.values()}
    settings = {path: _training_keys(cell, but) for path, cell in firsts.items()}
    keys = varying(settings.values())
    alike: dict[str, dict[Path, Cell]] = defaultdict(dict)
    for path in sorted(firsts, key=lambda path: [_rank(settings[path].get(key)) for key in keys]):
        alike[as_typed(settings[path], keys)][path] = firsts[path]

    has_several_folders = len({run.folder.parent for run, _, _ in weights}) > 1
    names = {}
    for typed, members in alike.items():
        for path, source in _sources(members, always=has_several_folders and bool(typed)).items():
            names[path] = ": ".join(filter(None, [source, typed]))
    paths_of = {paths[0]: paths for paths in weights.values()}
    return {path: name for first, name in names.items() for path in paths_of[first]}


def _training_keys(cell: Cell, but: Collection[str]) -> dict[str, Any]:
    keys = cell.trained.as_keys() | {"train.steps": cell.step} if cell.trained else {}
    return {key: value for key, value in keys.items() if is_training_key(key) and key not in ("train.seed", *but)}


def _rank(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, "" if value is None else spell(value))


def _sources(alike: dict[Path, Cell], *, always: bool) -> dict[Path, str]:
    """The folder or run of each, where that is needed: two runs of one recipe and seed are not two seeds."""
    folders = {path: folder_of(path).name for path in alike}
    runs = {path: f"{folders[path]}/{Run.of_cell(path).folder.name}" for path in alike}
    together = dict.fromkeys(alike, " and ".join(sorted(set(folders.values()))) if always else "")
    for names in (together, folders):
        digests: dict[object, set[str]] = defaultdict(set)
        owners: dict[object, set[str]] = defaultdict(set)
        for path, cell in alike.items():
            training = names[path], cell.recipe.p_uncond, cell.training_seed, cell.step
            digests[training].add(cell.weights_digest)
            owners[training].add(runs[path])
        if not any(len(digests[each]) > 1 and len(owners[each]) > 1 for each in digests):
            return names
    return runs
