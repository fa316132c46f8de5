"""The statistics of the real images, cached by the content of the data and of the extractor."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.generate import balanced_labels
from cfg_guidance.evaluation.metrics import Gaussian, frechet_distance
from cfg_guidance.runtime.console import progress
from cfg_guidance.runtime.store import content_key
from cfg_guidance.runtime.tensor_files import cached_tensors

FORMAT = 1


class Reference:
    """The whole training set, as one extractor sees it."""

    def __init__(self, dataset: Dataset, extractor: Extractor, cache: Path):
        self.dataset, self.extractor, self.cache = dataset, extractor, cache
        everything = np.arange(len(dataset.labels))
        self.gaussian = Gaussian(**self._cached("all", lambda: self._measure("Reference", everything)._asdict()))

    def floor(self, num_samples: int) -> float:
        """The FID of a model that replays training images for a cell's labels: what N alone costs."""

        def compute() -> dict[str, Tensor]:
            labels = balanced_labels(num_samples, self.dataset.summary.classes, seed=0).numpy()
            counts = np.bincount(self.dataset.labels, minlength=self.dataset.summary.classes)
            within = Noise(0, Purpose.SAMPLING, torch.arange(num_samples)).uniform().numpy() * counts[labels]
            by_class = self.dataset.labels.argsort(kind="stable")
            rows = np.sort(by_class[(counts.cumsum() - counts)[labels] + within.astype(int)])
            floor = frechet_distance(self._measure("FID floor", rows), self.gaussian)
            return {"fid": torch.tensor(floor, dtype=torch.float64)}

        return float(self._cached(f"floor{num_samples}", compute)["fid"])

    def _cached(self, what: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        key = content_key(self.dataset.summary.digest, self.extractor.summary.digest)
        return cached_tensors(self.cache / "references" / f"v{FORMAT}-{key}-{what}.safetensors", compute)

    def _measure(self, label: str, rows: np.ndarray) -> Gaussian:
        def batches() -> Iterator[Tensor]:
            with progress(label, len(rows), "image") as bar:
                for start in range(0, len(rows), size := self.extractor.batch_size):
                    yield torch.from_numpy(self.dataset.images[part := rows[start : start + size]])
                    bar.update(len(part))

        return self.extractor.measure(batches())
