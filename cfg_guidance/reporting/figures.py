"""The paper's figures for a panel: FID against IS, and samples by w on one seed."""

import re
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.paper import paper_beside
from cfg_guidance.runtime.files import atomic
from cfg_guidance.runtime.records import PLAIN
from cfg_guidance.settings import spell

FIGURE_NAME = re.compile(r"(fid_vs_is|samples_by_w)(_\d+)?\.png")
LABELLED_W = (0, 0.3, 1, 2, 4)
MARKERS = "os^vDPX*"


@matplotlib.rc_context({"text.parse_math": False})  # A $ in a class's name is only a $.
def draw_figures(panel: Panel, folder: Path, suffix: str) -> list[Path]:
    figures = {"fid_vs_is": _trade_off(panel), "samples_by_w": _samples(panel)}
    paths = {folder / f"{name}{suffix}.png": figure for name, figure in figures.items() if figure}
    for path, figure in paths.items():
        with atomic(path) as partial:
            figure.savefig(partial, dpi=150)
    return list(paths)


def _trade_off(panel: Panel) -> Figure | None:
    if not panel.estimates("inception_score"):
        return None
    figure = Figure(figsize=(6.4, 4.2 + 0.17 * len(series := panel.series())), layout="constrained")
    axes, methods = figure.subplots(), list(panel.rows)
    for number, each in enumerate(series):
        label = f"{panel.layout.columns} = {spell(each.column)}" + f", {each.method}" * (methods != [PLAIN])
        points = {w: (score.mean, each.fid[w].mean) for w, score in each.curve("inception_score").items()}
        plain = each.method == PLAIN
        colour = f"C{panel.columns.index(each.column) if plain else number}"
        axes.plot(
            *zip(*points.values(), strict=True),
            marker=MARKERS[methods.index(each.method) % len(MARKERS)],
            markersize=4,
            linestyle="-" if plain else ":",
            label=label,
            color=colour,
        )
        for w in [w for w in points if number == 0 and (w in LABELLED_W or len(points) <= len(LABELLED_W))]:
            axes.annotate(f"w = {spell(w)}", points[w], (-5, 4), textcoords="offset points", ha="right", size=8)
    # Scores from another network are on another scale, and share no axes with the paper's.
    paper = paper_beside(panel) if panel.first.extractor.standard else None
    for i, column in enumerate(panel.columns):
        if paper and (printed := [scores[::-1] for (_, c), scores in paper.cells.items() if c == column]):
            label = f"the paper's, {panel.layout.columns} = {spell(column)}"
            axes.plot(*zip(*printed, strict=True), "--", color=f"C{i}", linewidth=1, label=label)
    axes.set(xlabel=panel.metric_label("IS"), ylabel=panel.metric_label("FID"))
    axes.margins(0.12, 0.08)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", fontsize=8, frameon=False)
    return figure


def _samples(panel: Panel) -> Figure | None:
    """From the series and seed that have the most values of w."""
    strips = [strip for each in panel.series() for strip in each.previews().values()]
    if not strips:
        return None
    rows = max(strips, key=len)
    cell = rows[-1][0]
    names, side = rows[0][0].preview_classes, panel.first.recipe.data.resolution

    figure = Figure(figsize=(1.2 + 0.55 * max(len(names), 5), 1.3 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.vstack([np.asarray(Image.open(path).convert("RGB")) for _, path in rows]), interpolation="nearest")
    title = f"{panel.layout.columns} = {spell(panel.column_of(cell))}, seed {cell.sampling.seed}"
    axes.set_title(f"{cell.sampling.method}\n{title}", size=9)
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 5 else {}
    )
    axes.set_xticks(side * (np.arange(len(names)) + 0.5) - 0.5, [name[:20] for name in names], size=8, **slant)
    axes.set_yticks(side * (np.arange(len(rows)) + 0.5) - 0.5, [f"w = {spell(c.sampling.w)}" for c, _ in rows], size=8)
    axes.tick_params(length=0)
    return figure
