"""A figure with its caption and data, and the files that it becomes."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import matplotlib.style
from fontTools import subset
from matplotlib.figure import Figure

from cfg_guidance.reporting.formats import to_csv
from cfg_guidance.reporting.latex import escape

WIDTH, DPI = 3.3, 300
"""The width is in inches."""
TEXT_SIZE, LABEL_SIZE = 7, 8
POINTS = 72
"""In an inch."""
WARNING_COLOUR = "#b3261e"
SYMBOLS = {"λ": r"$\lambda$", "σ": r"$\sigma$", "−": "$-$", "×": r"$\times$"}
STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "text.parse_math": False,  # A $ in a name is only a $.
    "text.hinting": "no_hinting",  # So that text is as wide in the PDF as it was measured to be.
    "font.size": TEXT_SIZE,
    "axes.labelsize": LABEL_SIZE,
    "axes.titlesize": TEXT_SIZE,
    "figure.titlesize": TEXT_SIZE,
    "figure.labelsize": LABEL_SIZE,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.6,
}


@dataclass(frozen=True)
class Drawing:
    name: str
    """Of its files, without the suffix."""
    figure: Figure
    caption: str
    rows: list[dict[str, Any]]
    """Its data."""

    def save(self, folder: Path) -> None:
        self.figure.savefig(folder / f"{self.name}.png", pil_kwargs={"compress_level": 4})
        with _fonts_without_layout_tables():
            # With no date, equal results give equal files.
            self.figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})
        (folder / f"{self.name}.csv").write_text(to_csv(self.rows), encoding="utf-8")


def _fonts_without_layout_tables() -> AbstractContextManager[object]:
    """A PDF places each glyph itself. Cutting those tables down for it took a fifth of a small report's time."""
    unused = [*subset.Options().drop_tables, "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    return patch.object(subset, "Options", partial(subset.Options, drop_tables=unused))


def figure_style() -> AbstractContextManager[None]:
    """Figures are drawn and saved within this, so that a user's own matplotlib settings do not change them."""
    return matplotlib.style.context(["default", STYLE])


def figures_to_latex(drawings: Sequence[Drawing], prefix: str) -> str:
    """`prefix` keeps the labels apart from those of another report in the same manuscript."""
    lines = [
        r"% Needs \usepackage{graphicx}. The PDF files are looked for beside this file.",
        r"\providecommand{\CurrentFilePath}{}",
        r"\edef\cfgfigures{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}",
        rf"\extrafloats{{{len(drawings)}}}",
    ]
    for drawing in drawings:
        lines += [
            "",
            r"\begin{figure}[!tbp]",
            r"\centering",
            rf"\includegraphics[width=\ifdim\linewidth<{WIDTH}in\linewidth\else {WIDTH}in\fi]"
            rf"{{\cfgfigures {drawing.name}.pdf}}",
            rf"\caption{{\protect\sloppy {_prose(drawing.caption)}}}",
            rf"\label{{fig:{prefix}-{drawing.name}}}",
            r"\end{figure}",
        ]
    return "\n".join([*lines, ""])


def _prose(text: str) -> str:
    """The notes of studies have symbols that no table has."""
    return "".join(SYMBOLS.get(part) or escape(part) for part in re.split(f"([{''.join(SYMBOLS)}])", text))
