"""Trains the runs that a command names, each from where it stands."""

import gc
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

import torch

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.selection import load_data, refuse_other_data
from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say, say_once
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import DataSummary
from cfg_guidance.training.health import Diverged
from cfg_guidance.training.loop import train_run
from cfg_guidance.training.retention import prune_checkpoints
from cfg_guidance.training.run import Starts, Training, steps_left
from cfg_guidance.training.tracking import tracked

Score = Callable[[Run, int], dict[str, float]]
"""Scores a run's checkpoint of that step."""


def find_starts(trainings: list[Training]) -> Starts:
    """Every run is checked before the first one starts, which may take weeks. All ranks get the first's answer."""
    return dict(zip(trainings, ranks.from_first(lambda: [each.find_start() for each in trainings]), strict=True))


def train_all(starts: Starts, hardware: Hardware, score: Score, *, wait: bool = False) -> None:
    """A run that another process is training is waited for with `wait`, and otherwise is an error at the end.

    So is one that diverges, which in an ablation must not cost the user the others.
    """
    datasets = ranks.first_ahead(
        lambda: {
            each: load_data(each.data, start.record if start else None, each.run.folder)
            for each, start in starts.items()
        }
    )
    for training, dataset in datasets.items():
        say_once(f"Data: {dataset.summary.describe()}")
        if not starts[training] or steps_left(training, starts[training]):
            ranks.from_first(dataset.verify)
    new = {each: datasets[each].summary for each, start in starts.items() if not start}
    ranks.from_first(lambda: _admit(new))
    faults = []

    def train_if_free(training: Training, wait: bool) -> bool:
        run, dataset = training.run, datasets[training]
        with ExitStack() as held:
            if not ranks.from_first(lambda: held.enter_context(run.training_lock(wait=wait))):
                return False
            start = ranks.from_first(lambda: _begin(training, starts[training], dataset.summary))
            try:
                _train_and_score(training, start, dataset, hardware, score)
            except Diverged as error:
                faults.append(f"{run.label}: {error}" if len(starts) > 1 else str(error))
                if len(starts) > 1:
                    say(f"{run.label}: diverged, so it stops here")
            return True

    busy = [training for training in starts if not train_if_free(training, False)]
    if 0 < len(faults) < len(starts):
        faults.append("The other runs are not affected, and `cfg sweep` scores them")
    if folders := [str(training.run.folder) for training in busy if not train_if_free(training, wait)]:
        faults.append(f"another process is training {' and '.join(folders)}. Wait for it, or use another name=")
    if faults:
        raise UserError("\n".join(faults))


def _train_and_score(
    training: Training, start: Checkpoint | None, dataset: Dataset, hardware: Hardware, score: Score
) -> None:
    """Training starts again from the checkpoint after each scoring, which so has all of the device's memory."""
    run, options, step = training.run, training.options, start.record.step if start else 0
    if start and not steps_left(training, start):
        say(f"{run.label}: already trained for {step:,} steps")
        if options.score_every:
            score(run, step)
        return
    recipe = start.record.recipe if start else training.recipe(dataset.summary, hardware.precision)
    with tracked(options.wandb, run, recipe) as tracker:
        # It may have been stopped while it was being scored at the step that it stands at.
        for until in [each for each in options.scored_steps if each >= step] or [options.steps]:
            if until > step or not start:
                train_run(training, start, dataset, hardware, until, tracker)
                start = ranks.from_first(partial(Checkpoint.open, run.checkpoint_path(until)))
            if options.score_every:
                gc.collect()
                torch.cuda.empty_cache()
                tracker.log(until, {**score(run, until)})


def _admit(new: dict[Training, DataSummary]) -> None:
    """A fault in any network shows before the first is trained."""
    for training, data in new.items():
        training.definition_for(data.classes).rehearse()
    reserve(new)


def reserve(trainings: Iterable[Training]) -> None:
    """Records each run that is new, so that an ablation which is stopped early goes on whole."""
    for training in trainings:
        if not training.run.record_path.exists() and not training.run.checkpoints():
            with training.run.training_lock() as is_free:
                if is_free:
                    training.remember()


def _begin(training: Training, start: Checkpoint | None, data: DataSummary) -> Checkpoint | None:
    if training.run.checkpoints()[:1] != ([start.path] if start else []):  # Another process trained it meanwhile.
        start = training.find_start()
    refuse_other_data(training.run.folder, start.record if start else None, data)
    step = start.record.step if start else 0
    for kept in training.options.keep_at or []:
        if kept < step and not training.run.checkpoint_path(kept).exists():
            say(f"{training.run.label}: it is past step {kept:,}, and has no checkpoint from there")
    training.remember()
    prune_checkpoints(training.run)
    return start
