"""Phrases that several captions share."""

from collections.abc import Iterable

from matplotlib.axes import Axes

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.store.cells import Cell


def superseded_warning(step: int) -> str:
    return f"Not the current weights: step {step:,}"


def panel_warning(panel: Panel) -> str:
    return superseded_warning(panel.first.step) if panel.superseded else ""


def scoring(cell: Cell) -> str:
    samples = f"{cell.sampling.num_samples:,} samples"
    if cell.extractor.standard:
        return f"Each score is from {samples}, by the standard Inception network."
    return f"Each score is from {samples}, by {cell.extractor.name}, and does not compare with published ones."


def bars(estimates: Iterable[Estimate]) -> str:
    with_bars = [each for each in estimates if each.margin]
    if not with_bars:
        return ""
    if any(each.trainings > 1 for each in with_bars):
        return "A point is the mean over its training seeds, and bars are 95% intervals."
    return "Bars are 95% intervals for sampling noise."


def log_scale(axes: Axes, quantity: str) -> str:
    return f"The {quantity} axis is logarithmic." if axes.get_yscale() == "log" else ""


def subset(shown: int, total: int, which: str) -> str:
    if shown == total:
        return ""
    return f"Of {total:,} curves, the {shown} with the {which} are drawn. The figure's CSV file has them all."
