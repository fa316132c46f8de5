"""How fast this machine does each kind of work, from timing the real code for a few seconds on made-up images."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.evaluation.extractors.classifier import BATCH_SIZE, MOST_STEPS, updater
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.networks.classifier import Classifier
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.generate import draw
from cfg_guidance.sampling.generator import SampleGenerator
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.store.records import DataSummary, Encoding, WeightsSummary
from cfg_guidance.training.loop import build_trainer
from cfg_guidance.training.run import Training
from cfg_guidance.workflows.planning.needs import batch_share
from cfg_guidance.workflows.planning.progress import Column, TableProgress

TIMED_SECONDS, FEWEST_TIMINGS = 3, 2
TIMED_T = 4


class Throughput:
    """Seconds for one unit of each kind of work, each timed when it is first asked for."""

    def __init__(self, table: TableProgress):
        self.table, self.settings, self.device = table, table.settings, table.hardware.device
        data = self.settings.data
        self.shape = (data.channels, data.resolution, data.resolution)
        self._steps: dict[str, float] = {}
        self._passes: dict[str, float] = {}

    def training_step(self, training: Training) -> float:
        """Runs that differ only in what costs nothing, such as a seed, are timed once."""
        options = training.options
        alike = spell([_network_of(training.definition), training.optimizer.record, options.batch_size])
        if alike not in self._steps:
            self._steps[alike] = self._time_step(training)
        return self._steps[alike]

    def sampling_pass(self, definition: Definition) -> float:
        if (alike := _network_of(definition)) not in self._passes:
            column = next(each for each in self.table.columns if _network_of(each.definition) == alike)
            self._passes[alike] = self._time_pass(column)
        return self._passes[alike]

    def _time_step(self, training: Training) -> float:
        # Only the shape of the data matters to the speed, and the data may not be prepared yet.
        start, summary = self.table.starts[training], DataSummary.model_construct(classes=self.table.definition.labels)
        recipe = start.record.recipe if start else training.recipe(summary, self.table.hardware.precision)
        definition, options = training.definition_for(summary.classes, recipe), training.options
        share, hardware = batch_share(training, self.settings.ranks), self.table.hardware.at(recipe.train.precision)
        trainer = build_trainer(
            recipe, definition, training.optimizer, hardware, options.steps, share, options.micro_batch
        )
        # The paper's batch would take minutes on a CPU. One micro-batch and two tell what each further one costs.
        size, parts = trainer.micro_batch, math.ceil(share / trainer.micro_batch)
        if parts <= 2:
            return self._time(trainer.update, *self._batch(share))
        one, two = (self._time(trainer.update, *self._batch(count * size)) for count in (1, 2))
        return one + (parts - 1) * max(two - one, one / 2)

    def _time_pass(self, column: Column) -> float:
        # Zeroed layers would draw less power, and so run faster.
        weights = column.definition.build().state_dict()
        weights |= {
            name: value + 0.01 * torch.randn_like(value)
            for name, value in weights.items()
            if value.ndim > 1 and value.is_floating_point()
        }
        # The decoder is timed apart, since it runs once for all of a sample's passes.
        definition = replace(column.definition, encoding=Encoding(), image_shape=column.definition.z_shape)
        model = Pretrained(definition, weights, WeightsSummary(digest="", name=""), has_null=True)
        parts = PACKAGED.component("guidance", "cfg"), PACKAGED.component("sampler", "ancestral", {"v": 0.0})
        job = SamplingJob.of(
            *parts,
            spacing=column.definition.spacing,
            w=0,
            T=TIMED_T,
            num_samples=math.ceil(self.settings.num_samples / self.settings.ranks),
            seed=0,
            precision="",
        )
        generator = SampleGenerator(model, None, column.hardware, [job], self.settings.sample_batch)
        generator.passes, size = self.table.passes // self.settings.ranks, generator.at_once(job)
        predictor, labels = generator.predictors[0], self._batch(size)[1].cpu()
        return self._time(lambda: list(draw(predictor, job, labels, size))) / (size * TIMED_T)

    @cached_property
    def decoded_image(self) -> float:
        definition = self.table.definition
        if not definition.encoding.is_latent:
            return 0
        x = torch.randn(16 if self.device.type == "cuda" else 1, *definition.z_shape, device=self.device)
        return self._time(definition.codec.decode, x, share=1 / 3) / len(x)

    @cached_property
    def extracted_image(self) -> float:
        extractor = self.table.extractor
        pixels = self._batch(4 * extractor.batch_size)[0]
        return self._time(extractor.tally, [pixels], share=1 / 3) / len(pixels)

    @cached_property
    def classifier_step(self) -> float:
        channels, resolution, _ = self.shape
        network = Classifier(resolution=resolution, image_channels=channels, num_classes=self.table.definition.labels)
        update = updater(network.to(self.device), MOST_STEPS)
        return self._time(update, *self._batch(BATCH_SIZE), share=1 / 3)

    def _batch(self, size: int) -> tuple[Tensor, Tensor]:
        pixels = torch.randint(256, (size, *self.shape), dtype=torch.uint8, device=self.device)
        return pixels, torch.randint(self.table.definition.labels, (size,), device=self.device)

    def _time(self, work: Callable[..., object], *arguments: object, share: float = 1) -> float:
        def once() -> float:
            started = time.perf_counter()
            work(*arguments)
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter() - started

        once()  # The first call compiles, and picks kernels.
        timings = [once() for _ in range(FEWEST_TIMINGS)]
        while sum(timings) < share * TIMED_SECONDS:
            timings.append(once())
        return statistics.fmean(timings)


def _network_of(definition: Definition) -> str:
    return spell([definition.kind, definition.model.name, definition.model.parameters])
