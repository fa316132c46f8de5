"""The samples that the page shows for each model and w."""

import io
import math
from dataclasses import dataclass

import numpy as np

from cfg_guidance.reporting.figures.samples import Strip, fullest_first, fullest_strip, preview_of, spread_over_w
from cfg_guidance.reporting.grids import enlarged, gap_for, spaced
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.runtime.spelling import spell

MOST_SLIDERS = 12
FEWEST_PICTURES = 3
SMALLEST_SIDE = 32
"""Smaller samples are enlarged, so that the gaps can be in proportion."""


@dataclass(frozen=True)
class Slider:
    """The first samples of each w, on one seed's noise."""

    title: str
    classes: list[str]
    pictures: dict[str, bytes]
    """PNG files, by w."""


def sliders_of(panel: Panel, budget: int) -> list[Slider]:
    """The first has fewer values of w if it must, and others follow while their pictures fit in `budget` bytes."""
    sliders: list[Slider] = []
    series = panel.series()
    for each in fullest_first(series):
        strip = fullest_strip(each)
        while not sliders and len(strip) > FEWEST_PICTURES and _size(strip) > budget:
            strip = spread_over_w(strip, len(strip) - 1)
        if len(sliders) == MOST_SLIDERS or (sliders and _size(strip) > budget):
            break
        if strip:
            budget -= _size(strip)
            cell = strip[0][0]
            name = each.label if len(series) > 1 else f"{cell.recipe.label}, {each.method}"
            pictures = {
                spell(own.sampling.w): _with_gaps(preview_of(own, path), own.preview_classes) for own, path in strip
            }
            sliders.append(Slider(f"{name}, seed {cell.sampling.seed}", cell.preview_classes, pictures))
    return sliders


def _size(strip: Strip) -> int:
    return sum(path.stat().st_size for _, path in strip)


def _with_gaps(pixels: np.ndarray, classes: list[str]) -> bytes:
    pixels, file = enlarged(pixels, math.ceil(SMALLEST_SIDE / pixels.shape[2])), io.BytesIO()
    spaced(pixels, len(classes), gap_for(pixels.shape[2])).save(file, "png", compress_level=3)
    return file.getvalue()
