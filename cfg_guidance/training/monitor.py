"""Watches a run: stops it if it diverges, and writes its curves and sample grids."""

import threading
import time

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.reporting.grids import labelled
from cfg_guidance.runtime.files import atomic
from cfg_guidance.sampling.generate import draw
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.training.health import Health
from cfg_guidance.training.tracking import Tracker
from cfg_guidance.training.trainer import Trainer

PREVIEW_CLASSES, PREVIEW_ROWS, PREVIEW_T = 10, 4, 32


class Monitor:
    def __init__(self, run: Run, trainer: Trainer, resumed: CheckpointRecord | None, tracker: Tracker):
        self.run, self.trainer, self.tracker = run, trainer, tracker
        threading.excepthook = _unless_disk_error
        # purge_step hides the points that an interrupted run logged after its last checkpoint.
        self.writer = SummaryWriter(str(run.folder / "tensorboard"), purge_step=trainer.step + 1)
        self.health = (
            Health(resumed.lowest_loss, resumed.losses[0][2] if resumed.losses else None) if resumed else Health()
        )
        self.losses = list(resumed.losses) if resumed else []
        self.pending: list[Tensor] = []
        self.since = time.monotonic()
        self.loss = float("nan")

    def flush(self) -> None:
        """Checks and logs the pending steps. It waits for the device, so it is not called on every step."""
        if not self.pending:
            return
        values, step = torch.stack(self.pending).cpu(), self.trainer.step
        for each, (loss, norm) in enumerate(values.tolist(), step - len(values) + 1):
            self.health.add(each, loss, norm)
            self._extend_curve(each, loss)
        self.loss, norm = values.mean(dim=0).tolist()
        images = len(values) * self.trainer.recipe.train.batch_size
        curves = {
            "loss": self.loss,
            "gradient_norm": norm,
            "learning_rate": self.trainer.optimizer.param_groups[0]["lr"],
            "images_per_second": images / (time.monotonic() - self.since),
        }
        for name, value in curves.items():
            self.writer.add_scalar(f"train/{name}", value, step)
        self.tracker.log(step, {f"train/{name}": value for name, value in curves.items()})
        self.pending, self.since = [], time.monotonic()

    def preview(self, v: float, class_names: list[str]) -> None:
        """A column for each of the first classes, from the same noise every time."""
        trainer, recipe, model = self.trainer, self.trainer.recipe, self.trainer.definition
        columns = min(recipe.data.classes, PREVIEW_CLASSES)
        labels = torch.arange(columns).repeat(PREVIEW_ROWS)
        parts = PACKAGED.component("guidance", "cfg"), PACKAGED.component("sampler", "ancestral", {"v": v})
        w, precision = 1 if recipe.p_uncond else 0, recipe.train.precision
        job = SamplingJob.of(
            *parts,
            (),
            model.spacing,
            w=w,
            T=PREVIEW_T,
            num_samples=len(labels),
            seed=0,
            precision=precision,
            clip=model.clips,
        )
        pixels = torch.cat(list(draw(trainer.averaged, job, labels, trainer.micro_batch))).cpu()
        names = [class_names[label] for label in labels.tolist()]
        grid = labelled(pixels.numpy(), columns, f"Step {trainer.step:,}, w = {w}", names)
        with atomic(self.run.folder / "samples" / f"step_{trainer.step:08d}.png") as partial:
            grid.save(partial)
        self.writer.add_image("samples", np.asarray(grid), trainer.step, dataformats="HWC")
        self.tracker.log(trainer.step, {"samples": grid})
        self.since = time.monotonic()

    def close(self) -> None:
        self.writer.close()

    def _extend_curve(self, step: int, loss: float) -> None:
        """A span is a twentieth of the steps before it, so that millions of steps take a few hundred."""
        first, count, total = self.losses[-1] if self.losses else (0, 0, 0.0)
        if 20 * count < first:
            self.losses[-1] = (first, count + 1, total + loss)
        else:
            self.losses.append((step, 1, loss))


def _unless_disk_error(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer raises it again in the main thread, where it gets a proper message."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)
