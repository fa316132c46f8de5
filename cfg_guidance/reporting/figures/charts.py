"""Curves on axes: their styles, scales, legend and layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.figures.drawing import DPI, LABEL_SIZE, POINTS, TEXT_SIZE, WARNING_COLOUR, WIDTH
from cfg_guidance.reporting.lettering import width_of, wrapped

# Neighbours differ in lightness, and all differ in their marker, so that curves stay apart in greyscale.
COLOURS = ["#00407a", "#d55e00", "#56b4e9", "#000000", "#e69f00", "#007a59", "#cc79a7", "#661100", "#8a8a8a"]
MARKERS = "os^DvPX<>"
DASHES = ["-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2, 1))]
LEVEL: dict[str, Any] = {"color": "0.35", "linestyle": (0, (1, 1.5)), "linewidth": 0.9}
"""The style of a horizontal line to compare with."""
MOST_CURVES, BEST_FEW = len(COLOURS), 5
LOGARITHMIC_FROM = 4
"""The ratio of the largest value to the least from which a linear axis would hide the minimum."""
CROWDED_FROM = 20
MOST_LAYOUTS = 5
LINE_HEIGHT = 1.4 * TEXT_SIZE / POINTS
LEGEND_HANDLE = 4.5 * TEXT_SIZE
"""The points that an entry of a legend takes beside its text."""


@dataclass(frozen=True)
class Curve:
    label: str
    xs: list[Estimate]
    ys: list[Estimate]
    style: dict[str, Any]


def curve_style(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[number % len(DASHES)],
    }


def exact(values: Sequence[float]) -> list[Estimate]:
    return [Estimate(value) for value in values]


def legible[Item](items: Sequence[Item], score: Callable[[Item], Any]) -> list[Item]:
    """All of them, or if they are too many for one figure, the few with the lowest score."""
    return list(items) if len(items) <= MOST_CURVES else sorted(items, key=score)[:BEST_FEW]


class Chart:
    """A figure of one column's width, with a grid of axes and a legend under them."""

    def __init__(self, rows: int = 1, columns: int = 1, *, warning: str = "", heading: str = ""):
        height = 2.6 if rows == columns == 1 else 0.3 + 1.45 * rows
        self.figure = Figure(figsize=(WIDTH, height), dpi=DPI)
        FigureCanvasAgg(self.figure)
        self.axes: list[Axes] = list(self.figure.subplots(rows, columns, squeeze=False).flat)
        self.columns, self.legend = columns, dict[str, dict[str, Any]]()
        self.axis_labels = dict[Axes, tuple[str, str]]()
        if warning or heading:
            text = wrapped(warning or heading, 0.95 * WIDTH * POINTS, TEXT_SIZE)
            self.figure.suptitle(text, color=WARNING_COLOUR if warning else "black")
            self._grow(text.count("\n") + 1)

    def plot(
        self,
        axes: Axes,
        curves: Sequence[Curve],
        x_label: str,
        y_label: str,
        *,
        levels: dict[str, float] | None = None,
        log_x: bool = False,
        log_y: bool = False,
    ) -> None:
        """An axis that may be logarithmic is so only if its values are positive and far apart."""
        for curve in curves:
            x, y = [each.mean for each in curve.xs], [each.mean for each in curve.ys]
            axes.plot(x, y, **curve.style)
            bars = {"colors": curve.style["color"], "linewidth": 0.4, "alpha": 0.6, "zorder": 1.8}
            if any(each.margin for each in curve.xs):
                axes.hlines(y, *_ends(curve.xs), **bars)
            if any(each.margin for each in curve.ys):
                axes.vlines(x, *_ends(curve.ys), **bars)
            if curve.label:
                self.legend[curve.label] = curve.style
        for name, level in (levels or {}).items():
            axes.axhline(level, **LEVEL)
            self.legend[name] = LEVEL

        xs = [each for curve in curves for each in curve.xs]
        ys = [each for curve in curves for each in curve.ys] + exact(list((levels or {}).values()))
        scale, limits, ticks = _axis(xs, log_x, most_ticks=6 if self.columns == 1 else 3)
        axes.set(xscale=scale, xlim=limits)
        axes.set_xticks(ticks, _tick_labels(ticks, scale))
        scale, limits, ticks = _axis(ys, log_y, most_ticks=7 if len(self.axes) == 1 else 5)
        axes.set(yscale=scale, ylim=limits)
        axes.set_yticks(ticks, _tick_labels(ticks, scale))
        axes.minorticks_off()
        axes.grid(True)
        self.axis_labels[axes] = x_label, y_label

    def finish(self) -> Figure:
        """Adds the legend and fixes the layout, after which nothing moves."""
        if self.legend:
            room = 0.96 * WIDTH * POINTS
            labels = [wrapped(label, room - LEGEND_HANDLE, TEXT_SIZE) for label in self.legend]
            widest = max(width_of(line, TEXT_SIZE) for label in labels for line in label.split("\n"))
            across = min(len(labels), max(1, int(room // (widest + LEGEND_HANDLE))))
            if any("\n" in label for label in labels):
                across = 1
            self._grow(math.ceil(sum(label.count("\n") + 1 for label in labels) / across))
            self.figure.legend(
                [Line2D([], [], **style) for style in self.legend.values()],
                labels,
                loc="outside lower center",
                ncols=across,
                frameon=False,
                handlelength=2.8,
                handletextpad=0.5,
                columnspacing=1,
                labelspacing=0.3,
                borderpad=0,
            )
        # Labels are wrapped to the axes' size, which in turn depends on their lines. That settles quickly.
        self._wrap_axis_labels()
        for _ in range(MOST_LAYOUTS):
            ConstrainedLayoutEngine().execute(self.figure)
            if not self._wrap_axis_labels():
                break
        for axes in self.axes:
            _thin_crowded_ticks(axes)
        return self.figure

    def _wrap_axis_labels(self) -> bool:
        """Whether the number of lines of any changed."""
        before = self._axis_label_lines()
        for axes, labels in self.axis_labels.items():
            for axis, label, pixels in zip((axes.xaxis, axes.yaxis), labels, axes.bbox.size, strict=True):
                axis.set_label_text(wrapped(label, pixels * POINTS / DPI, LABEL_SIZE))
        after = self._axis_label_lines()
        self._grow(int(after[:, 0].max() - before[:, 0].max()))  # So that the axes keep their height.
        return bool((after != before).any())

    def _axis_label_lines(self) -> np.ndarray:
        """For each axes, the line breaks in its two labels."""
        return np.array([(axes.get_xlabel().count("\n"), axes.get_ylabel().count("\n")) for axes in self.axes])

    def _grow(self, lines: int) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + lines * LINE_HEIGHT)


def stretch_small_values(axes: Axes, xs: Sequence[float]) -> bool:
    """Gives x a square-root scale if its smallest values would pile up beside zero."""
    if min(xs, default=0) < 0 or not (positive := [x for x in xs if x]) or max(xs) < CROWDED_FROM * min(positive):
        return False
    top, limit = max(xs), 0.06**2 * max(xs)
    ticks = [0.0, *_log_ticks(top / 50, top / 2, most=4), top]
    axes.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
    axes.set_xlim(-limit, 1.12 * top)
    axes.set_xticks(ticks, _tick_labels(ticks, "log"))
    axes.minorticks_off()
    return True


def _ends(values: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray]:
    means, margins = np.array([(each.mean, each.margin or 0) for each in values]).T
    return means - margins, means + margins


def _axis(
    values: Sequence[Estimate], may_be_log: bool, most_ticks: int
) -> tuple[str, tuple[float, float], list[float]]:
    """The scale, the limits and the ticks."""
    means, (lows, highs) = np.array([each.mean for each in values]), _ends(values)
    if may_be_log and means.min() > 0 and means.max() >= LOGARITHMIC_FROM * means.min():
        low, high = np.maximum(lows, means / 2).min(), highs.max()  # An interval may reach below zero.
        room = (high / low) ** 0.08
        return "log", (low / room, high * room), _log_ticks(low / room, high * room, most_ticks)
    low, high = lows.min(), highs.max()
    room = 0.08 * (high - low) if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 1
    ticks = MaxNLocator(most_ticks, steps=[1, 2, 5, 10]).tick_values(low - room, high + room)
    return "linear", (low - room, high + room), [tick for tick in ticks if low - room <= tick <= high + room]


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    powers = [10.0**each for each in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]
    for multiples in ([1, 2, 3, 5], [1, 2, 5], [1, 3], [1]):
        ticks = [each * power for power in powers for each in multiples if low <= each * power <= high]
        if len(ticks) <= most:
            return ticks
    return ticks[:: math.ceil(len(ticks) / most)]


def _tick_labels(ticks: Sequence[float], scale: str) -> list[str]:
    """Plain numbers, since matplotlib's own for a logarithmic axis have exponents too small to print."""

    largest = max(map(abs, ticks), default=0)
    if largest >= 1e4:
        return [_abbreviated(tick) for tick in ticks]
    plain = [np.format_float_positional(round(tick, 12) + 0.0, trim="-") for tick in ticks]
    if scale == "linear":
        decimals = max((len(each.partition(".")[2]) for each in plain), default=0)
        plain = [f"{float(each):.{decimals}f}" for each in plain]
    return [each.replace("-", "−") for each in plain]


def _abbreviated(tick: float) -> str:
    for unit, size in [("M", 1e6), ("k", 1e3)]:
        if abs(tick) >= size:
            return f"{tick / size:.10g}{unit}"
    return f"{tick:.10g}"


def _thin_crowded_ticks(axes: Axes) -> None:
    while len(ticks := axes.get_xticks()) > 1:
        labels = [each.get_text() for each in axes.get_xticklabels()]
        places = axes.get_xaxis_transform().transform([(tick, 0) for tick in ticks])[:, 0] * POINTS / DPI
        if np.diff(places).min() > max(width_of(label, TEXT_SIZE) for label in labels) + TEXT_SIZE / 2:
            return
        axes.set_xticks(ticks[::2], labels[::2])
