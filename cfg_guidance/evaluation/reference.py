"""What samples are scored against: real images, or statistics of them that someone else computed."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import Extractor, Measured
from cfg_guidance.evaluation.generate import balanced_labels
from cfg_guidance.evaluation.metrics import frechet_distance
from cfg_guidance.evaluation.statistics_file import StatisticsFile, holds_statistics
from cfg_guidance.runtime.console import progress
from cfg_guidance.runtime.records import ReferenceSummary
from cfg_guidance.runtime.store import cache_folder, reference_path
from cfg_guidance.runtime.tensor_files import cached_tensors
from cfg_guidance.settings import DataSettings, Settings

KEPT_FOR_PRECISION = 10_000


class Reference(Protocol):
    summary: ReferenceSummary

    @property
    def measured(self) -> Measured: ...

    def floor(self, num_samples: int, classes: int) -> float | None:
        """The FID of that many real images, balanced as the samples are if they have `classes` even ones."""


def load_reference(path: Path, data: DataSettings, extractor: Extractor, settings: Settings) -> Reference:
    """`data` is the shape of the samples, and how to bring real images to it."""
    cache = cache_folder(settings)
    if holds_statistics(path):
        return StatisticsFile(path, data.resolution, extractor, cache)
    dataset = prepare(data.model_copy(update={"path": path}), cache, need_labels=False)
    side = dataset.summary.stored_side
    if side not in (None, data.resolution) and not settings.was_typed("data.resolution"):
        raise UserError(
            f"reference={path} is a set of {side} px images, and the samples have {data.resolution}. Give a reference "
            f"of that size, or add data.resolution={data.resolution} to have this one resized"
        )
    return RealImages(dataset, extractor, cache)


class RealImages:
    """A whole data set. Its statistics are cached by the content of the data and of the extractor."""

    def __init__(self, dataset: Dataset, extractor: Extractor, cache: Path):
        self.dataset, self.extractor, self.cache = dataset, extractor, cache
        data = dataset.summary
        self.summary = ReferenceSummary(digest=data.digest, description=data.describe(), recipe=data.recipe)

    @cached_property
    def measured(self) -> Measured:
        def compute() -> dict[str, Tensor]:
            count = len(self.dataset.labels)
            keep = np.zeros(count, bool)  # Evenly spaced in the set's order, which is even across classes.
            keep[np.linspace(0, count - 1, min(count, KEPT_FOR_PRECISION)).round().astype(int)] = True
            on_disk = self.dataset.rows.argsort()
            return self._measure("Reference", on_disk, keep[on_disk]).tensors()

        return Measured.of(cached_tensors(self._path("all"), compute))

    def floor(self, num_samples: int, classes: int) -> float:
        """Drawn with replacement, as a model that replays the data would."""
        by_class = classes == self.dataset.summary.classes

        def compute() -> dict[str, Tensor]:
            counts = np.bincount(self.dataset.labels) if by_class else np.array([len(self.dataset.labels)])
            labels = balanced_labels(num_samples, len(counts), seed=0).numpy()
            within = Noise(0, Purpose.SAMPLING, torch.arange(num_samples)).uniform().numpy() * counts[labels]
            chosen = (counts.cumsum() - counts)[labels] + within.astype(int)
            drawn = self._measure("FID floor", chosen, np.zeros(num_samples, bool))
            return {"fid": torch.tensor(frechet_distance(drawn.gaussian, self.measured.gaussian), dtype=torch.float64)}

        return float(cached_tensors(self._path(f"floor{num_samples}{'-balanced' * by_class}"), compute)["fid"])

    def _path(self, what: str) -> Path:
        return reference_path(self.cache, self.summary, self.extractor.summary, what)

    def _measure(self, label: str, chosen: np.ndarray, keep: np.ndarray) -> Measured:
        def batches() -> Iterator[Tensor]:
            with progress(label, len(chosen), "image") as bar:
                for start in range(0, len(chosen), size := self.extractor.batch_size):
                    yield torch.from_numpy(self.dataset.images(part := chosen[start : start + size]))
                    bar.update(len(part))

        return self.extractor.measure(batches(), torch.from_numpy(keep))
