"""What the first rank does between steps: when to check the loss, save a checkpoint and draw a preview."""

import math
import time
from pathlib import Path
from typing import Any

from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import progress, say
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.store.records import CheckpointRecord, TimeRecord
from cfg_guidance.store.tensor_files import Tensors, digest_tensors, dtypes_of
from cfg_guidance.training.monitor import Monitor
from cfg_guidance.training.retention import prune_checkpoints, save_checkpoint
from cfg_guidance.training.run import Training

STEPS_BETWEEN_CHECKS = 10
GUIDE_AT = 1 / 8
"""The share of training after which the weights are kept for autoguidance."""


class Checkpointer:
    def __init__(self, monitor: Monitor, dataset: Dataset, training: Training, hardware: Hardware):
        self.run, self.trainer, self.dataset = monitor.run, monitor.trainer, dataset
        self.monitor, self.training, self.hardware = monitor, training, hardware
        self.label, self.kept_steps = self.run.label, training.options.kept_steps
        self.bar = progress(self.label, training.options.steps, "step", self.trainer.step)
        self.saved = time.monotonic()
        # A run that began before its time was recorded has none, since the first part of it is not known.
        recorded = self.run.training_seconds() if self.trainer.step else {0: 0.0}
        self.seconds = {step: each for step, each in recorded.items() if step <= self.trainer.step}
        self.started, self.seconds_before = time.monotonic(), self.seconds.get(self.trainer.step)

    def after_step(self, result: Tensor, *, stopping: bool) -> None:
        options, step, monitor = self.training.options, self.trainer.step, self.monitor
        monitor.pending.append(result)
        is_kept = step in self.kept_steps
        save_due = is_kept or stopping or time.monotonic() - self.saved >= 60 * options.checkpoint_minutes
        preview_due = options.preview_every and step % options.preview_every == 0
        guide_due = step == math.ceil(GUIDE_AT * options.steps) and self.trainer.recipe.network == "unet"
        if save_due or preview_due or guide_due or step % STEPS_BETWEEN_CHECKS == 0:
            monitor.flush()
            self.bar.set_postfix_str(f"loss {monitor.loss:.4f}", refresh=False)
        if guide_due:
            self._write(self.run.guide_path(step), {}, None)
        # A spike may be the start of a divergence, whose checkpoints would push the good ones out.
        if save_due and (is_kept or not monitor.health.spiking):
            self.save()
            if stopping:
                say(f"{self.label}: saved at step {step:,}")
        elif stopping:
            say(f"{self.label}: not saved, because the loss is spiking. The last checkpoint stands")
        if preview_due and not stopping:
            monitor.preview(self.training.sampling["v"], self.dataset.class_names)
        self.bar.update()

    def close(self) -> None:
        self.bar.close()
        self.monitor.close()

    def save(self) -> None:
        if self.seconds_before is not None:
            self.seconds[self.trainer.step] = self.seconds_before + (time.monotonic() - self.started) * ranks.COUNT
            TimeRecord(seconds=self.seconds).write(self.run.time_path)
        self._write(self.run.checkpoint_path(self.trainer.step), *self.trainer.training_state())
        prune_checkpoints(self.run)
        self.saved = time.monotonic()

    def _write(self, path: Path, state: Tensors, optimizer: dict[str, Any] | None) -> None:
        averages, state = (
            {name: value.contiguous().cpu() for name, value in tensors.items()}
            for tensors in (self.trainer.ema.state_dict(), state)
        )
        record = CheckpointRecord(
            experiment=self.training.experiment,
            recipe=self.trainer.recipe,
            step=self.trainer.step,
            class_names=self.dataset.class_names,
            class_sizes=self.dataset.class_sizes,
            **self.training.sampling,
            weights_digest=digest_tensors(averages),
            training_digest=digest_tensors(state),
            device=self.hardware.name,
            lowest_loss=self.monitor.health.lowest,
            dtypes=dtypes_of(averages | state),
            optimizer=optimizer,
            losses=self.monitor.losses,
        )
        save_checkpoint(path, record, averages, state)
