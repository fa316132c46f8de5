"""ADM's reference .npz: `mu` and `sigma` of a whole set, and in `arr_0` a few images for precision and recall."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from zipfile import is_zipfile

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.data.array_files import arrays_in
from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import Extractor, Measured
from cfg_guidance.evaluation.sample_set import SampleSet
from cfg_guidance.evaluation.statistics import Moments, frechet_distance
from cfg_guidance.runtime.files import digest_file
from cfg_guidance.store.cells import ReferenceSummary
from cfg_guidance.store.folders import reference_path
from cfg_guidance.store.tensor_files import cached_tensors

ADM_IMAGES = 10_000


def is_npz_of_statistics(path: Path) -> bool:
    with damage_reported(path):
        is_npz = path.is_file() and is_zipfile(path) and Tree(path).names == [f"{path.stem}.npz"]
        return is_npz and {"mu", "sigma"} <= _shapes(path).keys()


def _shapes(path: Path) -> dict[str | None, tuple[int, ...]]:
    with path.open("rb") as file:
        return {array.key: array.shape for array in arrays_in(f"{path.stem}.npz", file)}


class StatisticsFile:
    def __init__(self, path: Path, data: DataOptions, extractor: Extractor, cache: Path):
        """`data` is the shape of the samples."""
        self.path, self.extractor, self.cache = path, extractor, cache
        self.data = data.model_copy(update={"path": path})
        shapes, name, width = _shapes(path), extractor.summary.name, extractor.dimensions
        self.images, *image_shape = shapes.get("arr_0", [0])
        # The file does not say where it came from, but ADM's have a name and a shape of their own.
        is_adms = "mu_s" in shapes and (path.name.startswith("VIRTUAL_") or self.images == ADM_IMAGES)
        if is_adms and not extractor.summary.standard:
            raise UserError(
                f"reference={path} holds ADM's statistics from the standard Inception network, not from {name}. "
                "Use extractor=inception with its standard weights, or give the real images as the reference"
            )
        if [[side for side in shapes[key] if side > 1] for key in ("mu", "sigma")] != [[width], [width, width]]:
            raise UserError(
                f"reference={path} comes from another extractor: its mu has shape {shapes['mu']}, and {name} gives "
                f"{width} features. Use the extractor that made it, or give the real images as the reference"
            )
        if self.images and image_shape.count(data.resolution) < 2:
            raise UserError(
                f"reference={path} is for images of shape {tuple(image_shape)}, and the samples have "
                f"{data.resolution} px. Give the reference of that size"
            )
        description = f"the statistics in {path.name}" + ", which does not record their network" * (not is_adms)
        self.summary = ReferenceSummary(
            digest=digest_file(path), description=description, recipe="adm" if is_adms else "unknown"
        )

    @cached_property
    def measured(self) -> Measured:
        with damage_reported(self.path), np.load(self.path) as file:
            keys = ["mu", "sigma", *(["mu_s", "sigma_s"] if "sigma_s" in file else [])]
            tensors = {key: torch.from_numpy(file[key].astype(np.float64).squeeze()) for key in keys}
        if not all(value.isfinite().all() for value in tensors.values()):
            raise UserError(f"reference={self.path} has statistics that are not finite. Compute them again")
        if self.images > 1:
            tensors |= cached_tensors(self._features_path, self._measure_images)
        return Measured.of(tensors)

    def floor(self, num_samples: int, shares: Sequence[int]) -> float | None:
        """From the file's own images, if it has that many."""
        if self.measured.features is None or num_samples > self.images:
            return None
        moments = Moments()
        moments.add(self.measured.features[np.random.RandomState(0).permutation(self.images)[:num_samples]])
        return frechet_distance(moments.gaussian(), self.measured.gaussian)

    def images_left(self, num_samples: int, shares: Sequence[int]) -> int:
        return 0 if self._features_path.exists() else self.images

    @property
    def _features_path(self) -> Path:
        return reference_path(
            self.cache, self.summary, self.extractor.summary, "images" + "-grey" * (self.data.channels == 1)
        )

    def _measure_images(self) -> dict[str, Tensor]:
        images = SampleSet(self.path, self.data, resize=True)
        tally = images.tally(self.extractor, range(self.images), "Reference")
        images.refuse_faults()
        return {"pooled": self.extractor.combine([tally]).tensors()["pooled"]}
