"""Everything that `cfg table` prints and writes for one experiment's folder."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from cfg_guidance.reporting.contents import contents_of
from cfg_guidance.reporting.figures.drawing import figure_style, figures_to_latex
from cfg_guidance.reporting.figures.gallery import draw_gallery
from cfg_guidance.reporting.formats import claims_to_markdown, to_csv, to_markdown
from cfg_guidance.reporting.latex import to_latex
from cfg_guidance.reporting.page import to_html
from cfg_guidance.reporting.phrases import listed
from cfg_guidance.reporting.selection import EVERYTHING, Selection
from cfg_guidance.reporting.table import slug
from cfg_guidance.reporting.terminal import print_claims, print_table, terminal_width
from cfg_guidance.runtime.wording import count_of
from cfg_guidance.store.cells import TableLayout
from cfg_guidance.store.outputs import written_together


def write_report(folders: Sequence[Path], layout: TableLayout | None = None, selection: Selection = EVERYTHING) -> bool:
    """False if there are no results. The report of several folders goes into a new one beside them."""
    if not (contents := contents_of(folders, layout, selection)):
        return False
    folder, cells, claims = folders[0].with_name(contents.name), contents.cells, contents.claims
    tables = [table for _, own in contents.panels for table in own] + contents.comparisons + contents.progress_tables
    with written_together(folder) as scratch, figure_style():
        gallery = draw_gallery(contents)
        for drawing in gallery.drawings:
            drawing.save(scratch)
        texts = {"report.html": to_html(contents, gallery, scratch)}
        if gallery.drawings:
            texts["figures.tex"] = figures_to_latex(gallery.drawings, slug(contents.name))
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
        _say(f"Experiment {contents.experiment}, measured on {', '.join(devices)}")
    for table in tables:
        print()
        print_table(table)
    if claims:
        print_claims(claims)
    figures = [f"{count_of(len(gallery.drawings), 'figure')} as PDF, PNG and CSV"] if gallery.drawings else []
    print()
    _say(f"Wrote {listed(sorted(texts) + figures)}. Start with:")
    print(f"{_from_here(folder / 'report.html')}\n")
    return True


def _say(text: str) -> None:
    print(textwrap.fill(text, terminal_width(), break_on_hyphens=False))


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
