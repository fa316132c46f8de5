"""The figures of what `cfg analyze` found."""

import math
from pathlib import Path
from typing import Any

from PIL import Image

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.figures import captions
from cfg_guidance.reporting.figures.charts import Chart, Curve, curve_style
from cfg_guidance.reporting.figures.drawing import Drawing
from cfg_guidance.reporting.figures.samples import grid_figure
from cfg_guidance.reporting.grids import untile
from cfg_guidance.reporting.phrases import sentences
from cfg_guidance.reporting.table import slug
from cfg_guidance.store.studies import Grid, Sheet, SheetEntry, StudyRecord


def study_drawings(path: Path, record: StudyRecord, suffix: str, *, superseded: bool) -> list[Drawing]:
    warning = captions.superseded_warning(record.step or 0) if superseded else ""
    step = "" if record.step is None else f", at step {record.step:,}"
    model = sentences(f"The model is {record.model}{step}." if record.model else "", warning and f"{warning}.")
    drawings: list[Drawing] = []
    for sheet in (sheet for sheet in record.findings.sheets if sheet.plot):
        part = f"_{slug(sheet.title)}" if drawings else ""
        about = sentences(model, *record.findings.notes)
        drawings.append(_chart(f"study_{record.study}{part}{suffix}", sheet, about, warning))
    if (grid := record.findings.grid) and (picture := path.with_suffix(".png")).exists():
        drawings.append(_pictures(f"study_{record.study}_images{suffix}", grid, picture, model, warning))
    return drawings


def _chart(name: str, sheet: Sheet, about: str, warning: str) -> Drawing:
    """A row that has a name in place of a number is a level to compare with."""
    x_label, *headings = sheet.header
    curves, levels = [], []
    for column, heading in enumerate(headings, 1):
        entries = [(row[0], _estimate(row[column])) for row in sheet.rows if row[column] is not None]
        points = [(_estimate(x), y) for x, y in entries if not isinstance(x, str)]
        label, number = (heading, column - 1) if sheet.plot == "together" else ("", 0)
        curves.append(Curve(label, [x for x, _ in points], [y for _, y in points], curve_style(number)))
        levels.append({x: y.mean for x, y in entries if isinstance(x, str)})

    if sheet.plot == "together":
        chart = Chart(warning=warning)
        chart.plot(chart.axes[0], curves, x_label, sheet.title, levels=levels[0])
    else:
        across = min(len(curves), 2)
        chart = Chart(math.ceil(len(curves) / across), across, warning=warning)
        for axes, curve, heading, level in zip(chart.axes, curves, headings, levels, strict=False):
            if curve.xs:
                chart.plot(axes, [curve], x_label, heading, levels=level)
        for axes in chart.axes:
            axes.set_visible(axes.has_data())
    has_bars = any(each.margin for curve in curves for each in curve.ys)
    caption = sentences(f"{sheet.title}.", "Bars are 95% intervals." if has_bars else "", about)
    return Drawing(name, chart.finish(), caption, [_row(sheet.header, row) for row in sheet.rows])


def _pictures(name: str, grid: Grid, picture: Path, about: str, warning: str) -> Drawing:
    with Image.open(picture) as stored:
        figure = grid_figure(untile(stored, len(grid.columns)), grid.rows, grid.columns, warning)
    rows = [
        {"row": row, "column": column, "row_label": row_label, "column_label": column_label}
        for row, row_label in enumerate(grid.rows, 1)
        for column, column_label in enumerate(grid.columns, 1)
    ]
    return Drawing(name, figure, sentences(f"{grid.title}.", about), rows)


def _estimate(entry: SheetEntry) -> Estimate:
    return Estimate(*entry) if isinstance(entry, tuple) else Estimate(float(entry or 0))


def _row(header: list[str], entries: list[SheetEntry]) -> dict[str, Any]:
    row: dict[str, Any] = {header[0]: entries[0]}
    for heading, entry in zip(header[1:], entries[1:], strict=True):
        row[heading], row[f"{heading} margin"] = entry if isinstance(entry, tuple) else (entry, None)
    return row
