"""All the figures of one report."""

from dataclasses import dataclass
from pathlib import Path

from cfg_guidance.reporting.contents import Contents
from cfg_guidance.reporting.figures.drawing import Drawing
from cfg_guidance.reporting.figures.names import is_superseded, panel_suffix, study_suffixes
from cfg_guidance.reporting.figures.samples import samples_by_w
from cfg_guidance.reporting.figures.scores import ScoreFigures
from cfg_guidance.reporting.figures.studies import study_drawings
from cfg_guidance.reporting.figures.training import loss_drawing, progress_drawings

MOST_PANELS = 8
"""A figure takes a part of a second, and a folder may have hundreds of panels."""


@dataclass(frozen=True)
class Gallery:
    panels: list[list[Drawing]]
    """For each of the first panels."""
    progress: list[Drawing]
    loss: list[Drawing]
    studies: dict[Path, list[Drawing]]

    @property
    def drawings(self) -> list[Drawing]:
        groups = [*self.panels, self.progress, self.loss, *self.studies.values()]
        # Compared folders may hold the same study.
        return list({drawing.name: drawing for group in groups for drawing in group}.values())


def folder_names(contents: Contents) -> set[str]:
    return {series.folder.name for panel, _ in contents.panels for series in panel.series()}


def draw_gallery(contents: Contents) -> Gallery:
    panels: list[list[Drawing]] = []
    for panel, _ in contents.panels[:MOST_PANELS]:
        suffix = panel_suffix(panel, is_compared=len(folder_names(contents)) > 1) if panels else ""
        drawn = [*ScoreFigures(panel, suffix).drawings(), samples_by_w(panel, suffix)]
        panels.append(list(filter(None, drawn)))
    current = {record.weights_digest for record in contents.trained.values()}
    suffixes = study_suffixes(contents.studies, current)
    studies = {
        path: study_drawings(path, record, suffixes[path], superseded=is_superseded(record, current))
        for path, record in contents.studies.items()
    }
    loss = loss_drawing(contents.trained)
    return Gallery(panels, progress_drawings(contents.progress), [loss] if loss else [], studies)
