"""Samples laid out as one lossless image."""

import math

import numpy as np
from PIL import Image

GAP = 8


def tile(pixels: np.ndarray, columns: int) -> Image.Image:
    """uint8 images, N × channels × side × side, row by row."""
    count, channels, side, _ = pixels.shape
    rows = math.ceil(count / columns)
    padded = np.pad(pixels, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    grid = padded.reshape(rows, columns, channels, side, side).transpose(0, 3, 1, 4, 2)
    grid = grid.reshape(rows * side, columns * side, channels)
    return Image.fromarray(grid if channels == 3 else grid[..., 0])


def side_by_side(panels: list[Image.Image]) -> Image.Image:
    width, height = panels[0].size
    sheet = Image.new(panels[0].mode, (len(panels) * (width + GAP) - GAP, height), "white")
    for i, panel in enumerate(panels):
        sheet.paste(panel, (i * (width + GAP), 0))
    return sheet
