"""Tables as LaTeX that goes unedited into an article of one column or two. Names that users chose stay text."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cfg_guidance.reporting.folding import GAP, Block, Section, Strip, blocks_of, fold, parts_of
from cfg_guidance.reporting.table import Table, Value

ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "↓": r"$\downarrow$",
        "↑": r"$\uparrow$",
        "†": r"$^\dagger$",
        "ε": r"$\varepsilon$",
        "±": r"$\pm$",
    }
)
BEYOND_PDFLATEX = "[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]"
COLUMN_WIDTH, PAGE_WIDTH, PAGE_LINES = 54, 116, 50
"""In characters and lines of \\footnotesize, for the article class with two columns."""
LONGEST_WORD = 20


class Piece(NamedTuple):
    """What is never split between two floats."""

    latex: str
    lines: float


def to_latex(table: Table) -> str:
    """A table that is too long for a page goes on in further floats, whose labels end in -part-2 and so on."""
    blocks = blocks_of(table, PAGE_WIDTH)
    is_wide = max(block.width for block in blocks) > COLUMN_WIDTH
    width, environment = (PAGE_WIDTH, "table*") if is_wide else (COLUMN_WIDTH, "table")
    room = max(PAGE_LINES // 2, PAGE_LINES - 1.7 * math.ceil(len(table.title) / width))
    pieces = [piece for block in blocks for piece in _tabulars(block, width, room)]
    notes = [Piece(_prose(note), len(note) / width) for note in table.notes]

    floats: list[tuple[list[str], list[str]]] = [([], [])]
    used = 0.0
    for number, piece in enumerate([*pieces, *notes]):
        if used and used + piece.lines > room:
            floats.append(([], []))
            used = 0
        tabulars, paragraph = floats[-1]
        (tabulars if number < len(pieces) else paragraph).append(piece.latex)
        used += piece.lines

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for number, (tabulars, paragraph) in enumerate(floats, 1):
        label, caption = (table.label, "") if number == 1 else (f"{table.label}-part-{number}", " (continued)")
        lines += [
            r"\extrafloats{1}\deadcycles=0 % Lets any number of tables wait for a page.",
            rf"\begin{{{environment}}}[tp]",
            rf"\caption{{\sloppy {_prose(table.title)}{caption}.}}",
            rf"\label{{tab:{label}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            *tabulars,
            *([r"\par\smallskip{\raggedright", *paragraph, r"\par}"] if paragraph else []),
            rf"\end{{{environment}}}",
        ]
    return "\n".join([*lines, ""])


def escape(text: str) -> str:
    plain = re.sub(r"\s+", " ", text).translate(ESCAPES)
    # pdfLaTeX stops at a character that it has no glyph for, so there it gets the code point.
    return re.sub(
        BEYOND_PDFLATEX, lambda c: rf"\ifdefined\Umathchar{{{c[0]}}}\else{{[U+{ord(c[0]):04X}]}}\fi{{}}", plain
    )


def _prose(text: str) -> str:
    """A line may break inside a very long word, such as a path."""

    def breakable(word: str) -> str:
        return r"\allowbreak{}".join(escape(word[i : i + LONGEST_WORD]) for i in range(0, len(word), LONGEST_WORD))

    return " ".join(escape(word) if len(word) <= 2 * LONGEST_WORD else breakable(word) for word in text.split())


def _tabulars(block: Block, width: int, room: float) -> Iterator[Piece]:
    """Each repeats the header, and the heading of a section that goes on in it."""
    overhead = len(block.header_lines) + bool(block.legend) + 2.5
    body: list[str] = []
    used = overhead
    for section in block.sections:
        start = _section_start(section, block, width)
        whole = len(start) + sum(map(len, section.rows))
        for number, row in enumerate(section.rows):
            # A section that would fit a page of its own is not split.
            needed = whole if number == 0 and overhead + whole <= room else len(row) + len(start)
            if body and used + needed > room:
                yield Piece(_tabular(block, body), used)
                body, used = [], overhead
            if number == 0 or not body:
                body += start
                used += len(start) - 0.4  # A rule takes less than a line.
            body += [_line(map(_box, line, block.strips)) for line in row]
            used += len(row)
    yield Piece(_tabular(block, body), used)


def _section_start(section: Section, block: Block, width: int) -> list[str]:
    span = sum(map(_span, block.strips))
    lines = fold(section.heading, max(block.width, width - 4 * GAP)) if section.heading else []
    return [r"\midrule", *(_line([rf"\multicolumn{{{span}}}{{@{{}}l}}{{\itshape {escape(line)}}}"]) for line in lines)]


def _tabular(block: Block, body: list[str]) -> str:
    columns = "".join("r@{}l@{}l" if strip.is_numeric else "l" for strip in block.strips)
    strips, groups = iter(block.strips), []
    for heading in block.headings:
        groups.append([next(strips) for _ in range(heading.span)])
    header = [_line(map(_over, line, groups)) for line in block.header_lines]
    if block.legend:
        ends = [sum(_span(strip) for group in groups[: i + 1] for strip in group) for i in range(len(groups))]
        header.append("".join(rf"\cmidrule(lr){{{start + 1}-{end}}}" for start, end in pairwise(ends)))
        header.append(_line(_over(strip.legend, [strip]) for strip in block.strips))
    return "\n".join(
        [
            # It is shrunk only if a page is narrower than the article class's.
            r"\par\medskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            r"\toprule",
            *header,
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _span(strip: Strip) -> int:
    """A number takes three of LaTeX's columns, so that it lines up on its decimal point and on its ±."""
    return 3 if strip.is_numeric else 1


def _over(text: str, strips: list[Strip]) -> str:
    if len(strips) == 1 and not strips[0].is_numeric:
        return escape(text)
    return rf"\multicolumn{{{sum(map(_span, strips))}}}{{c}}{{{escape(text)}}}"


def _box(value: Value, strip: Strip) -> str:
    def styled(text: str) -> str:
        return rf"\textbf{{{text}}}" if value.bold and text else text

    if not strip.is_numeric:
        indent = r"\quad " if value.text.startswith(" ") else ""
        return indent + styled(escape(value.text.strip())) + escape(value.after)
    whole, fraction, after = parts_of(value)
    whole = "--" if whole == "-" else whole.replace("-", "$-$")
    return "&".join([styled(whole), styled(fraction), escape(after).replace(" ", r"\,")])


def _line(boxes: Iterable[str]) -> str:
    line = " & ".join(boxes)
    # The \\ or the rule before it would take a leading [ or * as its own.
    return rf"{{}}{line} \\" if line.startswith(("[", "*")) else rf"{line} \\"
