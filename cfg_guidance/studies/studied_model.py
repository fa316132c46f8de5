"""The trained model that the studies look at, and what they share of it: its data and its guided samples."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.components.component import Component
from cfg_guidance.data.cache import Dataset
from cfg_guidance.diffusion.context import Context, Model, with_null_from
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.pixels import from_uint8
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.evaluation.cell import ScoredWeights
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.models.definition import Predictor
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.class_shares import sample_labels
from cfg_guidance.sampling.generator import SampleGenerator, SampleReader, samples_place
from cfg_guidance.sampling.guides import Guide
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.store.cells import Z_95, Sampling
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import Recipe
from cfg_guidance.store.shards import items_saved

NEEDS_NULL = (
    "compares the conditional model with the unconditional one, and this model has only one of them, as with "
    "p_uncond=0. Choose another model, or add guide=<an unconditional network>"
)


def mean_of(values: Tensor) -> tuple[float, float]:
    """With half the width of its 95% interval."""
    return float(values.double().mean()), Z_95 * float(values.double().std()) / math.sqrt(len(values))


def percent_of(flags: Tensor) -> tuple[float, float]:
    """With the half-width of Agresti and Coull, which is not zero when all or none are set."""
    share = (int(flags.sum()) + 2) / (len(flags) + 4)
    return 100 * float(flags.double().mean()), 100 * Z_95 * math.sqrt(share * (1 - share) / (len(flags) + 4))


class StudyInputs(NamedTuple):
    """Each is loaded once, and only if a study asks for it."""

    dataset: Callable[[], Dataset | None]
    """A lone model may have none."""
    generator: Callable[[], SampleGenerator]
    extractor: Callable[[], Extractor]
    noisy_classifier: Callable[[], Guide | None]
    held_out: Callable[[], Dataset | None]
    optimizer: Callable[[], Component]


@dataclass
class StudiedModel:
    model: Pretrained
    null_guide: Guide | None
    """The unconditional network that stands in for its null class."""
    hardware: Hardware
    load: StudyInputs
    run: Run
    cache: Path
    heldout: Path | None
    sample_batch: int | None
    keep_samples: bool
    ws: list[float]
    seed: int
    count: int
    sized: bool
    """Whether `count` replaces each study's own number."""

    def __post_init__(self) -> None:
        self.weights, self.definition = ScoredWeights.of(self.run, self.model), self.model.definition
        self.recipe = self.weights.recipe if isinstance(self.weights.recipe, Recipe) else None
        self.classes, self._unkept = self.definition.labels, self.run.shards_of(self.weights.step) / "studies"
        self.has_null = self.model.has_null_class or bool(self.null_guide)
        # The studies compare each class with itself, so all have equal shares, whatever the data's are.
        self._labels = partial(sample_labels, shares=[1] * self.classes, seed=self.seed)
        self.labels, self._exact = self._labels(self.count), dict[str, Predictor]()
        self.batch_size = 2 * memory.sample_batch(
            self.model.definition.footprint, self.hardware, 10**6, self.sample_batch
        )

    def at_most(self, usual: int) -> int:
        """Images for a study that is too dear for all of them, unless num_samples asks for more."""
        return self.count if self.sized else min(self.count, usual)

    def lacks_null(self) -> str | None:
        return None if self.has_null else NEEDS_NULL

    def inputs(self) -> list[object]:
        """What decides a study's result, beside the weights and its own inputs. A run has only its code."""
        others: list[object] = [self.null_guide and self.null_guide.summary.digest, self.definition.code]
        if not self.recipe:
            others.append(
                self.dataset.summary.digest if self.dataset else self._plainest.sampling.identity("num_samples")
            )
        if self.definition.codec.summary:
            others.append(self.definition.codec.summary.digest)
        return list(filter(None, others))

    @property
    def dataset(self) -> Dataset | None:
        return self.load.dataset()

    @cached_property
    def eps(self) -> Model:
        return self.in_batches(self._with_null(lambda model: model.ready(self.hardware)))

    def _with_null(self, ready: Callable[[Pretrained], Model]) -> Model:
        model = ready(self.model)
        return with_null_from(ready(self.null_guide.model), model, self.classes) if self.null_guide else model

    def encoded(self, pixels: Tensor) -> Tensor:
        return self.definition.codec.encode(from_uint8(pixels.to(self.hardware.device)))

    def in_batches(self, predictor: Model) -> Model:
        """For any number of rows. It is not compiled, since their number varies."""

        def model(*inputs: Tensor) -> Tensor:
            parts = zip(*(each.split(self.batch_size) for each in inputs), strict=True)
            return torch.cat([predictor(*part) for part in parts])

        return model

    def for_gradients(self, logsnr: Tensor, count: int, guide: Guide | None = None) -> Iterator[tuple[Tensor, Context]]:
        """Batches of noised typical images. The networks are in fp32, since rounding would swamp what is measured."""
        hardware = self.hardware.at("fp32")
        size = memory.micro_batch(self.model.definition.footprint, hardware, count, self.sample_batch)

        def exact(model: Pretrained) -> Predictor:
            if model.key not in self._exact:
                self._exact[model.key] = model.ready(hardware)
            return self._exact[model.key]

        model, second, pixels = (
            self._with_null(exact),
            exact(guide.model) if guide else None,
            self.typical_images(count),
        )
        alpha, sigma = alpha_sigma(logsnr)
        for positions in torch.arange(count).split(size):
            x, noise, c = (
                self.encoded(pixels[positions]),
                self.noise(positions),
                self.labels[positions].to(hardware.device),
            )
            z = alpha * x + sigma * noise.normal(*x.shape[1:])
            yield z, Context(model, c, num_classes=self.classes, levels=logsnr[None], noise=noise, guide=second)

    def within_range(self, logsnrs: Sequence[float]) -> Tensor:
        low, high = self.definition.spacing.narrowed(min(logsnrs), max(logsnrs))
        return torch.tensor([each for each in logsnrs if low <= each <= high])

    def noise(self, positions: Tensor) -> Noise:
        return Noise(self.seed, Purpose.STUDIES, positions.to(self.hardware.device))

    def real_rows(self, dataset: Dataset, count: int) -> np.ndarray:
        """Training images with the labels of the first samples, each once if its class has enough."""
        if not self.definition.classes:
            return np.linspace(0, len(dataset.labels) - 1, count).round().astype(int)
        return dataset.pick(self.labels[:count].numpy(), np.arange(count) // self.classes)

    def typical_images(self, count: int) -> Tensor:
        """With the labels of the first samples. `typical_name` says what they are."""
        if self.dataset:
            return torch.from_numpy(self.dataset.images(self.real_rows(self.dataset, count)))
        return self.samples(count, [self._plainest])[self._plainest.sampling.w]

    @property
    def typical_name(self) -> str:
        return "training images" if self.dataset else f"samples of its own at w = {spell(self._plainest.sampling.w)}"

    @property
    def _plainest(self) -> SamplingJob:
        return min(self.load.generator().jobs, key=lambda job: abs(job.sampling.w))

    @property
    def jobs(self) -> list[Sampling]:
        return [job.sampling for job in self.load.generator().jobs]

    @property
    def protocol(self) -> str:
        job = self.jobs[-1]
        return f"{job.method}, {job.sampler_label} sampler, T={job.T}, seed {job.seed}, {job.precision}"

    def samples(self, count: int, jobs: Sequence[SamplingJob] = ()) -> dict[float, Tensor]:
        """The first so many for each w, as 8-bit pixels, on the same noise and labels. None is drawn twice."""
        generator, found = self.load.generator(), {}
        for job in jobs or generator.jobs:
            kept = self.run.samples_folder(job.sampling, self.weights.weights_digest)
            folder = samples_place(kept, self._unkept / kept.name, count, keep=self.keep_samples)
            require_disk(
                folder, (count - items_saved(folder, count)) * self.weights.image_values, "the studies' samples"
            )
            (shards := generator.shards(folder, job, self._labels, count)).fill(wait=True)
            found[job.sampling.w] = torch.cat(list(SampleReader(shards)))
        return found

    @contextmanager
    def held(self) -> Iterator[None]:
        """Within it the checkpoint is kept. Samples that are not to be kept stay only if the studies are cut short."""
        with self.run.pinned(self.weights.step):
            yield
            shutil.rmtree(self._unkept, ignore_errors=True)
