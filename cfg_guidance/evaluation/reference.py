"""What samples are scored against: real images, or statistics of them that someone else computed."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.prepare import prepare
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.edm2_statistics import Edm2Statistics
from cfg_guidance.evaluation.extractor import Extractor, Measured
from cfg_guidance.evaluation.statistics import frechet_distance
from cfg_guidance.evaluation.statistics_file import StatisticsFile, is_npz_of_statistics
from cfg_guidance.models.fetching import fetched
from cfg_guidance.runtime.fields import Location
from cfg_guidance.sampling.class_shares import sample_labels
from cfg_guidance.store.cells import ReferenceSummary
from cfg_guidance.store.folders import content_key, reference_path
from cfg_guidance.store.shards import Shards, items_saved
from cfg_guidance.store.tensor_files import Tensors, load_cached, save_sealed

KEPT_FOR_PRECISION = 10_000
# Few, because a shard holds whole covariances: 66 MB for Inception.
SHARDS, SMALLEST_SHARD = 32, 1024


class Reference(Protocol):
    summary: ReferenceSummary

    @property
    def measured(self) -> Measured: ...

    def floor(self, num_samples: int, shares: Sequence[int]) -> float | None:
        """The FID of that many real images. If they have as many classes as the samples, those have these shares."""

    def images_left(self, num_samples: int, shares: Sequence[int]) -> int:
        """Those that have still to go through the extractor, for `measured` and that floor."""


def reference_bytes(images_left: int, dimensions: int) -> int:
    """The most that statistics and their shards take on disk."""
    covariances = 2 * (1 + min(SHARDS, math.ceil(images_left / SMALLEST_SHARD))) * 8 * dimensions**2
    return images_left and covariances + 2 * 4 * dimensions * min(images_left, KEPT_FOR_PRECISION)


def holds_statistics(path: Path) -> bool:
    return is_npz_of_statistics(path) or (path.is_file() and path.suffix == ".pkl")


def statistics_in(path: Path, data: DataOptions, extractor: Extractor, cache: Path) -> Reference | None:
    """None if it holds images alone."""
    if not holds_statistics(path):
        return None
    return (
        Edm2Statistics(path, data, extractor) if path.suffix == ".pkl" else StatisticsFile(path, data, extractor, cache)
    )


def load_reference(
    source: Location, data: DataOptions, extractor: Extractor, cache: Path, *, resize: bool
) -> Reference:
    """`data` is the shape of the samples, and how to bring real images to it. `resize` allows a set of another size."""
    if found := statistics_in(path := fetched(source), data, extractor, cache):
        return found
    dataset = prepare(data.model_copy(update={"path": path}), cache, need_labels=False)
    side = dataset.summary.stored_side
    if side not in (None, data.resolution) and not resize:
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
        self.summary = ReferenceSummary(digest=data.digest, description=data.describe(), recipe=data.resizing)

    @cached_property
    def measured(self) -> Measured:
        count = len(self.dataset.labels)
        keep = np.zeros(count, bool)  # Evenly spaced in the set's order, which is even across classes.
        keep[np.linspace(0, count - 1, min(count, KEPT_FOR_PRECISION)).round().astype(int)] = True
        on_disk = self.dataset.rows.argsort()
        return Measured.of(self._cached("Reference", self._path("all"), on_disk, keep[on_disk], Measured.tensors))

    def floor(self, num_samples: int, shares: Sequence[int]) -> float:
        """SampleReader with replacement, as a model that replays the data would."""
        real, by_class = self.measured.gaussian, len(shares) == self.dataset.summary.classes
        counts = np.bincount(self.dataset.labels) if by_class else np.array([len(self.dataset.labels)])
        labels = sample_labels(num_samples, shares if by_class else [1], seed=0).numpy()
        within = Noise(0, Purpose.SAMPLING, torch.arange(num_samples)).uniform().numpy() * counts[labels]
        chosen = self.dataset.pick(labels, within.astype(int)) if by_class else within.astype(int)

        def distance(drawn: Measured) -> Tensors:
            return {"fid": torch.tensor(frechet_distance(drawn.gaussian, real), dtype=torch.float64)}

        path = self._floor_path(num_samples, shares)
        return float(self._cached("FID floor", path, chosen, np.zeros(num_samples, bool), distance)["fid"])

    def images_left(self, num_samples: int, shares: Sequence[int]) -> int:
        totals = {self._path("all"): len(self.dataset.labels), self._floor_path(num_samples, shares): num_samples}
        return sum(total - items_saved(path.with_suffix("")) for path, total in totals.items() if not path.exists())

    def _path(self, what: str) -> Path:
        return reference_path(self.cache, self.summary, self.extractor.summary, what)

    def _floor_path(self, num_samples: int, shares: Sequence[int]) -> Path:
        if len(shares) != self.dataset.summary.classes:
            return self._path(f"floor{num_samples}")
        return self._path(f"floor{num_samples}-{'balanced' if len(set(shares)) == 1 else content_key(shares)}")

    def _cached(
        self, label: str, path: Path, chosen: np.ndarray, keep: np.ndarray, reduce: Callable[[Measured], Tensors]
    ) -> Tensors:
        """What `reduce` makes of the chosen images' statistics. Every process that asks takes a share of them."""

        def compute(part: range, bar: tqdm) -> Tensors:
            def batches() -> Iterator[Tensor]:
                for start in part[:: (size := self.extractor.batch_size)]:
                    yield torch.from_numpy(self.dataset.images(rows := chosen[start : min(start + size, part.stop)]))
                    bar.update(len(rows))

            return self.extractor.tally(batches(), torch.from_numpy(keep[part]))

        def write() -> None:
            try:
                self.dataset.verify()  # Here, so that one process does it and not every rank.
            except UserError:
                shutil.rmtree(shards.folder, ignore_errors=True)
                raise
            save_sealed(path, reduce(self.extractor.combine(shards)), path.name)

        size = max(SMALLEST_SHARD, math.ceil(len(chosen) / SHARDS))
        shards = Shards(path.with_suffix(""), label, len(chosen), size, compute)
        shards.finish([path], write, shards.folder, wait=True)
        return load_cached(path)
