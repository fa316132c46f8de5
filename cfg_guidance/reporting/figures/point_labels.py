"""Names for points of a curve, each put where it covers nothing."""

from itertools import pairwise, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.transforms import Bbox

from cfg_guidance.reporting.figures.drawing import DPI, POINTS, TEXT_SIZE
from cfg_guidance.reporting.lettering import width_of

POINT = DPI / POINTS
"""In pixels, which is the unit of all places here."""
DISTANCES = [8, 12, 17, 23, 30, 40, 55]
DIRECTIONS = np.radians([135, 315, 180, 0, 90, 270, 45, 225, 112, 292, 157, 337, 67, 247, 22, 202])
CLEARANCE = 3 * POINT
"""More than a marker's radius."""


def label_points(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    """The most important first, since a label for which there is no room is left out. The layout must be final.

    A thin line joins each label to its point, because other curves may be as near.
    """
    ink, taken, to_data = _ink(axes), list[Bbox](), axes.transData.inverted()
    for text, point in points.items():
        start = axes.transData.transform(point)
        half = np.array([width_of(text, TEXT_SIZE), 1.2 * TEXT_SIZE]) * POINT / 2
        places = []
        for distance, angle in product(DISTANCES, DIRECTIONS):
            direction = np.array([np.cos(angle), np.sin(angle)])
            end = start + distance * POINT * direction
            centre = end + direction * np.min((half + POINT) / np.maximum(np.abs(direction), 1e-9))
            box, leader = Bbox([centre - half, centre + half]), _along(start + 2 * POINT * direction, end)
            is_inside = axes.bbox.count_contains(box.padded(POINT).corners()) == 4
            if (
                is_inside
                and not _holds(box.padded(CLEARANCE), ink)
                and not any(other.overlaps(box) or _holds(other, leader) for other in taken)
            ):
                crossings = _crossings(leader[len(leader) // 4 :], ink)
                places.append((distance + 8 * crossings, centre, box, leader))
            if places and min(place[0] for place in places) <= distance:
                break
        if places:
            _, centre, box, leader = min(places, key=lambda place: place[0])
            x, y = to_data.transform(centre)
            axes.text(x, y, text, ha="center", va="center")
            axes.plot(*to_data.transform(leader[[0, -1]]).T, color="0.2", linewidth=0.4, scalex=False, scaley=False)
            taken.append(box.padded(CLEARANCE / 2))
            ink = np.vstack([ink, leader])


def _ink(axes: Axes) -> np.ndarray:
    """Places along every curve and error bar."""
    paths = [line.get_transform().transform(line.get_xydata()) for line in axes.lines]
    for bars in axes.collections:
        if isinstance(bars, LineCollection):
            paths += [axes.transData.transform(segment) for segment in bars.get_segments()]
    # A bar that reaches below zero on a logarithmic axis ends very far away.
    paths = [np.clip(path, axes.bbox.min, axes.bbox.max) for path in paths]
    return np.vstack([*paths, *(_along(a, b) for path in paths for a, b in pairwise(path))])


def _along(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.linspace(start, end, 2 + int(np.linalg.norm(end - start) / POINT))


def _holds(box: Bbox, places: np.ndarray) -> bool:
    return bool(box.count_contains(places))


def _crossings(leader: np.ndarray, ink: np.ndarray) -> int:
    """How many of the leader's places lie on something else."""
    near = ink[((ink > leader.min(axis=0) - POINT) & (ink < leader.max(axis=0) + POINT)).all(axis=1)]
    return int((np.linalg.norm(leader[:, None] - near, axis=2) < POINT).any(axis=1).sum())
