"""What every reader returns."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Picture(NamedTuple):
    position: int
    name: str
    content: bytes | np.ndarray
    """An image file, or uint8 pixels as height × width or height × width × 3."""


class Source(NamedTuple):
    labels: np.ndarray
    class_names: list[str]
    pictures: Iterable[Picture]
    """One for each label, in any order."""


def from_array(pixels: np.ndarray, labels: np.ndarray, class_names: list[str]) -> Source:
    return Source(labels, class_names, (Picture(i, f"image {i}", image) for i, image in enumerate(pixels)))
