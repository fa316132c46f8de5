"""From one image as it was stored to the square of pixels that is trained on."""

import io
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from cfg_guidance.data.source import Content
from cfg_guidance.settings import DataSettings

MOST_PIXELS = 150_000_000


def decode(content: Content, data: DataSettings) -> Image.Image:
    """In 8-bit colour or grey, as data.channels says. Alpha is dropped."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some of ImageNet has broken EXIF, over pixels that are fine.
        image = Image.open(io.BytesIO(content)) if isinstance(content, bytes) else Image.fromarray(content)
        if image.width * image.height > MOST_PIXELS:  # Known from the header, before any decoding.
            raise ValueError(f"{image.width} x {image.height} is past the limit of {MOST_PIXELS:,} pixels")
        image.load()
        if data.upright:
            with suppress(Exception):  # EXIF that cannot be read says nothing about which way is up.
                ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip at 255 and not scale.
            image = Image.fromarray(np.round(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        mode = "RGB" if data.channels == 3 else "L"
        return image if image.mode == mode else image.convert(mode)


def to_pixels(image: Image.Image, data: DataSettings) -> np.ndarray:
    """uint8, channels × resolution × resolution."""
    if data.resize == "adm":
        image = adm_resize(image, data.resolution)
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image if image.width == image.height else image.crop((left, top, left + side, top + side))
    return area_resize(np.atleast_3d(np.asarray(square)), data.resolution).transpose(2, 0, 1)


def adm_resize(image: Image.Image, resolution: int) -> Image.Image:
    """Brings the short side to the resolution: halves with a box filter while it can, then goes bicubic."""
    while min(image.size) >= 2 * resolution:
        image = image.resize((image.width // 2, image.height // 2), Image.Resampling.BOX)
    factor = resolution / min(image.size)
    return image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.BICUBIC)


def area_resize(square: np.ndarray, resolution: int) -> np.ndarray:
    """Each new pixel is the mean of the area it covers, in integers, so that every machine agrees.

    Pillow's box filter is not this: it counts a pixel that is partly covered as in or out.
    """
    side, _, channels = square.shape
    if side == resolution:
        return square
    overlap = _overlap(side, resolution)
    rows = (overlap @ square.reshape(side, -1)).reshape(resolution, side, channels)
    sums = overlap @ rows.transpose(1, 0, 2).reshape(side, -1).astype(np.int64)
    means = (2 * sums + side**2) // (2 * side**2)
    return means.astype(np.uint8).reshape(resolution, resolution, channels).transpose(1, 0, 2)


@lru_cache(maxsize=1024)
def _overlap(side: int, resolution: int) -> Any:
    """How much of each old pixel lies in each new one, in 1/resolution of an old pixel. Rows sum to `side`."""
    from scipy.sparse import csr_array  # Slow to import, and images of the right size do without.

    new, old = np.arange(resolution)[:, None] * side, np.arange(side) * resolution
    return csr_array((np.minimum(new + side, old + resolution) - np.maximum(new, old)).clip(0).astype(np.int32))
