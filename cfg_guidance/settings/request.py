"""One job of a command, with the experiment and the folder of runs that its keys lead to."""

import copy
import os
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from cfg_guidance.components.catalogue import PACKAGED, Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.fields import WEIGHT_SUFFIXES, absolute, is_address, name_of
from cfg_guidance.runtime.spelling import shareable
from cfg_guidance.settings.ablation import Ablation, StoredRun
from cfg_guidance.settings.arguments import arguments_of
from cfg_guidance.settings.command import TRAINING_VERBS
from cfg_guidance.settings.experiment import DEFAULT_EXPERIMENT, LONE_EXPERIMENT, Experiment
from cfg_guidance.settings.layers import Merged, Tier
from cfg_guidance.settings.own_data import OWN_DATA, choose, fit_the_digits, folder_name_for, look_at_images
from cfg_guidance.settings.refusals import refuse_other_than_a_folder_name
from cfg_guidance.settings.remembered import recalled
from cfg_guidance.settings.schema import Models
from cfg_guidance.settings.verbs import NEED_A_MODEL, SHOWN
from cfg_guidance.store.folders import CLASSIFIER, LONE, RUN_PREFIX, Run
from cfg_guidance.store.records import CheckpointRecord, ForeignFile, RunRecord


@dataclass(frozen=True)
class Shared:
    """What the requests of one job read only once."""

    opened: dict[str, Any]
    """As an Opener's."""
    stored: dict[Path, list[StoredRun]] = field(default_factory=dict)
    ablations: dict[Path, Ablation] = field(default_factory=dict)

    def runs_in(self, folder: Path) -> list[StoredRun]:
        if folder not in self.stored:
            self.stored[folder] = [each for each in map(StoredRun, Run.all_in(folder)) if each.experiment]
        return self.stored[folder]


class Request:
    def __init__(self, verb: str, keys: Keys, catalogue: Catalogue, shared: Shared):
        self.shown = {key: keys[key] for key in SHOWN if verb == "table" and key in keys}
        self.run_name = str(keys["run"]) if keys.get("run") else None
        keys = {key: value for key, value in keys.items() if key not in (*self.shown, "run")}
        self.verb, self.keys, self.catalogue, self.opened = verb, keys, catalogue, shared.opened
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
        if self.run_name and self.checkpoint:
            raise UserError("checkpoint= and run= both name a model. Leave one out")
        self.folder = self._find_folder()
        self.chosen_because: str | None = None
        """Why settings were chosen for the user's own images, if they were just now."""
        if keys.get("data.path") and not self.checkpoint and verb != "eval":
            self._suit_the_data(shared)
        elif verb in NEED_A_MODEL and not self.has_experiment and not self.checkpoint:
            self._find_own_images(shared)
        self.lone, self.classifier = Run(self.folder / LONE), Run(self.folder / CLASSIFIER)
        uses_runs = not self.checkpoint and (verb != "eval" or self.has_experiment)
        stored = shared.runs_in(self.folder) if uses_runs else []
        if stored and "experiment" not in keys and verb != "table":
            self.experiment = Experiment.read(cast(str, stored[0].experiment), catalogue)
        if self.folder not in shared.ablations:
            shared.ablations[self.folder] = Ablation(self.folder, stored, self.experiment, catalogue)
        self.ablation = shared.ablations[self.folder]
        self.runs, self.beside = self.ablation.stored, next(iter(self.ablation.alike), None)
        """A new run takes its settings from the one beside it."""
        has_copy = self.beside and (verb == "table" or self.runs[self.beside].record.defaults)
        if self.experiment.files is None and not has_copy:
            catalogue.require("experiment", self.experiment.name)

    def changed(self, keys: Keys | None = None, without: Collection[str] = ()) -> "Request":
        """With other training keys, in the same folder."""
        request = copy.copy(self)
        request.keys = {key: value for key, value in self.keys.items() if key not in without} | (keys or {})
        return request

    @cached_property
    def merged(self) -> Merged:
        """The values that choose the runs, before any is chosen."""
        record = self.runs[self.beside].record if self.beside and self.verb != "table" else RunRecord()
        return Merged(
            [*self.experiment.layers(record, recalled(record, self.verb)), (Tier.COMMAND, self.keys)], self.catalogue
        )

    @cached_property
    def p_uncond(self) -> list[float]:
        """The command's values, or else the experiment's."""
        if self.checkpoint:
            return [0]
        fills_table = self.verb in ("reproduce", "plan") and self.merged.value("table.columns") == "p_uncond"
        key = "table.values" if fills_table and "p_uncond" not in self.keys else "p_uncond"
        return Models.checked({"p_uncond": self.merged.value(key)}).p_uncond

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
        return self.runs[run].checkpoint if run in self.runs else run.newest_record()

    def spelled(self) -> str:
        """Without any path that lies outside the working folder."""
        keys = {
            key: shareable(Path(value)) if str(value).startswith("/") else "…" if is_address(value) else value
            for key, value in self.keys.items()
        }
        folders = [word for folder in self.catalogue.folders for word in ("--config-dir", shareable(folder))]
        return shlex.join(["cfg", self.verb, *folders, *arguments_of(keys, PACKAGED)])

    def _suit_the_data(self, shared: Shared) -> None:
        """Images that the default experiment would spoil get one of their own, in a folder of their name."""
        if self.keys.get("experiment", OWN_DATA) != OWN_DATA:
            return
        path, is_named, is_asked = absolute(self.keys["data.path"]), "name" in self.keys, "experiment" in self.keys
        folder = self.folder if is_named else self.folder.with_name(folder_name_for(path))
        runs = shared.runs_in(folder)
        if runs and (is_named or is_asked or runs[0].experiment == OWN_DATA):
            self.folder = folder
            return
        trained_on = [each.record.data_path for each in shared.runs_in(self.folder)]
        goes_on = not is_asked and any(each and (each == path or not each.exists()) for each in trained_on)
        is_settled = not is_asked and {"data.resolution", "data.channels"} <= self.keys.keys()
        if goes_on or is_settled or not (self.trains or self.verb == "prepare"):
            return
        if not path.exists():  # The work will say so, unless it runs on a node that has the images.
            return
        images = look_at_images(self._unremembered(), folder.parent)
        if not is_asked and fit_the_digits(images, self._unremembered(), self.keys):
            return
        self.experiment, self.folder = Experiment.read(OWN_DATA, self.catalogue), folder
        chosen, self.chosen_because = choose(images, self._unremembered(), self.keys)
        self.experiment = replace(self.experiment, defaults=self.experiment.defaults | chosen)
        refuse_other_than_a_folder_name(folder.name)
        if runs:
            raise UserError(f"{folder} holds runs of another experiment. Add name=<another folder> for these images")

    def _find_own_images(self, shared: Shared) -> None:
        """Someone who has trained only on one set of their own images named no folder then, and need not now."""
        if not shared.runs_in(self.folder):
            folders = [folder for folder in self.folder.parent.glob("*/") if Run.all_in(folder)]
            if len(folders) == 1 and any(each.experiment == OWN_DATA for each in shared.runs_in(folders[0])):
                self.folder = folders[0]

    def _unremembered(self) -> Merged:
        return Merged([*self.experiment.layers(RunRecord()), (Tier.COMMAND, self.keys)], self.catalogue)

    def _find_folder(self) -> Path:
        merged = self._unremembered()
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
