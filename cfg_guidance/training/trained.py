"""The runs that have been trained, and what they remember of the command that trained them."""

import shlex
from dataclasses import dataclass

from cfg_guidance.data.cache import Dataset, open_dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.records import CheckpointRecord, RunRecord
from cfg_guidance.runtime.store import Run, cache_folder
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.checkpoint import Checkpoint, newest_checkpoint
from cfg_guidance.training.recipe import changed_settings, refuse_changes, refuse_other_data

# Settings that later commands take from the last that trained. The rest is in the checkpoint, or is the machine's.
REMEMBERED = ["sampler", "T", "v", "num_samples", "seed", "precision", "extractor", "table"]


@dataclass(frozen=True)
class TrainedRun:
    run: Run
    checkpoint: Checkpoint
    settings: Settings
    """The command's settings, over those that were typed for training."""


def remember(run: Run, settings: Settings) -> None:
    values = settings.model_dump(mode="json")
    typed = {key: values[key] for key in REMEMBERED if settings.was_typed(key)}
    RunRecord(data_path=settings.data.path or _recall(run).data_path, typed=typed).write(run.record_path)


def trained_runs(settings: Settings) -> list[TrainedRun]:
    """Those that p_uncond= names, or all that the experiment has."""
    if settings.was_typed("p_uncond"):
        runs = [Run.at(settings, p_uncond) for p_uncond in settings.p_uncond]
        missing = [p for p, run in zip(settings.p_uncond, runs, strict=True) if not run.checkpoints()]
    else:
        runs = [run for run in Run.all_in(settings.runs_dir / settings.name) if run.checkpoints()]
        missing = [] if runs else settings.p_uncond
    if missing:
        wanted = f"p_uncond={','.join(map(spell, missing))}"
        place = [
            f"{key}={getattr(settings, key)}" for key in ("experiment", "name", "runs_dir") if key in settings.typed
        ]
        raise UserError(
            f"{settings.runs_dir / settings.name} has no trained model with {wanted}. "
            f"Train one first: {shlex.join(['cfg', 'train', *place, wanted])}"
        )
    return [_open(run, settings) for run in runs]


def dataset_of(run: Run, record: CheckpointRecord, settings: Settings) -> Dataset:
    """The data that a run was trained on: from the cache, or else from data.path or where it last was."""
    trained, cache = record.recipe.data, cache_folder(settings)
    if "data.path" not in settings.typed and (dataset := open_dataset(cache, trained, record.class_names)):
        return dataset
    path = settings.data.path or _recall(run).data_path
    data = settings.data.model_validate(
        trained.model_dump(include={"resolution", "channels", "upright"})
        | {"public": settings.data.public, "path": path}
    )
    dataset = prepare(data, cache)
    refuse_other_data(run, trained, dataset.summary)
    return dataset


def _open(run: Run, settings: Settings) -> TrainedRun:
    checkpoint = newest_checkpoint(run, Checkpoint.averages)
    changes = changed_settings(settings, checkpoint.record)
    if "train.steps" in settings.typed and settings.train.steps != checkpoint.record.step:
        changes["train.steps"] = (checkpoint.record.step, settings.train.steps)
    typed = {key: change for key, change in changes.items() if key in [*settings.typed, "experiment"]}
    refuse_changes(run, typed, "or train a model with those settings first")
    recalled = {key: value for key, value in _recall(run).typed.items() if not settings.was_typed(key)}
    return TrainedRun(run, checkpoint, settings.with_typed(recalled))


def _recall(run: Run) -> RunRecord:
    return RunRecord.read(run.record_path) if run.record_path.exists() else RunRecord()
