"""Everything that `cfg table` prints and writes for one experiment's folder."""

from pathlib import Path

from cfg_guidance.reporting.comparison import compare_methods
from cfg_guidance.reporting.figures import FIGURE_NAME, draw_figures
from cfg_guidance.reporting.formats import print_table, to_csv, to_latex, to_markdown
from cfg_guidance.reporting.panels import split_into_panels
from cfg_guidance.reporting.table import build_tables
from cfg_guidance.runtime.files import write_text
from cfg_guidance.runtime.records import Cell, CheckpointRecord
from cfg_guidance.runtime.store import Run
from cfg_guidance.settings import Layout


def write_report(folder: Path, layout: Layout | None = None) -> bool:
    """False if the folder has no results. The layout is by default that of the newest cell."""
    cells: dict[Path, Cell] = {}
    current: dict[float, CheckpointRecord] = {}
    for run in Run.all_in(folder):
        cells |= run.cells()
        current |= {run.p_uncond: record} if (record := run.newest_record()) else {}
    if not cells:
        return False
    newest = max(cells.values(), key=lambda cell: cell.finished)
    panels = split_into_panels(cells, layout or newest.layout)
    tables = [table for panel in panels for table in build_tables(folder.name, panel, current)]
    tables += compare_methods(folder.name, [panel for panel in panels if not panel.superseded(current)])

    write_text(folder / "table.md", "\n".join(map(to_markdown, tables)))
    write_text(folder / "table.tex", "\n".join(map(to_latex, tables)))
    write_text(folder / "table.csv", to_csv(cells.values(), current))
    drawn = [path for i, panel in enumerate(panels) for path in draw_figures(panel, folder, f"_{i + 1}" if i else "")]
    for stale in {path for path in folder.glob("*.png") if FIGURE_NAME.fullmatch(path.name)} - set(drawn):
        stale.unlink()

    print(f"Experiment {newest.experiment}, measured on {', '.join(sorted({cell.device for cell in cells.values()}))}")
    for table in tables:
        print()
        print_table(table)
    print(f"\nWrote {', '.join(['table.md', 'table.tex', 'table.csv', *(path.name for path in drawn)])} in {folder}\n")
    return True
