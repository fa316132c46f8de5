"""What a run keeps of the commands that trained it, and what can be told from a checkpoint where it kept none."""

import math
from collections.abc import Callable
from typing import Any

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.components.component import GROUPS
from cfg_guidance.runtime.spelling import flatten, is_under
from cfg_guidance.settings.experiment import Experiment
from cfg_guidance.settings.verbs import FILE, PLACE, TRAINING
from cfg_guidance.store.classes import class_numbers
from cfg_guidance.store.folders import Run
from cfg_guidance.store.migrations import BEFORE_FORMAT_4
from cfg_guidance.store.records import READING, CheckpointRecord, CommandRecord, RunRecord
from cfg_guidance.training.options import CLASSIFIERS_OWN

FORGOTTEN = [*PLACE, "p_uncond", "network", "device", "devices", "compile", "sample_batch", "train.micro_batch"]
FORGOTTEN += ["train.wandb"]
"""These choose the run, suit the machine or name an account."""
BY_THE_STEP = ("train.keep_at", "train.score_every", "train.score_w", "train.score_samples")
SHAPE = {"resolution", "channels", "resize", "upright"}


def recalled(record: RunRecord, verb: str) -> list[CommandRecord]:
    """A quick try of `reproduce` must not shape the real table, so the next one takes only what fixed the weights."""

    def is_kept(key: str) -> bool:
        return is_under(key, [*TRAINING, *FILE]) and not key.endswith(".steps") and key not in BY_THE_STEP

    return [
        CommandRecord(verb=each.verb, keys={key: value for key, value in each.keys.items() if is_kept(key)})
        if each.verb == "reproduce" and verb in ("reproduce", "plan")
        else each
        for each in record.commands
    ]


def with_command(earlier: list[CommandRecord], verb: str, keys: Keys) -> list[CommandRecord]:
    """Without those that it overrides whole, so that repeating a command changes nothing."""
    own = {key: value for key, value in keys.items() if not is_under(key, FORGOTTEN)}
    is_same_choice = [all(each.keys.get(group) == own.get(group) for group in GROUPS) for each in earlier]
    kept = [
        each
        for each, same in zip(earlier, is_same_choice, strict=True)
        if each.keys and not (same and each.keys.keys() <= own.keys() and (each.verb == verb or verb == "train"))
    ]
    return [*kept, CommandRecord(verb=verb, keys=own)] if own else kept


def without(commands: list[CommandRecord], is_dropped: Callable[[str, Any], bool]) -> list[CommandRecord]:
    return [
        CommandRecord(
            verb=each.verb, keys={key: value for key, value in each.keys.items() if not is_dropped(key, value)}
        )
        for each in commands
    ]


def data_keys(record: CheckpointRecord) -> Keys:
    """Those that bring images to the shape that the run was trained on, and read them as it did."""
    data, numbers = record.recipe.data, class_numbers(record.class_names)
    values = data.model_dump(mode="json", include=SHAPE | READING) | ({"skip_unreadable": True} if data.skipped else {})
    return flatten(
        values | {"class_order": record.class_names if numbers and numbers != sorted(numbers) else None}, "data."
    )


def completed(record: RunRecord, run: Run, checkpoint: CheckpointRecord, experiment: Experiment) -> RunRecord:
    """A run from before format 3 kept none of its training keys, but its checkpoint tells them."""
    # Its guide was saved after an eighth of train.steps, which shows whether it got to the end.
    is_finished = run.guide_path(math.ceil(checkpoint.step / 8)).exists()
    in_file = any("train.steps" in keys for keys in experiment.files or ())
    steps = [CommandRecord(verb="reproduce", keys={"train.steps": checkpoint.step})] * (is_finished and not in_file)
    defaults = experiment.defaults | BEFORE_FORMAT_4 | _training_keys(checkpoint)
    return record.model_copy(update={"defaults": defaults, "commands": [*record.commands, *steps]})


def _training_keys(record: CheckpointRecord) -> Keys:
    recipe = record.recipe
    keys = flatten({"model": recipe.model.parameters, "train": recipe.train.model_dump(exclude={"precision"})})
    own = CLASSIFIERS_OWN if recipe.network == "classifier" else ()
    renamed = {f"classifier.{name}" if (name := key.partition(".")[2]) in own else key: keys[key] for key in keys}
    return data_keys(record) | renamed
