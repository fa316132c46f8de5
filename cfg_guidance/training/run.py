"""One run as a command asks for it: whether that is the run on disk, and training it from where it stands."""

import shlex
from dataclasses import dataclass, replace
from typing import Any, cast

from cfg_guidance.components.component import Component
from cfg_guidance.data.options import DataChoice
from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import Checkpoint, newest_checkpoint
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.networks.architecture import Schedule
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.folders import Run, step_of
from cfg_guidance.store.records import CheckpointRecord, DataSummary, Optimisation, Recipe, RunRecord, WeightsSummary
from cfg_guidance.training.options import CLASSIFIERS_OWN, TrainOptions
from cfg_guidance.training.warm_start import check_init


@dataclass(frozen=True, eq=False)
class Training:
    run: Run
    experiment: str
    recipe_name: str
    p_uncond: float
    definition: Definition
    """With one class, since the data may not have been read yet."""
    optimizer: Component
    options: TrainOptions
    data: DataChoice
    init: Pretrained | None
    shared_init: WeightsSummary | None
    """What `init` must be, for the run to be the same model as those beside it."""
    remembered: RunRecord
    sampling: dict[str, Any]
    """The T and v that a lone checkpoint is sampled with."""

    def key(self, key: str) -> str:
        """What the user types for a key of `model` or `train` in this run."""
        section, _, own = key.partition(".")
        is_own = self.definition.kind == "classifier" and section != "data" and own in CLASSIFIERS_OWN
        if self.definition.kind == "student" and key in ("train.steps", "train.learning_rate"):
            return f"student.{own}"
        return f"classifier.{own}" if is_own else key

    @property
    def start_afresh(self) -> str:
        """Another folder remembers nothing, so it needs the experiment and the images again."""
        if self.definition.kind == "student":
            return "or delete that folder to distil again"
        keys = [f"experiment={self.experiment}"]
        if path := self.data.options.path:
            keys.append(f"data.path={path}")
        return f"or add name=<another folder> {shlex.join(keys)} to start a separate run"

    def definition_for(self, classes: int, recipe: Recipe | None = None) -> Definition:
        schedule = recipe.schedule if recipe else self.init.definition.schedule if self.init else "continuous"
        return replace(self.definition, classes=classes, schedule=schedule)

    def recipe(self, data: DataSummary, precision: str) -> Recipe:
        """`precision` is what auto comes to on this machine. A run keeps its own wherever it goes on."""
        precision = precision if self.options.precision == "auto" else self.options.precision
        train = self.options.model_dump(include=set(Optimisation.model_fields)) | {"precision": precision}
        return Recipe(
            name=self.recipe_name,
            p_uncond=self.p_uncond,
            data=data,
            model=self.definition.model.record,
            objective=self.definition.objective.record,
            optimizer=self.optimizer.record,
            train=Optimisation.model_validate(train),
            network=self.definition.kind,
            schedule=cast(Schedule, self.definition_for(data.classes).schedule),
            encoding=self.definition.encoding,
            init=self.init.summary if self.init else None,
        )

    def find_start(self) -> Checkpoint | None:
        """Where the run stands, if it has started. Refuses settings that would make it another run."""
        if not self.run.checkpoints():
            if not self.options.steps and not self.init:
                raise UserError(
                    f"{self.key('train.steps')}=0 is for scoring weights as they are. Add init=, or more steps"
                )
            if self.shared_init and self.shared_init.digest != (self.init and self.init.summary.digest):
                raise UserError(
                    f"the run beside {self.run.folder} started from {self.shared_init.name}. Name those weights with "
                    "init=, or add init=null to start from random ones"
                )
            if self.init:
                check_init(
                    self.init, self.definition, self.key, null_is_needed=not self.options.steps and self.p_uncond > 0
                )
            return None
        start = newest_checkpoint(self.run, Checkpoint.averages, Checkpoint.training_state)
        self._refuse_changes(start.record)
        return start

    def _refuse_changes(self, record: CheckpointRecord) -> None:
        recipe, folder = record.recipe, self.run.folder
        data = recipe.data.model_copy(
            update=self.data.options.model_dump(include={"resolution", "channels", "resize", "upright"})
        )
        then, now = record.as_keys(), self.recipe(data, recipe.train.precision).as_keys()
        now["train.steps"] = min(self.options.steps, record.step)
        changed = [
            key for key in now | then if key not in ("init", "schedule", "experiment") and now.get(key) != then.get(key)
        ]
        if "recipe" in changed:  # The rest follows from it.
            changed = ["recipe"]
        for group in ("model", "objective", "optimizer"):
            if group in changed:  # The rest follows from it.
                changed = [key for key in changed if not key.startswith(f"{group}.")]
            elif f"{group}._code_" in changed:
                raise UserError(
                    f"the code of {group}={then[group]} has changed since {folder} was trained with it. "
                    f"Put the earlier code back to go on with that run, {self.start_afresh}"
                )
        if changed:
            old, new = (" ".join(f"{self.key(key)}={spell(keys.get(key))}" for key in changed) for keys in (then, now))
            message = f"{folder} was trained with {old}, not {new}. Use {old} to go on with it, {self.start_afresh}"
            if len(changed) == 1 and (key := changed[0]) != "train.steps" and recipe.network == "unet":
                both = f"{key}={spell(then.get(key))},{spell(now.get(key))}"
                message += f". To compare the two in one table, write {shlex.quote(both)}"
            raise UserError(message)
        if self.init and (recipe.init and recipe.init.digest) != self.init.summary.digest:
            raise UserError(
                f"{folder} started from {recipe.init.name if recipe.init else 'random weights'}, not from "
                f"{self.init.summary.name}. Leave init= out to go on with it, {self.start_afresh}"
            )

    def remember(self) -> None:
        final_steps = self.run.recall().final_steps
        if final_steps is None:  # Any checkpoint that is there may have ended the run.
            final_steps = list(map(step_of, self.run.checkpoints()))
        update = {"data_path": self.data.options.path, "final_steps": sorted({*final_steps, *self.options.kept_steps})}
        self.remembered.model_copy(update=update).write(self.run.record_path)


Starts = dict[Training, Checkpoint | None]
"""For each run, the checkpoint that it goes on from."""


def steps_left(training: Training, start: Checkpoint | None) -> int:
    return training.options.steps - (start.record.step if start else 0)
