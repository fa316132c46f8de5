"""Whether the settings of a command describe the run that is on disk."""

from typing import Any

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.records import CheckpointRecord, DataSummary, Recipe
from cfg_guidance.runtime.store import Run
from cfg_guidance.settings import Optimisation, Settings, flatten, spell
from cfg_guidance.training.checkpoint import Checkpoint, newest_checkpoint

START_AFRESH = "or add name=<another folder> to start a separate run"


def recipe_of(settings: Settings, p_uncond: float, data: DataSummary) -> Recipe:
    train = Optimisation(**settings.train.model_dump(include=set(Optimisation.model_fields)))
    return Recipe(p_uncond=p_uncond, data=data, model=settings.model, train=train)


def resumable(run: Run, settings: Settings) -> Checkpoint | None:
    """Where the run stands, if it has started. Refuses settings that would make it another run."""
    if not run.checkpoints():
        return None
    checkpoint = newest_checkpoint(run, Checkpoint.averages, Checkpoint.training_state)
    changes = changed_settings(settings, checkpoint.record)
    if settings.train.steps < checkpoint.record.step:
        changes["train.steps"] = (checkpoint.record.step, settings.train.steps)
    refuse_changes(run, changes)
    return checkpoint


def changed_settings(settings: Settings, record: CheckpointRecord) -> dict[str, tuple[Any, Any]]:
    """For each setting that differs from the run's, its value then and now."""
    then = flatten(record.recipe.model_dump(exclude={"p_uncond"})) | {"experiment": record.experiment}
    now = flatten(settings.model_dump())
    return {key: (value, now[key]) for key, value in then.items() if key in now and now[key] != value}


def refuse_changes(run: Run, changes: dict[str, tuple[Any, Any]], or_else: str = START_AFRESH) -> None:
    if "experiment" in changes:  # The rest follows from it.
        changes = {"experiment": changes["experiment"]}
    if changes:
        then, now = (" ".join(f"{key}={spell(pair[i])}" for key, pair in changes.items()) for i in (0, 1))
        raise UserError(f"{run.folder} was trained with {then}, not {now}. Use {then} to go on with it, {or_else}")


def refuse_other_data(run: Run, trained: DataSummary, given: DataSummary) -> None:
    if given.digest != trained.digest:
        raise UserError(
            f"data.path gives other images or labels ({given.source}, {given.images:,} images) than {run.folder} "
            f"was trained on ({trained.source}, {trained.images:,} images). Give the same data, {START_AFRESH}"
        )
