"""A panel's scores as curves over w."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.figures import captions
from cfg_guidance.reporting.figures.charts import Chart, Curve, curve_style, exact, legible, stretch_small_values
from cfg_guidance.reporting.figures.drawing import Drawing
from cfg_guidance.reporting.figures.point_labels import label_points
from cfg_guidance.reporting.panels import Panel, Series
from cfg_guidance.reporting.paper import paper_beside
from cfg_guidance.reporting.phrases import sentences
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.runtime.wording import count_of

LABELLED_W = (0, 1, 4, 2, 0.3)
MOST_LABELS = 5
COLUMNS = {"fid": "fid", "inception_score": "is", "precision": "precision", "recall": "recall"}
"""Each metric's column, as in table.csv."""
PAPERS_STYLE: dict[str, Any] = {"color": "0.55", "linestyle": ":", "linewidth": 0.8, "markerfacecolor": "white"}
NEAR_THE_FLOOR = 10
"""A floor that is more times than this below the best FID is not drawn, since it would flatten the curves."""

Points = dict[float, dict[str, Estimate]]
"""By w and metric."""


def least_fid(series: Series) -> float:
    return series.fid[series.best_w].mean


@dataclass(frozen=True)
class ScoreFigures:
    panel: Panel
    suffix: str
    """Of the files' names."""

    def drawings(self) -> list[Drawing]:
        return list(filter(None, [self.fid_against_w(), self.fid_against_is(), self.precision_against_recall()]))

    def fid_against_is(self) -> Drawing | None:
        opening = "FID (lower is better) against IS (higher is better) as the guidance weight w rises."
        return self._trade_off("fid_vs_is", ("inception_score", "IS"), ("fid", "FID"), opening)

    def precision_against_recall(self) -> Drawing | None:
        opening = (
            "Precision (the share of samples that resemble real images) against recall (the share of real images "
            "that samples resemble) as the guidance weight w rises."
        )
        return self._trade_off("precision_vs_recall", ("recall", "Recall"), ("precision", "Precision"), opening)

    def fid_against_w(self) -> Drawing | None:
        if not self.panel.shows("fid"):
            return None
        curves = [
            Curve(label, exact(list(points)), [point["fid"] for point in points.values()], style)
            for label, points, style in self._shown("fid")
        ]
        floor, levels = self.panel.first.scores.fid_floor, {}
        if floor and floor > 0 and min(map(least_fid, self.panel.series())) < NEAR_THE_FLOOR * floor:
            levels["real images"] = floor
        chart = Chart(warning=captions.panel_warning(self.panel))
        (axes,) = chart.axes
        chart.plot(axes, curves, "Guidance weight w", self.panel.metric_label("FID"), levels=levels, log_y=True)
        is_stretched = stretch_small_values(axes, [x.mean for curve in curves for x in curve.xs])
        caption = sentences(
            "FID (lower is better) against the guidance weight w.",
            "The dotted line is the FID of as many real images." if levels else "",
            "The w axis is stretched near zero." if is_stretched else "",
            captions.log_scale(axes, "FID"),
            self._protocol(curves, "fid"),
        )
        return Drawing(f"fid_vs_w{self.suffix}", chart.finish(), caption, self._rows("fid"))

    def _trade_off(self, name: str, across: tuple[str, str], up: tuple[str, str], opening: str) -> Drawing | None:
        """Each axis is a metric with its label."""
        (x, x_label), (y, y_label) = across, up
        ours = [each for each in self._legible if _points(each, x, y)]
        if not ours or not self.panel.shows(x, y):
            return None
        curves = [
            Curve(label, [point[x] for point in points.values()], [point[y] for point in points.values()], style)
            for label, points, style in self._shown(x, y)
        ]
        chart = Chart(warning=captions.panel_warning(self.panel))
        (axes,) = chart.axes
        chart.plot(axes, curves, *map(self.panel.metric_label, (x_label, y_label)), log_y=y == "fid")
        figure = chart.finish()

        labelled = min(ours, key=lambda each: (-len(each.cells), least_fid(each)))
        points = _points(labelled, x, y)
        wanted = dict.fromkeys([labelled.best_w, min(points), max(points), *LABELLED_W, *points])
        values = [w for w in wanted if w in points][:MOST_LABELS]
        label_points(axes, {f"w = {spell(w)}": (points[w][x].mean, points[w][y].mean) for w in values})
        caption = sentences(
            opening,
            f"The values of w are marked for {labelled.label}." if len(curves) > 1 else "",
            captions.log_scale(axes, y_label),
            self._protocol(curves, x, y),
        )
        return Drawing(name + self.suffix, figure, caption, self._rows(x, y))

    @cached_property
    def _legible(self) -> list[Series]:
        return legible(self.panel.series(), least_fid)

    def _shown(self, *metrics: str) -> list[tuple[str, Points, dict[str, Any]]]:
        """Each curve's label, points and style. A series has the same style in every figure."""
        ours = [(each.label, _points(each, *metrics), curve_style(i)) for i, each in enumerate(self._legible)]
        papers = [
            (label, points, curve_style(i) | PAPERS_STYLE | {"zorder": 1.7})
            for i, (label, points) in enumerate(self._papers(*metrics).items())
        ]
        return [each for each in ours + papers if each[1]]

    def _papers(self, *metrics: str) -> dict[str, Points]:
        """Scores from another network are on another scale, and share no axes with the paper's."""
        paper = paper_beside(self.panel) if self.panel.first.extractor.standard else None
        if not paper or not set(metrics) <= {"fid", "inception_score"}:
            return {}
        curves: dict[str, Points] = {}
        for (w, column), scores in sorted(paper.cells.items()):
            if any(each.column == column for each in self.panel.series()):
                points = curves.setdefault(f"the paper's, {self.panel.layout.columns} = {spell(column)}", {})
                points[w] = {metric: Estimate(getattr(scores, metric)) for metric in metrics}
        return curves

    def _protocol(self, curves: list[Curve], *metrics: str) -> str:
        cell, warning = self.panel.first, captions.panel_warning(self.panel)
        model = f"The model is {cell.recipe.label}"
        if cell.trained:
            model = f"Training was on {cell.trained.data.source}"
            if len({each.first.step for each in self.panel.series()}) == 1:  # Or else the legend has them.
                model += f" for {count_of(cell.step, 'step')}"
        steps = "" if self.panel.layout.columns == "T" else f" with T = {cell.sampling.T} steps"
        papers = f"The grey curves with hollow markers are the paper's Table {cell.paper_table}, not measured here."
        return sentences(
            f"{model}, and the sampler is {cell.sampling.sampler_label}{steps}.",
            captions.scoring(cell),
            captions.bars(each for curve in curves for each in curve.ys),
            captions.subset(len(self._legible), len(self.panel.series()), "lowest FID"),
            papers if self._papers(*metrics) else "",
            warning and f"{warning}.",
        )

    def _rows(self, *metrics: str) -> list[dict[str, Any]]:
        cell = self.panel.first
        ours = {"source": "measured", "extractor": cell.extractor.name, "num_samples": cell.sampling.num_samples}
        theirs: dict[str, object] = dict.fromkeys(ours) | {"source": f"the paper's Table {cell.paper_table}"}
        curves = [(each.label, _points(each, *metrics), ours) for each in self.panel.series()]
        curves += [(label, points, theirs) for label, points in self._papers(*metrics).items()]
        rows = []
        for label, points, source in curves:
            for w, point in points.items():
                row: dict[str, Any] = {"curve": label, "w": w}
                for metric, estimate in point.items():
                    row |= {COLUMNS[metric]: estimate.mean, f"{COLUMNS[metric]}_margin": estimate.margin}
                rows.append(row | source)
        return rows


def _points(series: Series, *metrics: str) -> Points:
    """At each w that has all of the metrics."""
    curves = {metric: series.fid if metric == "fid" else series.curve(metric) for metric in metrics}
    complete = [w for w in series.cells if all(w in curve for curve in curves.values())]
    return {w: {metric: curve[w] for metric, curve in curves.items()} for w in complete}
