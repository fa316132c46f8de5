"""Samples laid out as one lossless image."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from cfg_guidance.reporting.lettering import font, shortened, width_of

SMALLEST_SIDE = 48
"""Smaller samples are enlarged by a whole factor, to leave room for a name under each."""
GAP_BETWEEN_GRIDS = 24


def tile(pixels: np.ndarray, columns: int) -> Image.Image:
    """uint8 images, N × channels × side × side, row by row with no gaps. This is how pictures are stored."""
    count, channels, side, _ = pixels.shape
    rows = math.ceil(count / columns)
    padded = np.pad(pixels, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    grid = padded.reshape(rows, columns, channels, side, side).transpose(0, 3, 1, 4, 2)
    grid = grid.reshape(rows * side, columns * side, channels)
    return Image.fromarray(grid if channels == 3 else grid[..., 0])


def untile(picture: Image.Image, columns: int) -> np.ndarray:
    """The reverse of `tile`."""
    grid = np.atleast_3d(np.asarray(picture if picture.mode == "L" else picture.convert("RGB")))
    side, channels = picture.width // columns, grid.shape[2]
    return grid.reshape(-1, side, columns, side, channels).transpose(0, 2, 4, 1, 3).reshape(-1, channels, side, side)


def enlarged(pixels: np.ndarray, factor: int) -> np.ndarray:
    return pixels.repeat(factor, axis=2).repeat(factor, axis=3)


def gap_for(side: int) -> int:
    """Wide enough not to be taken for a white stroke of a small image."""
    return max(1, min(side // 7, 12))


def spaced(pixels: np.ndarray, columns: int, gap: int) -> Image.Image:
    """As `tile`, with a white gap to the right of each image and under it."""
    missing = -len(pixels) % columns
    return tile(np.pad(pixels, [(0, missing), (0, 0), (0, gap), (0, gap)], constant_values=255), columns)


def labelled(pixels: np.ndarray, columns: int, title: str, names: Sequence[str]) -> Image.Image:
    """With gaps, a title, and each image's class under it."""
    pixels = enlarged(pixels, math.ceil(SMALLEST_SIDE / pixels.shape[2]))
    side = pixels.shape[2]
    gap, size = gap_for(side), max(10, side // 12)
    heading, caption = 2 * size + gap, size + gap if any(names) else 0
    starts = range(0, len(pixels), columns)
    width = max(columns * (side + gap) + gap, math.ceil(width_of(title, size + 3)) + 3 * gap)
    sheet = Image.new("RGB", (width, heading + len(starts) * (side + gap + caption)), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((gap, heading / 2), shortened(title, width - gap, size + 3), "black", font(size + 3), "lm")
    short = {name: shortened(name, side, size) for name in set(names)}
    for row, start in enumerate(starts):
        top = heading + row * (side + gap + caption)
        sheet.paste(spaced(pixels[start : start + columns], columns, gap), (gap, top))
        for column, name in enumerate(names[start : start + columns]):
            pen.text((gap + column * (side + gap) + side / 2, top + side + 1), short[name], "black", font(size), "ma")
    return sheet


def side_by_side(grids: list[Image.Image]) -> Image.Image:
    pitch = max(grid.width for grid in grids) + GAP_BETWEEN_GRIDS
    sheet = Image.new("RGB", (len(grids) * pitch - GAP_BETWEEN_GRIDS, max(grid.height for grid in grids)), "white")
    for i, grid in enumerate(grids):
        sheet.paste(grid, (i * pitch, 0))
    return sheet
