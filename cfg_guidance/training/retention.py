"""Saving checkpoints, and deleting those that a run does not keep."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import EMA, Checkpoint, refuse_misplaced
from cfg_guidance.runtime.console import say_once
from cfg_guidance.runtime.files import PARTIAL
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import CHECKPOINT_KEY, CheckpointRecord
from cfg_guidance.store.retention import spare_checkpoints
from cfg_guidance.store.spare import WeightsInUse
from cfg_guidance.store.tensor_files import save_tensors

KEPT = 2
BYTES_A_WEIGHT = 17  # Four copies in fp32, and the few percent of weights that a footprint may not count.


def save_checkpoint(
    path: Path, record: CheckpointRecord, averages: dict[str, Tensor], state: dict[str, Tensor]
) -> None:
    tensors = {EMA + name: value for name, value in averages.items()} | state
    save_tensors(path, tensors, {CHECKPOINT_KEY: record.text()})


def prune_checkpoints(run: Run) -> None:
    """Needs the training lock."""
    for leftover in [*run.folder.glob(f"checkpoints/{PARTIAL}*"), *run.folder.glob(f"guides/{PARTIAL}*")]:
        shutil.rmtree(leftover)  # From a process that was killed while saving.
    try:
        in_use = WeightsInUse(run.folder.parents[1])
        unwanted = _own(spare_checkpoints(run, newest=KEPT), run)
        spare = [each for each in unwanted if not in_use.is_used(each.path, each.record)]
    except (UserError, OSError) as error:  # No reason to stop training, but any checkpoint may be that record's.
        say_once(f"Keeping every checkpoint: {error}")
        return
    for checkpoint in spare:
        checkpoint.path.unlink()


def _own(paths: list[Path], run: Run) -> Iterator[Checkpoint]:
    """A file that we cannot read as this run's is not ours to delete."""
    for path in paths:
        try:
            refuse_misplaced(checkpoint := Checkpoint.open(path), run)
        except UserError:
            continue
        yield checkpoint
