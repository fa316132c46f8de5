"""A panel as the paper lays it out: the text of each entry, before any format is chosen."""

from dataclasses import dataclass
from typing import NamedTuple

from cfg_guidance.reporting.panels import Estimate, Panel
from cfg_guidance.reporting.paper import Paper, departures, paper_beside
from cfg_guidance.settings import spell

MISSING = "-"
METRICS = {"fid": ("FID", "↓", min), "inception_score": ("IS", "↑", max)}


class Value(NamedTuple):
    text: str
    bold: bool = False


Entry = list[Value]
"""The values in one box of the table, which slashes separate."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    sections: list[list[list[Entry]]]
    """Groups of rows, with a rule between them."""
    notes: list[str]


def build_table(name: str, panel: Panel, newest_steps: dict[float, int]) -> Table:
    """`newest_steps` is how far each p_uncond's run has been trained by now."""
    paper = paper_beside(panel)
    header = ["Model", *(f"{label} ({arrow})" for label, arrow, _ in METRICS.values())]
    columns = [_column(panel, panel.estimates(metric), metric, "{:.2f}") for metric in METRICS]
    sections = []
    if paper:
        header += [f"Paper's {label}" for label, _, _ in METRICS.values()]
        columns += [_column(panel, _paper_estimates(paper, metric), metric, "{:g}") for metric in METRICS]
        sections.append(
            [
                [[Value(model)], [], [], *([Value(MISSING if score is None else f"{score:g}")] for score in scores)]
                for model, scores in paper.baselines.items()
            ]
        )
    legend = [Value(spell(value)) for value in panel.columns]
    sections.append([[[Value(f"{panel.layout.columns} =")], *[legend] * len(columns)]])
    sections.append([[[Value(f"w = {w!r}")], *entries] for w, *entries in zip(panel.rows, *columns, strict=True)])
    return Table(_title(name, panel), header, sections, _notes(panel, newest_steps))


def _paper_estimates(paper: Paper, metric: str) -> dict[tuple[float, float], Estimate]:
    return {place: Estimate(getattr(scores, metric)) for place, scores in paper.cells.items()}


def _column(panel: Panel, estimates: dict[tuple[float, float], Estimate], metric: str, style: str) -> list[Entry]:
    """An entry for each row. Values that print the same as the best are all bold."""
    best = style.format(METRICS[metric][2](estimate.mean for estimate in estimates.values()))

    def value(estimate: Estimate | None) -> Value:
        if estimate is None:
            return Value(MISSING)
        mean = style.format(estimate.mean)
        return Value(mean if estimate.spread is None else f"{mean} ± {estimate.spread:.2f}", bold=mean == best)

    return [[value(estimates.get((w, column))) for column in panel.columns] for w in panel.rows]


def _title(name: str, panel: Panel) -> str:
    cell = panel.first
    size = f"{cell.recipe.data.resolution}x{cell.recipe.data.resolution}"
    title = f"{name} {size}: FID and IS by {cell.extractor.name}"
    split = [
        f"{key}={value[:8] if key.endswith('digest') else spell(value)}"
        for key, value in panel.split_by.items()
        if key != "extractor.digest"  # The extractor's name tells these apart.
    ]
    return f"{title}; split by {', '.join(split)}" if split else title


def _notes(panel: Panel, newest_steps: dict[float, int]) -> list[str]:
    cell, cells = panel.first, panel.cells.values()
    sampling, protocol = cell.sampling, cell.protocol()
    fixed = "T" if panel.layout.columns == "p_uncond" else "p_uncond"
    seeds = sorted({each.sampling.seed for each in cells})
    variance = "" if sampling.v is None else f" (v={spell(sampling.v)})"
    notes = [
        f"Trained on {cell.recipe.data.describe()} for {cell.step:,} steps of {cell.recipe.train.batch_size:,}.",
        f"N={sampling.num_samples:,} samples a cell, {fixed}={spell(protocol[fixed])}, {sampling.sampler} "
        f"sampler{variance}, {sampling.precision}, seed {', '.join(map(str, seeds))}.",
        f"Real images score FID {cell.fid_floor:.2f} at this N.",
    ]
    if len(seeds) > 1:
        notes.append("± is the standard deviation over the seeds that a cell has; a cell without it has one.")
    if not cell.extractor.standard:
        notes.append("These scores are not the standard Inception network's, and do not compare with published ones.")
    for p_uncond in sorted({each.recipe.p_uncond for each in cells}):
        if (newest := newest_steps.get(p_uncond, 0)) > cell.step:
            notes.append(f"p_uncond={spell(p_uncond)} has since been trained to step {newest:,}.")
    if number := cell.paper_table:
        found = departures(cell, number)
        notes.append(f"The paper's figures and baselines are copied from its Table {number}, not measured here.")
        notes += [f"Departure from the paper: {each}." for each in found] or ["No departure from the paper's protocol."]
    return notes
