"""Figures against the training step: the loss, and the scores of checkpoints."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.figures import captions
from cfg_guidance.reporting.figures.charts import Chart, Curve, curve_style, exact, legible
from cfg_guidance.reporting.figures.drawing import Drawing
from cfg_guidance.reporting.figures.names import yardstick_suffix
from cfg_guidance.reporting.phrases import listed, sentences
from cfg_guidance.reporting.progress import ProgressCurve, ProgressPoint
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.records import CheckpointRecord

MARKERS_A_CURVE = 6
METRICS = {"fid": "FID", "inception_score": "IS"}


def loss_drawing(trained: Mapping[str, CheckpointRecord]) -> Drawing | None:
    """`trained` is by the runs' labels."""
    losses = {
        label: {first + (count - 1) / 2: total / count for first, count, total in record.losses}
        for label, record in trained.items()
        if record.losses
    }
    if not losses:
        return None
    shown = legible(list(losses), lambda label: losses[label][max(losses[label])])
    names, shared = _short_names(list(losses))
    curves = []
    for number, label in enumerate(shown):
        steps, values = list(losses[label]), list(losses[label].values())
        every = math.ceil(len(steps) / MARKERS_A_CURVE)
        # Runs often coincide, so each has its markers at other steps.
        style = curve_style(number) | {"markevery": (number * every // len(shown), every), "linewidth": 0.8}
        curves.append(Curve(names[list(losses).index(label)], exact(steps), exact(values), style))
    chart = Chart()
    chart.plot(chart.axes[0], curves, "Training step", "Training loss", log_x=True, log_y=True)
    caption = sentences(
        "The training loss of each run, averaged over spans of steps that grow longer as training goes on.",
        f"All runs have {listed(shared)}." if shared else "",
        captions.log_scale(chart.axes[0], "loss"),
        captions.subset(len(shown), len(losses), "lowest final loss"),
    )
    rows = [{"run": label, "step": step, "loss": loss} for label in losses for step, loss in losses[label].items()]
    return Drawing("training", chart.finish(), caption, rows)


def progress_drawings(curves: list[ProgressCurve]) -> list[Drawing]:
    """One for each way of scoring, since their scores do not compare. The most trustworthy has the plain name."""
    groups: dict[object, list[ProgressCurve]] = defaultdict(list)
    for curve in curves:
        if curve.points:
            groups[curve.last.yardstick].append(curve)

    def rank(group: list[ProgressCurve]) -> tuple[object, ...]:
        oldest = min(cell.finished for curve in group for cell in curve.cells.values())
        return not group[0].last.extractor.standard, -group[0].last.sampling.num_samples, oldest

    return [
        _progress("progress" + (yardstick_suffix(group[0].last) if number else ""), group)
        for number, group in enumerate(sorted(groups.values(), key=rank))
    ]


def _progress(name: str, curves: list[ProgressCurve]) -> Drawing:
    labels, shared = _labels(curves)
    shown = [(labels[number], curves[number]) for number in _legible_curves(curves)]
    points = [point for _, curve in shown for point in curve.points]
    metrics = [metric for metric in METRICS if any(getattr(point, metric) for point in points)]
    clocks = {"step": "Training step"}
    if any(point.hours is not None for point in points):
        clocks["hours"] = _hours_label([curve for _, curve in shown])

    cell = curves[0].last
    chart = Chart(
        len(metrics), len(clocks), heading="" if cell.extractor.standard else f"Scored by {cell.extractor.name}"
    )
    for row, metric in enumerate(metrics):
        for column, (clock, x_label) in enumerate(clocks.items()):
            drawn = [_curve(label, curve.points, clock, metric, number) for number, (label, curve) in enumerate(shown)]
            axes = chart.axes[row * len(clocks) + column]
            if drawn := [each for each in drawn if each.xs]:
                chart.plot(axes, drawn, x_label, "" if column else METRICS[metric], log_y=metric == "fid")
    better = "FID (lower is better)" + (" and IS (higher is better)" if len(metrics) > 1 else "")
    hours = ", and against the hours of training summed over the devices" if "hours" in clocks else ""
    caption = sentences(
        f"{better} against the training step{hours}.",
        f"All curves have {listed(shared)}." if shared else "",
        captions.log_scale(chart.axes[0], "FID"),
        captions.scoring(cell),
        captions.bars(point.fid for point in points),
        captions.subset(len(shown), len(curves), "most scored steps and the lowest final FID"),
    )
    rows = [_row(label, curve, point) for label, curve in zip(labels, curves, strict=True) for point in curve.points]
    return Drawing(name, chart.finish(), caption, rows)


def _legible_curves(curves: list[ProgressCurve]) -> list[int]:
    """Their numbers. The fullest and best curve of each run comes before any run's second."""

    def merit(number: int) -> tuple[int, float]:
        return -len(curves[number].points), curves[number].points[-1].fid.mean

    numbers = range(len(curves))
    best = {curves[number].run: number for number in sorted(numbers, key=merit, reverse=True)}
    return legible(numbers, lambda number: (best[curves[number].run] != number, merit(number)))


def _short_names(labels: list[str]) -> tuple[list[str], list[str]]:
    """The runs' labels without the keys that they all share, and those keys."""
    words = [label.split(" ") for label in labels]
    shared = [word for word in words[0] if "=" in word and all(word in own for own in words)]
    names = [" ".join(word for word in own if word not in shared).removesuffix(":") for own in words]
    return (names, shared) if all(names) else (labels, [])


def _labels(curves: list[ProgressCurve]) -> tuple[list[str], list[str]]:
    """What tells each curve from the others, and the main settings that they share."""
    runs = [curve.run.label for curve in curves]
    if len({curve.run.folder.parent for curve in curves}) > 1:
        runs = [f"{curve.run.folder.parent.name}: {curve.run.label}" for curve in curves]
    names, shared = _short_names(runs)
    settings = []
    for curve in curves:
        sampling = curve.last.sampling
        main = [f"w = {spell(sampling.w)}", f"{sampling.method} guidance", f"the {sampling.sampler_label} sampler"]
        settings.append([*main, f"T = {sampling.T}", sampling.precision])
    differs = [len(set(column)) > 1 for column in zip(*settings, strict=True)]
    labels = [", ".join([name, *compress(own, differs)]) for name, own in zip(names, settings, strict=True)]
    return labels, shared + [part for part, apart in zip(settings[0], differs, strict=True) if not apart]


def _hours_label(curves: list[ProgressCurve]) -> str:
    records = [curve.run.newest_record() for curve in curves]
    return (
        "GPU-hours" if all(record and record.device.startswith("cuda") for record in records) else "Hours of training"
    )


def _curve(label: str, points: list[ProgressPoint], clock: str, metric: str, number: int) -> Curve:
    known = [point for point in points if getattr(point, clock) is not None and getattr(point, metric)]
    xs = [Estimate(getattr(point, clock)) for point in known]
    return Curve(label, xs, [getattr(point, metric) for point in known], curve_style(number))


def _row(label: str, curve: ProgressCurve, point: ProgressPoint) -> dict[str, Any]:
    cell, score = curve.last, point.inception_score
    return {
        "curve": label,
        "w": cell.sampling.w,
        "step": point.step,
        "hours": point.hours,
        "fid": point.fid.mean,
        "fid_margin": point.fid.margin,
        "is": score and score.mean,
        "is_margin": score and score.margin,
        "extractor": cell.extractor.name,
        "num_samples": cell.sampling.num_samples,
    }
