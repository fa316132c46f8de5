"""Grids of samples with labelled rows and columns. No pixel is lost or blended."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from cfg_guidance.reporting.figures import captions
from cfg_guidance.reporting.figures.drawing import DPI, POINTS, TEXT_SIZE, WARNING_COLOUR, WIDTH, Drawing
from cfg_guidance.reporting.figures.scores import least_fid
from cfg_guidance.reporting.grids import enlarged, gap_for, spaced, untile
from cfg_guidance.reporting.lettering import shortened, width_of, wrapped
from cfg_guidance.reporting.panels import Panel, Series
from cfg_guidance.reporting.phrases import sentences
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Cell

MOST_ROWS, MOST_PIXELS_ACROSS, FEWEST_COLUMNS = 8, 1280, 4
LARGEST_SAMPLE, LONGEST_LABEL, MARGIN = 60, 66, 3
"""In points."""
LINE = 1.25 * TEXT_SIZE

Strip = list[tuple[Cell, Path]]
"""The stored picture of each w, by rising w."""


def fullest_strip(series: Series) -> Strip:
    """Of one training and one seed, so that only w changes along it."""
    return [(cell, path) for cell, path in max(series.previews().values(), key=len, default=[]) if _is_sound(path)]


def _is_sound(picture: Path) -> bool:
    """A damaged picture costs the report that picture alone."""
    try:
        with Image.open(picture) as stored:
            stored.verify()
    except (OSError, SyntaxError):
        return False
    return True


def fullest_first(series: list[Series]) -> list[Series]:
    """Those with the most values of w, and of them the best."""
    return sorted(series, key=lambda each: (-len(each.cells), least_fid(each)))


def preview_of(cell: Cell, picture: Path) -> np.ndarray:
    with Image.open(picture) as stored:
        return untile(stored, len(cell.preview_classes))


def samples_by_w(panel: Panel, suffix: str) -> Drawing | None:
    series = panel.series()
    if not (chosen := next((each for each in fullest_first(series) if fullest_strip(each)), None)):
        return None
    strip = fullest_strip(chosen)
    cell = strip[-1][0]
    columns = max(FEWEST_COLUMNS, MOST_PIXELS_ACROSS // cell.recipe.image_shape[1])
    classes = cell.preview_classes[:columns]
    strip = spread_over_w(strip, MOST_ROWS if len(classes) > 5 else 6)
    pixels = np.concatenate([preview_of(*each)[: len(classes)] for each in strip])
    ws, warning = [each.sampling.w for each, _ in strip], captions.panel_warning(panel)
    figure = grid_figure(pixels, [f"w = {spell(w)}" for w in ws], classes, warning)
    model = chosen.label if len(series) > 1 else f"{cell.recipe.label}, {chosen.method}"
    caption = sentences(
        f"Samples as the guidance weight w rises, for {model}.",
        f"A column keeps its {'class and its ' if any(classes) else ''}noise (seed {cell.sampling.seed}).",
        "They are the first that were drawn, and were not chosen for their looks.",
        warning and f"{warning}.",
    )
    rows = [
        {"row": row, "column": column, "w": w, "class": name, "seed": cell.sampling.seed}
        for row, w in enumerate(ws, 1)
        for column, name in enumerate(classes, 1)
    ]
    return Drawing(f"samples_by_w{suffix}", figure, caption, rows)


def spread_over_w(strip: Strip, most: int) -> Strip:
    """A sweep is dense at small w, where neighbours look alike, so the ones that are nearest to another go first."""
    strip = list(strip)
    while len(strip) > most:
        places = np.sqrt(np.abs([cell.sampling.w for cell, _ in strip]))
        del strip[1 + int(np.argmin(np.abs(places[2:] - places[:-2])))]
    return strip


def grid_figure(pixels: np.ndarray, rows: Sequence[str], columns: Sequence[str], warning: str = "") -> Figure:
    """The resolution is chosen so that each pixel of a sample is a whole square of the PNG file's pixels."""
    rows = [shortened(name, LONGEST_LABEL, TEXT_SIZE) for name in rows]
    columns = [shortened(name, LONGEST_LABEL, TEXT_SIZE) for name in columns]
    left = max(width_of(name, TEXT_SIZE) for name in rows) + 2 * MARGIN
    room = min((WIDTH * POINTS - left - MARGIN) / len(columns), LARGEST_SAMPLE)
    pixels = enlarged(pixels, math.ceil(0.9 * room * DPI / POINTS / pixels.shape[2]))
    side = pixels.shape[2]
    pitch = side + gap_for(side)
    dpi = 10 * math.ceil(pitch * POINTS / room / 10)  # A multiple of 10 makes the width a whole number of pixels.
    point = dpi / POINTS

    widest = max(width_of(name, TEXT_SIZE) for name in columns)
    is_upright = widest <= pitch / point - MARGIN
    warning = wrapped(warning, 0.95 * WIDTH * POINTS, TEXT_SIZE)
    grid = np.asarray(spaced(pixels, len(columns), pitch - side).convert("RGB"))
    x = int((left * point + WIDTH * dpi - MARGIN * point - grid.shape[1]) / 2)
    y = math.ceil(((LINE if is_upright else widest) + 2 * MARGIN) * point) if any(columns) else 0
    top = y + len(grid)
    height = top + math.ceil((MARGIN + (LINE + 1) * len(warning.splitlines())) * point)

    figure = Figure(figsize=(WIDTH, height / dpi), dpi=dpi)
    FigureCanvasAgg(figure)
    width = round(WIDTH * dpi)
    axes = figure.add_axes((x / width, y / height, grid.shape[1] / width, len(grid) / height))
    axes.imshow(grid, interpolation="none", aspect="auto")
    axes.set_axis_off()
    for i, name in enumerate(rows):
        figure.text((x - MARGIN * point) / width, (top - i * pitch - side / 2) / height, name, ha="right", va="center")
    for i, name in enumerate(columns):
        place = (x + i * pitch + side / 2) / width, (y - point) / height
        figure.text(*place, name, ha="center", va="top", rotation=0 if is_upright else 90)
    if warning:
        figure.text(0.5, 1 - point / height, warning, ha="center", va="top", color=WARNING_COLOUR)
    return figure
