"""EDM2's reference .pkl: the mean and covariance of a whole set's Inception features, and of its DINOv2 ones."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from cfg_guidance.data.options import DataOptions
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import Extractor, Measured
from cfg_guidance.runtime.files import digest_file
from cfg_guidance.store.cells import ReferenceSummary
from cfg_guidance.store.pickles import load_pickle

VIT_L_FEATURES = 1024


class Edm2Statistics:
    """It has no images, and so gives no floor, precision or recall."""

    def __init__(self, path: Path, data: DataOptions, extractor: Extractor):
        """`data` is the shape of the samples."""
        content, name, width = load_pickle(path), extractor.summary.name, extractor.dimensions
        if not isinstance(content, dict) or not content.keys() & {"fid", "fd_dinov2"}:
            raise UserError(f"reference={path} is not a file of EDM2's statistics, such as its img64.pkl")
        is_dinov2 = extractor.summary.choice == "dinov2" and width == VIT_L_FEATURES
        if not extractor.summary.standard and not is_dinov2:
            raise UserError(
                f"reference={path} holds EDM2's statistics, which are not from {name}. Use extractor=inception or "
                "extractor=dinov2 with the standard weights, or give the real images as the reference"
            )
        if (named := re.fullmatch(r"img(\d+)", path.stem)) and int(named[1]) != data.resolution:
            raise UserError(
                f"reference={path} is for images of {named[1]} px, and the samples have {data.resolution} px. Give "
                "the reference of that size"
            )
        kind = "fd_dinov2" if is_dinov2 else "fid"
        found = content[kind] if isinstance(content.get(kind), dict) else {}
        for key, shape in [("mu", (width,)), ("sigma", (width, width))]:
            array = found.get(key)
            if not (isinstance(array, np.ndarray) and array.shape == shape and np.isfinite(array).all()):
                raise UserError(
                    f"reference={path} has no finite {kind} statistics for the {width:,} features of {name}"
                )
        self.measured = Measured.of({key: torch.tensor(found[key], dtype=torch.float64) for key in ("mu", "sigma")})
        description = f"the statistics in {path.name}"
        self.summary = ReferenceSummary(digest=digest_file(path), description=description, recipe="adm")

    def floor(self, num_samples: int, shares: Sequence[int]) -> None:
        return None

    def images_left(self, num_samples: int, shares: Sequence[int]) -> int:
        return 0
