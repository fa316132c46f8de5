"""The runs of one folder, told apart by p_uncond and by the training keys that were given a list."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.components.component import GROUPS
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.settings.experiment import DEFAULT_EXPERIMENT, Experiment
from cfg_guidance.settings.layers import Merged, Tier, group_of, has_parameter
from cfg_guidance.settings.schema import PATH_KEYS
from cfg_guidance.store.folders import Run, content_key
from cfg_guidance.store.records import CheckpointRecord, RunRecord

LONGEST_NAME = 255


@dataclass(frozen=True)
class StoredRun:
    """What one run has on disk, read once."""

    run: Run

    @cached_property
    def record(self) -> RunRecord:
        return self.run.recall()

    @cached_property
    def checkpoint(self) -> CheckpointRecord | None:
        return self.run.newest_record()

    @cached_property
    def is_trained(self) -> bool:
        return bool(self.run.checkpoints())

    @property
    def experiment(self) -> str | None:
        """None if there is no such run yet."""
        if self.record.experiment:
            return self.record.experiment
        return self.checkpoint.experiment if self.checkpoint else DEFAULT_EXPERIMENT if self.is_trained else None


class Ablation:
    """A run is found by the values that it was trained with, so one from before an ablation takes part in it."""

    def __init__(self, folder: Path, stored: list[StoredRun], experiment: Experiment, catalogue: Catalogue):
        self.folder, self.experiment, self.catalogue = folder, experiment, catalogue
        self.stored = {each.run: each for each in stored}
        self.varied = {key for run in self.stored for key in run.varied}
        self._values: dict[tuple[Run, frozenset[str]], Keys] = {}

    @cached_property
    def alike(self) -> list[Run]:
        """Those of this experiment, with the best one to take settings from first."""
        runs = [run for run, stored in self.stored.items() if stored.experiment == self.experiment.name]
        # A run with p_uncond=0 is often only there to hold someone else's weights.
        return sorted(runs, key=lambda run: (not run.p_uncond, not self.stored[run].is_trained))

    def matching(self, keys: Keys, varied: set[str]) -> list[Run]:
        """The runs that have the values which these keys give to the varied ones."""
        wanted = {key: spell(keys[key]) for key in varied if key in keys and keys[key] != "auto"}
        if not wanted:
            return list(self.stored)
        values = {run: self.values_of(run, varied) for run in self.stored}
        return [
            run for run, own in values.items() if all(key in own and spell(own[key]) == wanted[key] for key in wanted)
        ]

    def to_train(self, p_uncond: float, keys: Keys, varied: set[str]) -> dict[Run, Run | None]:
        """The runs that match. If none does, new ones, each with the run that it takes its other settings from."""
        matching = self.matching(keys, varied)
        if found := [run for run in matching if run.p_uncond == p_uncond]:
            return dict.fromkeys(found)
        nearest = [run for run in self.alike if run in matching]
        if varied and not nearest:
            nearest = [run for run in self.alike if run.p_uncond == p_uncond]
        if not (nearest := nearest or self.alike):
            return {self._named(p_uncond, self.values_of(None, varied, keys)): None}
        combinations = [self.values_of(run, varied, keys) for run in nearest]
        # A parameter goes only to the components that have it.
        fitting = [values for values in combinations if varied & keys.keys() <= values.keys()] or combinations
        named = {self._named(p_uncond, values): values for values in fitting}
        return {run: self._most_like(values, p_uncond, varied) for run, values in named.items()}

    def _most_like(self, values: Keys, p_uncond: float, varied: set[str]) -> Run:
        """Components count first, because only a run that has one knows the parameters that were typed for it."""

        def likeness(run: Run) -> tuple[int, int, int, bool]:
            own = self.values_of(run, varied)
            same = [key for key in values if key in own and spell(own[key]) == spell(values[key])]
            components, data = (sum(is_under(key, kind) for key in same) for kind in (GROUPS, ["data"]))
            return components, data, len(same), run.p_uncond == p_uncond

        return max(self.alike, key=likeness)

    def values_of(self, run: Run | None, varied: set[str], changes: Keys | None = None) -> Keys:
        """A parameter is left out if the run's component has no such one."""
        if not varied:
            return {}
        if run and not changes:
            place = run, frozenset(varied)
            if place not in self._values:
                self._values[place] = self._merged_values(self.stored[run], varied, {})
            return self._values[place]
        return self._merged_values(self.stored[run] if run else None, varied, changes or {})

    def _merged_values(self, stored: StoredRun | None, varied: set[str], changes: Keys) -> Keys:
        record = stored.record if stored else RunRecord()
        merged = Merged([*self.experiment.layers(record, record.commands), (Tier.COMMAND, changes)], self.catalogue)
        trained = stored.checkpoint.as_keys() if stored and stored.checkpoint else {}
        values = {}
        for key in varied:
            group = group_of(key)
            own = merged.parameters(group) if group else merged.values
            if group and not has_parameter(self.catalogue, group, merged.values[group], key):
                continue
            if key in trained and key != "init" and key not in changes and group not in changes:
                values[key] = trained[key]
            elif key in own:
                values[key] = merged.value(key) if key not in GROUPS and "${" in str(own[key]) else own[key]
        return values

    def _named(self, p_uncond: float, values: Keys) -> Run:
        run = Run.at(self.folder, p_uncond, {key: _in_a_name(key, value) for key, value in values.items()})
        if len(run.folder.name) > LONGEST_NAME:
            raise UserError(f"{', '.join(sorted(values))} are too many keys to name a run's folder by. Vary fewer")
        return run


def _in_a_name(key: str, value: Any) -> str:
    """A path would say where the user keeps their files."""
    if key in PATH_KEYS and value is not None:
        return f"{Path(value).name[-40:]}_{content_key(value)[:4]}"
    return spell(value)
