"""Everything that `cfg table` prints and writes for one experiment's folder."""

from collections import Counter
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cfg_guidance.reporting import figures
from cfg_guidance.reporting.claims import judge_claims
from cfg_guidance.reporting.comparison import compare_methods
from cfg_guidance.reporting.formats import claims_to_markdown, print_claims, print_table, to_csv, to_latex, to_markdown
from cfg_guidance.reporting.page import Chapter, panel_chapter, study_chapter, to_html
from cfg_guidance.reporting.panels import Panel, split_into_panels
from cfg_guidance.reporting.results import read_results, rows_of
from cfg_guidance.reporting.studies import studies_in
from cfg_guidance.reporting.suggestions import Suggestions
from cfg_guidance.reporting.table import build_tables
from cfg_guidance.store.cells import TableLayout
from cfg_guidance.store.folders import CLASSIFIER, Run, place_of
from cfg_guidance.store.outputs import written_together
from cfg_guidance.store.studies import StudyRecord


class Gallery:
    """Saves a folder's figures, numbering those of one name."""

    def __init__(self, folder: Path):
        self.folder, self.counts = folder, Counter[str]()

    def add(self, name: str, figure: Figure | None) -> list[Path]:
        """The figure's PNG file, if there is a figure."""
        if not figure:
            return []
        self.counts[name] += 1
        paths = figures.save(figure, self.folder / (name if self.counts[name] == 1 else f"{name}_{self.counts[name]}"))
        return paths[:1]


@matplotlib.rc_context(figures.STYLE)
def write_report(folder: Path, layout: TableLayout | None = None) -> bool:
    """False if the folder has no results. The layout is by default that of a run's newest cell."""
    cells, current = read_results(folder)
    studies = studies_in(folder)
    if not cells and not studies:
        return False
    newest = max(cells.values(), key=lambda cell: (bool(cell.trained), cell.finished), default=None)
    panels = split_into_panels(cells, layout or newest.layout) if newest else []
    standing = [
        each
        for panel in panels
        for each in panel.series()
        if not each.first.sampling.older_code and not each.first.superseded_by(current)
    ]
    experiment = newest.experiment if newest else next((run.experiment for run in current.values()), folder.name)
    remembered = {key for run in Run.all_in(folder) for layer in run.recall().layers for key in layer}
    suggestions = Suggestions(place_of(folder, experiment), remembered, is_lone=bool(newest and not newest.trained))
    claims = judge_claims(standing, suggestions)
    trained = [*current.values(), *filter(None, [Run(folder / CLASSIFIER).newest_record()])]
    with written_together(folder) as scratch:
        gallery = Gallery(scratch)
        chapters = [
            panel_chapter(panel, build_tables(folder.name, panel, current), _draw_panel(panel, gallery))
            for panel in panels
        ]
        chapters += [Chapter("Methods compared", [table]) for table in compare_methods(folder.name, standing)]
        tables = [table for chapter in chapters for table in chapter.tables]
        if curves := gallery.add("training", figures.training_curves(trained)):
            chapters.append(Chapter("Training", figures=curves))
        chapters += [study_chapter(each, _draw_study(path, each, gallery), current) for path, each in studies.items()]

        texts = {"report.html": to_html(folder.name, claims, chapters)}
        if claims:
            texts["claims.md"] = claims_to_markdown(claims)
        if cells:
            texts["table.md"] = "\n".join(map(to_markdown, tables))
            texts["table.tex"] = "\n".join(map(to_latex, tables))
            texts["table.csv"] = to_csv(rows_of(cells, current))
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8")

    if cells:
        print(f"Experiment {experiment}, measured on {', '.join(sorted({cell.device for cell in cells.values()}))}")
    for table in tables:
        print()
        print_table(table)
    if claims:
        print_claims(claims)
    print(f"\nWrote {', '.join(sorted(texts))} and {gallery.counts.total()} figures as PNG and PDF, in {folder}\n")
    return True


def _draw_panel(panel: Panel, gallery: Gallery) -> list[Path]:
    gallery.add("samples_by_w", figures.samples_by_w(panel))  # The page has its slider for these.
    trade_off = gallery.add("fid_vs_is", figures.fid_against_is(panel))
    return trade_off + gallery.add("precision_vs_recall", figures.precision_against_recall(panel))


def _draw_study(path: Path, record: StudyRecord, gallery: Gallery) -> list[Path]:
    drawn = list(map(figures.sheet_figure, record.findings.sheets))
    if (grid := record.findings.grid) and (picture := path.with_suffix(".png")).exists():
        drawn.append(figures.labelled_grid(np.asarray(Image.open(picture).convert("RGB")), grid))
    return [saved for figure in drawn for saved in gallery.add(f"study_{record.study}", figure)]
