"""The training loop: from the newest checkpoint, a warm start or nothing, to train.steps."""

import time
from contextlib import closing, nullcontext

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.components.component import Component
from cfg_guidance.data.batches import batch_rows
from cfg_guidance.data.cache import Dataset
from cfg_guidance.diffusion.objectives.distillation import EXAMPLES_AN_IMAGE
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.models.definition import Definition
from cfg_guidance.runtime import memory, ranks, stopping
from cfg_guidance.runtime.console import say, say_once
from cfg_guidance.runtime.device import COMPILING, Hardware
from cfg_guidance.store.records import Recipe
from cfg_guidance.training.checkpointer import Checkpointer
from cfg_guidance.training.health import Diverged
from cfg_guidance.training.monitor import Monitor
from cfg_guidance.training.run import Training
from cfg_guidance.training.tracking import Tracker
from cfg_guidance.training.trainer import Trainer
from cfg_guidance.training.warm_start import first_weights

DIVERGED = 1000
"""A reason to stop that is larger than the number of any signal."""


def train_run(
    training: Training, start: Checkpoint | None, dataset: Dataset, hardware: Hardware, until: int, tracker: Tracker
) -> None:
    """Up to the step `until`, where it saves. If the run diverges, every rank raises Diverged."""
    run, options, resumed = training.run, training.options, start.record if start else None
    recipe = resumed.recipe if resumed else training.recipe(dataset.summary, hardware.precision)
    label, share, hardware = run.label, ranks.share(options.batch_size), hardware.at(recipe.train.precision)
    definition = training.definition_for(recipe.data.classes, recipe)
    trainer = build_trainer(
        recipe, definition, training.optimizer, hardware, options.steps, len(share), options.micro_batch
    )
    teacher = training.init if recipe.network == "student" else None
    if teacher:
        trainer.teacher = teacher.ready(hardware)
        if hardware.should_compile(definition.footprint.activations, EXAMPLES_AN_IMAGE * options.steps * len(share)):
            trainer.teacher.network.compile_blocks()
    if start:
        trainer.restore(start)
    elif teacher:
        trainer.start_from(trainer.model.state_dict() | dict(teacher.weights))
    elif training.init:
        say(f"{label}: starting from {training.init.summary.name}")
        trainer.start_from(first_weights(training.init, dataset.classes, as_they_are=not options.steps))
    trainer.join_ranks()
    say(
        f"{label}: {f'steps {trainer.step + 1:,} to {until:,}' if options.steps else 'no steps'}, "
        f"{sum(weight.numel() for weight in trainer.weights):,} parameters, "
        f"batch {options.batch_size} in parts of {trainer.micro_batch}, {hardware.precision}"
    )
    started, stop, divergence = time.monotonic(), 0, None
    checkpointer = None
    if ranks.FIRST:
        monitor = Monitor(run, trainer, resumed, tracker)
        checkpointer = Checkpointer(monitor, dataset, training, hardware)
    with stopping.deferral() as signal_received, closing(checkpointer) if checkpointer else nullcontext():
        while trainer.step < until and not stop:
            rows = batch_rows(
                trainer.step, batch_size=options.batch_size, images=len(dataset.labels), seed=options.seed
            )[share]
            pixels, labels = (_send(array, hardware.device) for array in (dataset.images(rows), dataset.labels[rows]))
            result = trainer.update(pixels, labels)
            stop = ranks.largest(DIVERGED if divergence else signal_received())
            if checkpointer and not divergence:
                try:
                    checkpointer.after_step(result, stopping=bool(stop))
                except Diverged as error:
                    divergence = error  # The other ranks hear of it at the next step.
        if checkpointer and not options.steps:
            checkpointer.save()
        # This waits for the save too, since the first rank to leave may end the job.
        if found := ranks.from_first(lambda: divergence):
            raise found
        if stop:
            raise stopping.Stopped(stop)
    if checkpointer:
        trained = f"trained in {time.monotonic() - started:.0f} s, loss {checkpointer.monitor.loss:.4f}, "
        say(f"{label}: {trained * bool(options.steps)}saved in {run.folder}")


def build_trainer(
    recipe: Recipe,
    definition: Definition,
    optimizer: Component,
    hardware: Hardware,
    steps: int,
    share: int,
    micro_batch: int | None,
) -> Trainer:
    """`share` is this rank's number of images a step."""
    footprint = definition.footprint
    if definition.kind == "student":
        footprint = footprint._replace(activations=EXAMPLES_AN_IMAGE * footprint.activations)
    trainer = Trainer(
        recipe, definition, optimizer, hardware, memory.micro_batch(footprint, hardware, share, micro_batch)
    )
    # Judged by the whole run and not by what is left, so that a resumed run rounds as an unbroken one does.
    if hardware.should_compile(footprint.activations, passes=steps * share):
        say_once(COMPILING)
        trainer.model.compile_blocks()
    return trainer


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, so that the host runs ahead of a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
