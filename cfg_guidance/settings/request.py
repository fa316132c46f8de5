"""One job of a command, with the experiment and the folder of runs that its keys lead to."""

import os
import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from cfg_guidance.components.catalogue import PACKAGED, Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.fields import WEIGHT_SUFFIXES, absolute, is_address, name_of
from cfg_guidance.runtime.spelling import shareable
from cfg_guidance.settings.arguments import arguments_of
from cfg_guidance.settings.experiment import DEFAULT_EXPERIMENT, LONE_EXPERIMENT, Experiment
from cfg_guidance.settings.layers import Merged, Tier
from cfg_guidance.settings.refusals import refuse_other_than_a_folder_name
from cfg_guidance.settings.remembered import recalled
from cfg_guidance.settings.schema import Models
from cfg_guidance.settings.verbs import SHOWN
from cfg_guidance.store.folders import CLASSIFIER, LONE, RUN_PREFIX, Run
from cfg_guidance.store.records import CheckpointRecord, ForeignFile, RunRecord

TRAINING_VERBS = ("train", "reproduce", "plan")


class Request:
    def __init__(self, verb: str, keys: Keys, catalogue: Catalogue, opened: dict[str, Any]):
        """`opened` is as an Opener's."""
        self.shown = {key: keys[key] for key in SHOWN if verb == "table" and key in keys}
        keys = {key: value for key, value in keys.items() if key not in self.shown}
        self.verb, self.keys, self.catalogue, self.opened = verb, keys, catalogue, opened
        self.has_experiment = bool({"experiment", "name"} & keys.keys())
        usual = LONE_EXPERIMENT if keys.get("checkpoint") else DEFAULT_EXPERIMENT
        self.experiment = Experiment.read(keys.get("experiment", usual), catalogue)
        self.checkpoint = keys.get("checkpoint", self.experiment.checkpoint)
        """The lone model that it is about, if any."""
        self.trains = verb in TRAINING_VERBS and not self.checkpoint
        if verb == "train" and self.checkpoint:
            raise UserError(
                f"experiment={self.experiment.name} scores a model that is trained already. Run `cfg reproduce` with "
                "it, or name another experiment and start from that model with init="
            )
        self.folder = self._find_folder()
        uses_runs = not self.checkpoint and (verb != "eval" or self.has_experiment)
        self.runs = [run for run in Run.all_in(self.folder) if uses_runs and experiment_of(run)]
        if self.runs and "experiment" not in keys and verb != "table":
            self.experiment = Experiment.read(cast(str, experiment_of(self.runs[0])), catalogue)
        alike = [run for run in self.runs if experiment_of(run) == self.experiment.name]
        # A run with p_uncond=0 is often only there to hold someone else's weights.
        self.beside = min(alike, key=lambda run: (not run.p_uncond, not run.checkpoints()), default=None)
        """The run that a new one takes its settings from."""
        has_copy = self.beside and (verb == "table" or self.beside.recall().defaults)
        if self.experiment.files is None and not has_copy:
            catalogue.require("experiment", self.experiment.name)

    @cached_property
    def merged(self) -> Merged:
        """The values that choose the runs, before any is chosen."""
        record = self.beside.recall() if self.beside and self.verb != "table" else RunRecord()
        return Merged(
            [*self.experiment.layers(record, recalled(record, self.verb)), (Tier.COMMAND, self.keys)], self.catalogue
        )

    @cached_property
    def named_runs(self) -> list[Run]:
        """Those of the command's p_uncond, or else of the experiment's."""
        if self.checkpoint:
            return [Run(self.folder / LONE)]
        fills_table = self.verb in ("reproduce", "plan") and self.merged.value("table.columns") == "p_uncond"
        key = "table.values" if fills_table and "p_uncond" not in self.keys else "p_uncond"
        return [Run.at(self.folder, each) for each in Models.checked({"p_uncond": self.merged.value(key)}).p_uncond]

    def checkpoint_of(self, run: Run) -> CheckpointRecord | None:
        """The description of the one that the verb will start from or use."""
        if path := self.checkpoint:
            with suppress(ValueError, OSError, ForeignFile):  # Whatever else it is, opening it will say.
                return CheckpointRecord.in_file(Path(path)) if Path(path).is_file() else Run(Path(path)).newest_record()
            return None
        if self.verb == "table" or not (run in self.runs or run.label == CLASSIFIER):
            return None
        if not self.trains and isinstance(step := self.keys.get("train.steps"), int):
            with suppress(ValueError, FileNotFoundError):
                return CheckpointRecord.in_file(run.checkpoint_path(step))
        return run.newest_record()

    def spelled(self) -> str:
        """Without any path that lies outside the working folder."""
        keys = {
            key: shareable(Path(value)) if str(value).startswith("/") else "…" if is_address(value) else value
            for key, value in self.keys.items()
        }
        folders = [word for folder in self.catalogue.folders for word in ("--config-dir", shareable(folder))]
        return shlex.join(["cfg", self.verb, *folders, *arguments_of(keys, PACKAGED)])

    def _find_folder(self) -> Path:
        merged = Merged([*self.experiment.layers(RunRecord()), (Tier.COMMAND, self.keys)], self.catalogue)
        runs_dir, name = absolute(str(merged.value("runs_dir"))), str(merged.value("name"))
        if self.checkpoint and merged.tiers["name"] == Tier.DEFAULTS and self.experiment.checkpoint in (None, "???"):
            name = _folder_name(str(self.checkpoint)) if self.checkpoint != "???" else name
        refuse_other_than_a_folder_name(name)
        if self.experiment.files is None and "name" not in self.keys and not (runs_dir / name).exists():
            # The file, which is not at hand, may have given another name.
            runs = (run for folder in runs_dir.glob("*/") for run in Run.all_in(folder))
            if len(folders := {run.folder.parent for run in runs if run.recall().experiment == name}) == 1:
                return folders.pop()
        return runs_dir / name


def _folder_name(checkpoint: str) -> str:
    """A folder such as unet or p_uncond_0.1 is known by the one around it too."""
    path = Path(name_of(checkpoint) if is_address(checkpoint) else os.path.normpath(checkpoint))
    name = path.stem if path.suffix in WEIGHT_SUFFIXES else path.name
    is_a_part = name.startswith((RUN_PREFIX, ".")) or name in ("unet", "unet_ema", "transformer", "cache")
    return f"{path.parent.name}_{name}".lstrip(".") if is_a_part else name


def experiment_of(run: Run) -> str | None:
    """None if there is no such run yet."""
    if experiment := run.recall().experiment:
        return experiment
    return record.experiment if (record := run.newest_record()) else DEFAULT_EXPERIMENT if run.checkpoints() else None
