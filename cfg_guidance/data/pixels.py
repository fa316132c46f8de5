"""From one image as it was stored to the square of pixels that is trained on."""

import io
import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from cfg_guidance.settings import DataSettings


def to_pixels(content: bytes | np.ndarray, data: DataSettings) -> np.ndarray:
    """uint8, channels × resolution × resolution."""
    image = _decode(content, data.upright) if isinstance(content, bytes) else Image.fromarray(content)
    pixels = np.atleast_3d(np.asarray(image.convert("RGB" if data.channels == 3 else "L")))
    return area_resize(centre_crop(pixels), data.resolution).transpose(2, 0, 1)


def _decode(content: bytes, upright: bool) -> Image.Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some of ImageNet has broken EXIF, over pixels that are fine.
        image: Image.Image = Image.open(io.BytesIO(content))
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip at 255 and not scale.
            return Image.fromarray(np.round(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        return image.convert("RGB") if image.mode == "P" else image


def centre_crop(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    return pixels[top : top + side, left : left + side]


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
