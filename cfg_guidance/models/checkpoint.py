"""Checkpoints: safetensors files that describe themselves and carry the digests of their contents."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.files import unused_name
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.folders import Run, step_of
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.tensor_files import StoredTensors, digest_tensors

EMA = "ema."


class DamagedCheckpoint(UserError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    record: CheckpointRecord

    @classmethod
    def open(cls, path: Path) -> Self:
        """Reads the description alone."""
        try:
            return cls(path, CheckpointRecord.in_file(path))
        except ValueError:
            raise DamagedCheckpoint(f"{path} is cut short or altered, or is not a checkpoint that cfg wrote") from None

    def averages(self) -> Mapping[str, Tensor]:
        return self._verified(EMA, self.record.weights_digest)

    def training_state(self) -> Mapping[str, Tensor]:
        return self._verified("", self.record.training_digest)

    def _verified(self, prefix: str, digest: str) -> Mapping[str, Tensor]:
        if not self.path.exists():
            raise UserError(f"{self.path} is not there. On several nodes, runs_dir must be a folder that they share")
        tensors = StoredTensors(self.path, prefix, leave_out=() if prefix else (EMA,))
        found = ranks.once((self.path, self.path.stat().st_mtime_ns, digest), lambda: digest_tensors(tensors))
        if found != digest or tensors.dtypes - set(self.record.dtypes):
            raise DamagedCheckpoint(
                f"{self.path} is damaged: its weights do not match their digest, the hash that was saved with them"
            )
        return tensors


def newest_checkpoint(run: Run, *checks: Callable[[Checkpoint], object]) -> Checkpoint:
    """The newest that opens and passes the checks. Damaged ones after it are set aside, never deleted."""
    damaged: dict[Path, DamagedCheckpoint] = {}
    for path in run.checkpoints():
        try:
            checkpoint = Checkpoint.open(path)
            refuse_misplaced(checkpoint, run)
            for check in checks:
                check(checkpoint)
        except DamagedCheckpoint as damage:
            damaged[path] = damage
            continue
        for later, reason in damaged.items():
            say(f"{reason}. Falling back to step {checkpoint.record.step:,}.")
            with suppress(FileNotFoundError):  # Another command was quicker.
                later.rename(unused_name(later.with_suffix(".damaged")))
        return checkpoint
    raise UserError(
        f"no checkpoint in {run.folder} can be read. Restore one from a backup, or train afresh under another name="
    )


def refuse_misplaced(checkpoint: Checkpoint, run: Run) -> None:
    record = checkpoint.record
    trained = {key: spell(value) for key, value in record.recipe.train.model_dump(exclude={"precision"}).items()}
    is_of_another = any(run.varied.get(f"train.{key}", value) != value for key, value in trained.items())
    if is_of_another or (run.label.split()[0], step_of(checkpoint.path)) != (record.recipe.label, record.step):
        raise UserError(
            f"{checkpoint.path} holds step {record.step:,} of {record.recipe.label}, "
            "which is not what its path says. Move it to where it belongs"
        )
