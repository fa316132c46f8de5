"""The training loop: from the newest checkpoint, or from nothing, to train.steps."""

import time
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.console import progress, say
from cfg_guidance.runtime.device import COMPILING, Hardware
from cfg_guidance.runtime.records import CheckpointRecord, Recipe
from cfg_guidance.runtime.store import Run
from cfg_guidance.runtime.tensor_files import digest_tensors
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.batches import batch_rows
from cfg_guidance.training.checkpoint import Checkpoint, prune_checkpoints, save_checkpoint
from cfg_guidance.training.monitor import Monitor
from cfg_guidance.training.trainer import Trainer

STEPS_BETWEEN_CHECKS = 10


def train(
    run: Run, recipe: Recipe, start: Checkpoint | None, dataset: Dataset, settings: Settings, hardware: Hardware
) -> None:
    options, label = settings.train, f"p_uncond={spell(recipe.p_uncond)}"
    trainer = _start(recipe, start, settings, hardware)
    say(
        f"{label}: steps {trainer.step + 1:,} to {options.steps:,}, "
        f"{sum(weight.numel() for weight in trainer.weights):,} parameters, "
        f"batch {options.batch_size} in parts of {trainer.micro_batch}, {hardware.precision}"
    )
    started = saved = time.monotonic()
    with closing(Monitor(run, trainer)) as monitor, progress(label, options.steps, "step", trainer.step) as bar:
        while trainer.step < options.steps:
            rows = batch_rows(
                trainer.step, batch_size=options.batch_size, images=len(dataset.labels), seed=options.seed
            )
            pixels, labels = (_send(array, hardware.device) for array in (dataset.images(rows), dataset.labels[rows]))
            monitor.pending.append(trainer.update(pixels, labels))

            save_due = trainer.step == options.steps or time.monotonic() - saved >= 60 * options.checkpoint_minutes
            preview_due = options.preview_every and trainer.step % options.preview_every == 0
            if save_due or preview_due or trainer.step % STEPS_BETWEEN_CHECKS == 0:
                monitor.flush()
                bar.set_postfix_str(f"loss {monitor.loss:.4f}", refresh=False)
            if save_due:
                _save(run, trainer, dataset, settings, hardware)
                saved = time.monotonic()
            if preview_due:
                monitor.preview(settings.v)
            bar.update()
    say(f"{label}: trained in {time.monotonic() - started:.0f} s, loss {monitor.loss:.4f}, saved in {run.folder}")


def _start(recipe: Recipe, start: Checkpoint | None, settings: Settings, hardware: Hardware) -> Trainer:
    options = settings.train
    trainer = Trainer(
        recipe, hardware, memory.micro_batch(recipe.plan, hardware, options.batch_size, options.micro_batch)
    )
    if start:
        trainer.restore(start.record.step, start.averages(), start.training_state())
    # Judged by the whole run and not by what is left, so that a resumed run rounds as an unbroken one does.
    if hardware.should_compile(recipe.plan, passes=options.steps * options.batch_size):
        say(COMPILING)
        trainer.model.compile_blocks()
    return trainer


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, so that the host runs ahead of a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _save(run: Run, trainer: Trainer, dataset: Dataset, settings: Settings, hardware: Hardware) -> None:
    averages, state = (
        {name: value.contiguous().cpu() for name, value in tensors.items()}
        for tensors in (trainer.ema.state_dict(), trainer.training_state())
    )
    record = CheckpointRecord(
        experiment=settings.experiment,
        recipe=trainer.recipe,
        step=trainer.step,
        class_names=dataset.class_names,
        T=settings.T[0],
        v=settings.v,
        weights_digest=digest_tensors(averages),
        training_digest=digest_tensors(state),
        device=hardware.name,
    )
    save_checkpoint(run, record, averages, state)
    prune_checkpoints(run)
