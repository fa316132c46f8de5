"""Checkpoints: safetensors files that describe themselves and carry the digests of their contents."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.networks.unet import UNet
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.files import PARTIAL
from cfg_guidance.runtime.records import CheckpointRecord
from cfg_guidance.runtime.store import Run, step_of
from cfg_guidance.runtime.tensor_files import digest_tensors, save_tensors

RECORD_KEY = "cfg_guidance"
EMA = "ema."
KEPT = 2


class DamagedCheckpoint(UserError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: CheckpointRecord

    @classmethod
    def open(cls, path: Path) -> Self:
        """Reads the description alone."""
        if not path.is_file():
            raise UserError(f"checkpoint={path} is not a file. Runs keep theirs in a checkpoints folder")
        try:
            with safe_open(path, "pt") as file:
                return cls(path, CheckpointRecord.parse((file.metadata() or {})[RECORD_KEY], path))
        except (SafetensorError, KeyError, ValueError):
            raise DamagedCheckpoint(f"{path} is cut short, or is not a checkpoint that cfg wrote") from None

    def averages(self) -> dict[str, Tensor]:
        return self._read(lambda name: name.startswith(EMA), self.record.weights_digest)

    def training_state(self) -> dict[str, Tensor]:
        return self._read(lambda name: not name.startswith(EMA), self.record.training_digest)

    def network(self) -> UNet:
        """The averaged weights, on the CPU."""
        with torch.device("meta"):
            network = UNet.of(self.record.recipe)
        network.load_state_dict(self.averages(), assign=True)
        return network

    def _read(self, wanted: Callable[[str], bool], digest: str) -> dict[str, Tensor]:
        with safe_open(self.path, "pt") as file:
            tensors = {name.removeprefix(EMA): file.get_tensor(name) for name in filter(wanted, file.keys())}
        if digest_tensors(tensors) != digest:
            raise DamagedCheckpoint(f"{self.path} is damaged: its weights do not match their digest")
        return tensors


def newest_checkpoint(run: Run, *checks: Callable[[Checkpoint], object]) -> Checkpoint:
    """The newest that opens and passes the checks. Damaged ones after it are set aside, never deleted."""
    damaged: dict[Path, DamagedCheckpoint] = {}
    for path in run.checkpoints():
        try:
            checkpoint = Checkpoint.open(path)
            for check in checks:
                check(checkpoint)
        except DamagedCheckpoint as damage:
            damaged[path] = damage
            continue
        for later, reason in damaged.items():
            say(f"{reason}. Falling back to step {checkpoint.record.step:,}.")
            later.replace(later.with_suffix(".damaged"))
        return checkpoint
    raise UserError(
        f"no checkpoint in {run.folder} can be read. Restore one from a backup, or train afresh under another name="
    )


def save_checkpoint(run: Run, record: CheckpointRecord, averages: dict[str, Tensor], state: dict[str, Tensor]) -> None:
    tensors = {EMA + name: value for name, value in averages.items()} | state
    save_tensors(run.checkpoint_path(record.step), tensors, {RECORD_KEY: record.model_dump_json()})


def prune_checkpoints(run: Run) -> None:
    """Keeps the newest two, and any that a cell was scored from."""
    try:
        scored = {cell.step for cell in run.cells().values()}
    except UserError as error:  # No reason to stop training, but any checkpoint may be that cell's.
        say(f"Keeping every checkpoint: {error}")
        return
    for path in run.checkpoints()[KEPT:]:
        if step_of(path) not in scored:
            path.unlink()
    for leftover in run.folder.glob(f"checkpoints/{PARTIAL}*"):  # From a process that was killed while saving.
        shutil.rmtree(leftover)
