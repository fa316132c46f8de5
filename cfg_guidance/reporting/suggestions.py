"""The commands that would settle a claim: they add cells under the very protocol of those there are."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.panels import Series
from cfg_guidance.reporting.paper import settings_in
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.store.cells import Apg, Cell
from cfg_guidance.store.folders import Run, place_of
from cfg_guidance.store.records import CheckpointRecord

PATH = "…"
"""Stands for a path, which no result records."""
OFF = {"interval": None, **flatten(Apg().model_dump(), "apg."), "rescale": 0, "threshold": None}
LISTS = ("w", "T", "p_uncond", "seed", "train.seed")
FEWEST_TRAININGS = 3
"""With two, Student's t makes an interval six times as wide as a known spread would."""


@dataclass(frozen=True)
class Suggestions:
    folder: Path
    experiment: str
    """These two are for a command that has no cells to follow."""
    current: Mapping[Run, CheckpointRecord] = field(default_factory=dict)
    """The newest checkpoint of each run."""
    remembered: Collection[str] = ()
    """The keys that the runs would bring to a command."""
    is_lone: bool = False
    """Whether the folder's cells are all of lone models."""

    def usual(self, key: str) -> Any:
        return (settings_in("config") | settings_in(f"experiment/{self.experiment}"))[key]

    def furthest_step(self, like: Series) -> int:
        """Of the runs that differ from those of a series only in p_uncond or their seed."""
        choice, steps = self._choice_of_runs(like), [like.first.step]
        for run, record in self.current.items():
            own = record.as_keys()
            if run.folder.parent == like.folder and all(own.get(key) == like.footing[key] for key in choice):
                steps.append(record.step)
        return max(steps)

    def sweep(self, like: Series | None, **changes: Any) -> str:
        return self._line("sweep", like, self._sweep_keys(like, changes))

    def train(self, like: Series | None, **changes: Any) -> str:
        """A new run takes its other keys from those beside it."""
        return self._line("train", like, changes if "network" in changes else self._choice_of_runs(like) | changes)

    def sharper(self, series: list[Series], gaps: list[Estimate], is_about_training: bool) -> str:
        """For gaps that are within their intervals. More seeds narrow the noise of their kind, and of no other."""
        commands, more = [], {}
        trainings = sorted({seed for each in series for seed in each.training_seeds})
        is_trained_once = len(trainings) < FEWEST_TRAININGS and is_about_training
        if is_trained_once or any(gap.training_margin() > abs(gap.mean) / 2 for gap in gaps):
            seeds = more_seeds(trainings, max(FEWEST_TRAININGS, 2 * len(trainings)))
            p_uncond = sorted({each.first.trained.p_uncond for each in series if each.first.trained})
            commands.append(self.train(series[0], p_uncond=p_uncond, **{"train.seed": seeds}))
        samplings = {cell.sampling.seed for each in series for own in each.cells.values() for cell in own.values()}
        if any(gap.sampling_margin is not None and gap.sampling_margin > abs(gap.mean) / 2 for gap in gaps):
            more["seed"] = more_seeds(samplings, 4 * len(samplings))
        elif len(samplings) > 1:
            more["seed"] = sorted(samplings)

        # Curves that differ only in p_uncond take one command.
        sweeps: dict[str, tuple[Series, dict[str, Any]]] = {}
        for each in series:
            own = {"w": list(each.cells), "guidance": each.first.sampling.guidance.name} | more
            keys = self._sweep_keys(each, own)
            _, joined = sweeps.setdefault(self._line("sweep", each, keys | {"p_uncond": 0}), (each, keys))
            if joined is not keys and "p_uncond" in keys:
                joined["p_uncond"] = [*joined["p_uncond"], *keys["p_uncond"]]
        return " && ".join([*commands, *(self._line("sweep", like, keys) for like, keys in sweeps.values())])

    def _sweep_keys(self, like: Series | None, changes: dict[str, Any]) -> dict[str, Any]:
        keys = {"guidance": "cfg"} | {key: value for key, value in OFF.items() if key in self.remembered}
        if self.is_lone and settings_in(f"experiment/{self.experiment}").get("checkpoint", "???") == "???":
            keys |= {"checkpoint": PATH, "reference": PATH}
        if not like:
            return keys | changes
        cell, sampling = like.first, like.first.sampling
        keys |= self._choice_of_runs(like) | _model_and_scoring(cell, self.is_lone) | {"sampler": sampling.sampler.name}
        keys |= {"guide": PATH} if sampling.guide and sampling.guide.gives_null else {}
        keys |= {"guided_channels": sampling.guided_channels} if sampling.guided_channels else {}
        if "sampler" not in changes:
            parameters = flatten(sampling.sampler.parameters, "sampler.")
            keys |= {key: value for key, value in parameters.items() if key != "sampler.v"}
        # Nothing is settled without intervals.
        num_samples = cell.scores.samples_for_margin or sampling.num_samples
        keys |= {"T": sampling.T, "num_samples": num_samples, "seed": sampling.seed}
        if sampling.v is not None and ("v" in self.remembered or sampling.v != self.usual("v")):
            keys["v"] = sampling.v
        if cell.uneven_data is not False or sampling.class_shares == "data" or "class_shares" in self.remembered:
            keys["class_shares"] = sampling.class_shares
        return keys | changes

    def _choice_of_runs(self, like: Series | None) -> dict[str, Any]:
        """In an ablation, the keys that pick the runs behind a series, with all their training seeds."""
        if not like or not like.first.trained:
            return {}
        varied = {key for run in self.current if run.folder.parent == like.folder for key in run.varied}
        keys = {key: value for key, value in like.footing.items() if key in varied}
        return keys | ({"init": PATH} if keys.get("init") else {})

    def _line(self, verb: str, like: Series | None, keys: dict[str, Any]) -> str:
        place = place_of(like.folder, like.first.experiment) if like else place_of(self.folder, self.experiment)
        typed = {
            key: spell(value).strip("[]") if key in LISTS else spell(value) for key, value in (place | keys).items()
        }
        words = ["cfg", verb, *(f"{key}={value}" for key, value in typed.items())]
        return f"{shlex.join(words)} --config-dir {PATH}" if like and _has_own_code(like.first) else shlex.join(words)


def more_seeds(seeds: Collection[int], wanted: int) -> list[int]:
    """These, and the lowest others until there are as many as are wanted."""
    others = (seed for seed in count() if seed not in seeds)
    return sorted([*seeds, *islice(others, max(0, wanted - len(seeds)))])


def _has_own_code(cell: Cell) -> bool:
    parts = [cell.sampling.sampler, *([cell.trained.optimizer] if cell.trained else [])]
    return bool(cell.sampling.model_code) or not all(part.code.startswith("version") for part in parts)


def _model_and_scoring(cell: Cell, is_named: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {"extractor": cell.extractor.choice}
    if not cell.extractor.standard and "weights" in settings_in(f"extractor/{cell.extractor.choice}"):
        keys["extractor.weights"] = PATH
    if not (recipe := cell.trained):
        return (
            keys
            | {"precision": cell.sampling.precision}
            | ({} if is_named else {"checkpoint": PATH, "reference": PATH})
        )
    keys |= {} if cell.sampling.precision == recipe.train.precision else {"precision": cell.sampling.precision}
    return (
        {"p_uncond": [recipe.p_uncond]}
        | keys
        | ({} if cell.reference.digest == recipe.data.digest else {"reference": PATH})
    )
