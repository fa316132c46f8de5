"""The figures of a report, each drawn on its own matplotlib Figure."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from PIL import Image

from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.paper import paper_beside
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import PLAIN
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.studies import Grid, Sheet, SheetEntry

STYLE: dict[Any, Any] = {"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}  # A $ in a name is only a $.
LABELLED_W = (0, 0.3, 1, 2, 4)
MARKERS = "os^vDPX*"
WIDTH = 5.6


def save(figure: Figure, stem: Path) -> list[Path]:
    """As PNG, and then PDF."""
    paths = [stem.with_name(f"{stem.name}.{kind}") for kind in ("png", "pdf")]
    for path in paths:
        figure.savefig(path, dpi=150, metadata={"CreationDate": None})  # So that equal results give equal files.
        figure.set_layout_engine("none")  # Laying it out once is enough.
    return paths


def fid_against_is(panel: Panel) -> Figure | None:
    if not (axes := _curves(panel, "inception_score", "fid")):
        return None
    # Scores from another network are on another scale, and share no axes with the paper's.
    paper = paper_beside(panel) if panel.first.extractor.standard else None
    for i, column in enumerate(panel.columns):
        if paper and (printed := [scores[::-1] for (_, c), scores in paper.cells.items() if c == column]):
            label = f"the paper's, {panel.layout.columns} = {spell(column)}"
            axes.plot(*zip(*printed, strict=True), "--", color=f"C{i}", linewidth=1, label=label)
    axes.set(xlabel=panel.metric_label("IS"), ylabel=panel.metric_label("FID"))
    return _with_legend(axes)


def precision_against_recall(panel: Panel) -> Figure | None:
    if not (axes := _curves(panel, "recall", "precision")):
        return None
    axes.set(xlabel=panel.metric_label("Recall"), ylabel=panel.metric_label("Precision"))
    return _with_legend(axes)


def samples_by_w(panel: Panel) -> Figure | None:
    """From the series and seed that have the most values of w."""
    if not (strips := [strip for each in panel.series() for strip in each.previews().values()]):
        return None
    rows = max(strips, key=len)
    cell = rows[-1][0]
    pixels = np.vstack([np.asarray(Image.open(path).convert("RGB"))[: cell.recipe.image_shape[1]] for _, path in rows])
    title = (
        f"{cell.sampling.method}\n{panel.layout.columns} = {spell(panel.column_of(cell))}, seed {cell.sampling.seed}"
    )
    labels = [f"w = {spell(each.sampling.w)}" for each, _ in rows]
    return labelled_grid(pixels, Grid(title=title, rows=labels, columns=cell.preview_classes))


def labelled_grid(pixels: np.ndarray, grid: Grid) -> Figure:
    columns, rows = len(grid.columns), len(grid.rows)
    each = min(1.1, 5.5 / max(columns, 5))
    figure = Figure(figsize=(1.2 + each * max(columns, 4), 1.1 + each * rows), layout="constrained")
    axes, side = figure.subplots(), len(pixels) / rows
    axes.imshow(pixels, interpolation="nearest")
    axes.set_title(grid.title, size=9)
    is_long = max(map(len, grid.columns)) > 10 * each
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
    axes.set_xticks(side * (np.arange(columns) + 0.5) - 0.5, [name[:20] for name in grid.columns], size=8, **slant)
    axes.set_yticks(side * (np.arange(rows) + 0.5) - 0.5, grid.rows, size=8)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.hlines(side * np.arange(1, rows) - 0.5, *axes.get_xlim(), "white", linewidth=0.8)
    axes.vlines(side * np.arange(1, columns) - 0.5, *axes.get_ylim(), "white", linewidth=0.8)
    return figure


def training_curves(records: Iterable[CheckpointRecord]) -> Figure | None:
    if not (curves := {record.recipe.label: record.losses for record in records if record.losses}):
        return None
    axes = _axes()
    for label, spans in curves.items():
        axes.plot(
            [first + (count - 1) / 2 for first, count, _ in spans],
            [total / count for _, count, total in spans],
            label=label,
        )
    axes.set(xlabel="Step", ylabel="Training loss", xscale="log", yscale="log")
    # The usual labels of a logarithmic axis are mathematical text, which is off.
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.7g}")
        axis.set_minor_formatter("")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    return _with_legend(axes)


def sheet_figure(sheet: Sheet) -> Figure | None:
    """A row that has a name in place of a number is a level to compare with."""
    if not sheet.plot:
        return None
    x_label, *names = sheet.header
    across = min(len(names), 2) if sheet.plot == "apart" else 1
    down = math.ceil(len(names) / across) if sheet.plot == "apart" else 1
    figure = Figure(figsize=(WIDTH, 3.6 if across == 1 else 0.5 + 2.1 * down), layout="constrained")
    figure.suptitle(sheet.title, size=10)
    for column, name in enumerate(names, 1):
        if sheet.plot == "apart" or column == 1:
            axes = figure.add_subplot(down, across, column, xlabel=x_label, ylabel=name * (sheet.plot == "apart"))
        points = [(row[0], *_pair(row[column])) for row in sheet.rows if not isinstance(row[0], str)]
        x, y, margins = np.array(points, float).T
        axes.errorbar(x, y, margins, marker="o", markersize=3, elinewidth=0.8, label=name)
        for row in (row for row in sheet.rows if isinstance(row[0], str)):
            axes.legend([axes.axhline(_pair(row[column])[0], color="grey", linestyle="--")], [str(row[0])], fontsize=8)
    if sheet.plot == "together":
        axes.legend(fontsize=8)
    return figure


def _pair(finding: SheetEntry) -> tuple[float, float]:
    return finding if isinstance(finding, tuple) else (float(finding or 0), 0)


def _axes() -> Axes:
    return Figure(figsize=(WIDTH, 3.6), layout="constrained").subplots()


def _curves(panel: Panel, across: str, up: str) -> Axes | None:
    if not (drawn := [each for each in panel.series() if each.curve(across)]):
        return None
    axes, methods = _axes(), list(panel.rows)
    fullest = max(drawn, key=lambda each: len(each.cells))
    for number, each in enumerate(drawn):
        xs, ys, plain = each.curve(across), each.curve(up), each.method == PLAIN
        axes.errorbar(
            [x.mean for x in xs.values()],
            [y.mean for y in ys.values()],
            xerr=[x.margin or 0 for x in xs.values()],
            yerr=[y.margin or 0 for y in ys.values()],
            label=f"{panel.layout.columns} = {spell(each.column)}" + f", {each.method}" * (methods != [PLAIN]),
            color=f"C{panel.columns.index(each.column) if plain else number}",
            marker=MARKERS[methods.index(each.method) % len(MARKERS)],
            linestyle="-" if plain else ":",
            markersize=4,
            elinewidth=0.4,
        )
        for w in [w for w in xs if each is fullest and (w in LABELLED_W or len(xs) <= len(LABELLED_W))]:
            axes.annotate(
                f"w = {spell(w)}", (xs[w].mean, ys[w].mean), (-5, 4), textcoords="offset points", ha="right", size=8
            )
    axes.margins(0.12, 0.08)
    return axes


def _with_legend(axes: Axes) -> Figure:
    figure, labels = cast(Figure, axes.figure), axes.get_legend_handles_labels()[1]
    across = 3 if max(map(len, labels)) < 20 else 1
    figure.set_figheight(3.6 + 0.17 * math.ceil(len(labels) / across))
    figure.legend(loc="outside lower center", fontsize=8, frameon=False, ncols=across)
    return figure
