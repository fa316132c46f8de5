"""report.html: one file with everything in it, which asks nothing of the network."""

import base64
import re
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from cfg_guidance.reporting.contents import Contents
from cfg_guidance.reporting.figures.drawing import Drawing
from cfg_guidance.reporting.figures.gallery import MOST_PANELS, Gallery
from cfg_guidance.reporting.figures.names import is_superseded
from cfg_guidance.reporting.notes import TIED
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.sliders import Slider, sliders_of
from cfg_guidance.reporting.studies import study_tables
from cfg_guidance.reporting.summary import summarise, terms_of
from cfg_guidance.reporting.table import Table
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.runtime.version import __version__
from cfg_guidance.store.cells import Cell
from cfg_guidance.store.studies import StudyRecord

MAIN_SAMPLES_BYTES, OTHER_SAMPLES_BYTES = 8_000_000, 1_000_000
MOST_VALUES = 20
"""Of one key of the protocol."""


@dataclass(frozen=True)
class Chapter:
    title: str
    tables: list[Table] = field(default_factory=list)
    figures: list[Drawing] = field(default_factory=list)
    sliders: list[Slider] = field(default_factory=list)
    protocol: dict[str, str] = field(default_factory=dict)
    remark: str = ""


def to_html(contents: Contents, gallery: Gallery, folder: Path) -> str:
    """The gallery's files are in `folder`."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["inlined"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    environment.filters["unbroken"] = lambda text: re.sub(" ([=±]) ", "\N{NO-BREAK SPACE}\\1\N{NO-BREAK SPACE}", text)
    environment.filters["png"] = lambda drawing: (folder / f"{drawing.name}.png").read_bytes()
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(
        name=contents.name,
        summary=summarise(contents),
        opening=_opening_figure(contents, gallery),
        terms=terms_of(contents),
        claims=contents.claims,
        chapters=_chapters(contents, gallery),
        tied=TIED,
        version=__version__,
    )


def _opening_figure(contents: Contents, gallery: Gallery) -> Drawing | None:
    """The one that shows what the summary says. A lone score is better shown by its samples than as a dot."""
    names = ["fid_vs_w"]
    if contents.panels and len(contents.panels[0][0].places) == 1:
        names = ["progress", "samples_by_w", *names]
    drawings = {drawing.name: drawing for drawing in gallery.drawings}
    studies = [drawing for group in gallery.studies.values() for drawing in group]
    choices = [drawings[name] for name in names if name in drawings]
    return next(iter(choices + (gallery.drawings if contents.panels else studies)), None)


def _chapters(contents: Contents, gallery: Gallery) -> list[Chapter]:
    chapters = []
    for number, (panel, tables) in enumerate(contents.panels):
        figures, sliders, remark = [], [], f"Only the first {MOST_PANELS} sets of scores have figures and samples."
        if number < MOST_PANELS:
            sliders = sliders_of(panel, OTHER_SAMPLES_BYTES if number else MAIN_SAMPLES_BYTES)
            # Paper has no slider, so the main scores also get the figure of samples.
            figures = [each for each in gallery.panels[number] if not (number and each.name.startswith("samples"))]
            total = len(panel.series())
            remark = (
                f"Samples are shown for {len(sliders)} of the {total:,} curves." if 0 < len(sliders) < total else ""
            )
        chapters.append(Chapter(_panel_title(panel), tables, figures, sliders, _protocol(panel), remark))
    if contents.comparisons:
        chapters.append(Chapter("Comparisons", contents.comparisons))
    if gallery.progress or gallery.loss:
        chapters.append(Chapter("Training", contents.progress_tables, gallery.progress + gallery.loss))
    current = {record.weights_digest for record in contents.trained.values()}
    for path, study in contents.studies.items():
        chapters.append(Chapter(_study_title(study, current), study_tables(study), gallery.studies[path]))
    return chapters


def _panel_title(panel: Panel) -> str:
    cell = panel.first
    parts = [f"{cell.sampling.sampler_label} sampler", f"N={cell.sampling.num_samples:,}"]
    if panel.layout.columns != "T":
        parts.insert(1, f"T={cell.sampling.T}")
    if not cell.trained:
        parts.insert(0, cell.recipe.label)
    elif len({each.first.step for each in panel.series()}) == 1:
        parts.append(f"step {cell.step:,}")
    if "extractor" in panel.split_by:
        parts.append(f"by {cell.extractor.name}")
    if panel.superseded:
        parts.append("not the current weights")
    return f"Scores: {', '.join(parts)}"


def _study_title(study: StudyRecord, current: set[str]) -> str:
    about = [study.model] if study.model else []
    if study.step is not None:
        about.append(f"step {study.step:,}")
    if is_superseded(study, current):
        about.append("not the current weights")
    return f"{study.findings.title} ({', '.join(about)})" if about else study.findings.title


def _protocol(panel: Panel) -> dict[str, str]:
    """Each key, with all the values that it has."""
    values: dict[str, dict[str, None]] = {}
    for cell in _telling_cells(panel):
        made = {
            "weights.digest": cell.weights_digest,
            "data": cell.trained and cell.trained.data.source,
            "device": cell.device,
        }
        for key, value in (cell.protocol() | made | cell.software | cell.provenance()).items():
            values.setdefault(key, {})[spell(value)] = None
    protocol = {}
    for key, found in values.items():
        protocol[key] = ", ".join(list(found)[:MOST_VALUES])
        if len(found) > MOST_VALUES:
            protocol[key] += f", and {len(found) - MOST_VALUES:,} more, which are in table.csv"
    return protocol


def _telling_cells(panel: Panel) -> list[Cell]:
    """Those that add weights, a way of sampling or a setup to the ones before. Listing thousands is slow."""
    seen: set[object] = set()
    cells = []
    for cell in panel.cells.values():
        sampling = cell.sampling
        setup = cell.device, cell.command, *cell.software.values()
        traits = {cell.weights_digest, (sampling.method, sampling.w, sampling.T, sampling.seed), setup}
        if not traits <= seen:
            seen |= traits
            cells.append(cell)
    return cells
