"""Everything that `cfg table` prints and writes for one experiment's folder."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cfg_guidance.reporting import figures
from cfg_guidance.reporting.contents import contents_of
from cfg_guidance.reporting.formats import claims_to_markdown, print_claims, print_table, to_csv, to_latex, to_markdown
from cfg_guidance.reporting.page import Chapter, panel_chapter, study_chapter, to_html
from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.selection import EVERYTHING, Selection
from cfg_guidance.store.cells import TableLayout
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
def write_report(folders: Sequence[Path], layout: TableLayout | None = None, selection: Selection = EVERYTHING) -> bool:
    """False if there are no results. The report of several folders goes into a new one beside them."""
    if not (contents := contents_of(folders, layout, selection)):
        return False
    folder, cells, claims = folders[0].with_name(contents.name), contents.cells, contents.claims
    with written_together(folder) as scratch:
        gallery, trained = Gallery(scratch), list(contents.trained.values())
        chapters = [panel_chapter(panel, tables, _draw_panel(panel, gallery)) for panel, tables in contents.panels]
        chapters += [Chapter("Methods compared", [table]) for table in contents.comparisons]
        tables = [table for chapter in chapters for table in chapter.tables]
        if curves := gallery.add("training", figures.training_curves(trained)):
            chapters.append(Chapter("Training", figures=curves))
        chapters += [
            study_chapter(each, _draw_study(path, each, gallery), trained) for path, each in contents.studies.items()
        ]

        texts = {"report.html": to_html(contents.name, claims, chapters)}
        if claims:
            texts["claims.md"] = claims_to_markdown(claims)
        if cells:
            texts["table.md"] = "\n".join(map(to_markdown, tables))
            texts["table.tex"] = "\n".join(map(to_latex, tables))
            texts["table.csv"] = to_csv(contents.rows)
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8")

    if cells:
        devices = sorted({cell.device for cell in cells.values()})
        print(f"Experiment {contents.experiment}, measured on {', '.join(devices)}")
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
