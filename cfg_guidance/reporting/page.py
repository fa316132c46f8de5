"""report.html: one file with everything in it, which asks nothing of the network."""

import base64
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from cfg_guidance.reporting.claims import Claim
from cfg_guidance.reporting.notes import TIED
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.studies import study_tables
from cfg_guidance.reporting.table import Table
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.runtime.version import __version__
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.studies import StudyRecord


@dataclass(frozen=True)
class Slider:
    """The first samples of each w, on one seed's noise."""

    title: str
    classes: list[str]
    pictures: dict[str, Path]


@dataclass(frozen=True)
class Chapter:
    title: str
    tables: list[Table] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    sliders: list[Slider] = field(default_factory=list)
    protocol: dict[str, str] = field(default_factory=dict)


def panel_chapter(panel: Panel, tables: list[Table], figures: list[Path]) -> Chapter:
    sliders = []
    for series in panel.series():
        if strip := max(series.previews().values(), key=len, default=None):
            cell = strip[0][0]
            title = f"{panel.layout.columns} = {spell(series.column)}, {series.method}, seed {cell.sampling.seed}"
            sliders.append(Slider(title, cell.preview_classes, {spell(each.sampling.w): path for each, path in strip}))
    protocol: dict[str, dict[str, None]] = {}
    for cell in sorted(panel.cells.values(), key=lambda cell: (panel.column_of(cell), cell.sampling.w)):
        made = {
            "weights.digest": cell.weights_digest,
            "data": cell.trained and cell.trained.data.source,
            "device": cell.device,
        }
        for key, value in (cell.protocol() | made | cell.software | cell.provenance()).items():
            protocol.setdefault(key, {})[spell(value)] = None
    cell = panel.first
    fixed = f"T={cell.sampling.T}" if panel.layout.columns == "p_uncond" else cell.recipe.label
    title = f"Scores: {cell.sampling.sampler_label}, {fixed}, N={cell.sampling.num_samples:,}"
    title += f", step {cell.step:,}" * bool(cell.trained)
    sliders.sort(key=lambda slider: -len(slider.pictures))
    return Chapter(title, tables, figures, sliders, {key: ", ".join(values) for key, values in protocol.items()})


def study_chapter(study: StudyRecord, figures: list[Path], current: list[CheckpointRecord]) -> Chapter:
    title = study.findings.title
    if study.step is None:
        title += f" ({study.model})" * bool(study.model)
    else:
        is_current = any(record.weights_digest == study.weights_digest for record in current)
        title += f" ({study.model}, step {study.step:,}{', not the current weights' * (not is_current)})"
    return Chapter(title, study_tables(study), figures)


def to_html(name: str, claims: list[Claim], chapters: list[Chapter]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["inlined"] = lambda path: (
        f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    )
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(name=name, claims=claims, chapters=chapters, tied=TIED, version=__version__)
