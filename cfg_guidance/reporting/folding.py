"""Fits a table into lines of a given width, for the terminal and for LaTeX. Text is folded, and a number is never cut.

A table that is too wide becomes several blocks, each with the columns that name the rows.
"""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, zip_longest
from typing import NamedTuple

from rich.cells import cell_len

from cfg_guidance.reporting.table import MISSING, RowGroup, Table, Value

GAP = 2
NARROWEST_NAMES = 14
NUMBER = re.compile(r"(-?\d[\d,]*)((?:\.\d+)?(?:e[-+]\d+)?)")
BLANK = Value("")


class Parts(NamedTuple):
    """A value, split where the rows of a column line up."""

    whole: str
    fraction: str
    after: str


def parts_of(value: Value) -> Parts:
    if number := NUMBER.fullmatch(value.text):
        return Parts(number[1], number[2], value.after)
    return Parts(value.text, "", value.after)


@dataclass(frozen=True, eq=False)
class Strip:
    """One column of single values."""

    number: int
    """Of the table's column that it is part of."""
    heading: str
    legend: str
    values: list[Value]

    @cached_property
    def is_numeric(self) -> bool:
        return all(each.text in ("", MISSING) or NUMBER.fullmatch(each.text) for each in self.values)

    @cached_property
    def part_widths(self) -> list[int]:
        return [max(map(cell_len, part)) for part in zip(*map(parts_of, self.values), strict=True)]

    @cached_property
    def width(self) -> int:
        own = sum(self.part_widths) if self.is_numeric else max(cell_len(v.text + v.after) for v in self.values)
        return max(own, cell_len(self.legend))


class Heading(NamedTuple):
    lines: list[str]
    span: int
    width: int


class Section(NamedTuple):
    heading: str
    rows: list[list[list[Value]]]
    """For each row its lines, and for each line a value for each strip."""


@dataclass(frozen=True)
class Block:
    strips: list[Strip]
    widths: list[int]
    headings: list[Heading]
    sections: list[Section]

    @property
    def width(self) -> int:
        return sum(self.widths) + GAP * (len(self.widths) - 1)

    @property
    def header_lines(self) -> list[tuple[str, ...]]:
        """For each line, the text of each heading. They end on the same line."""
        upwards = zip_longest(*(reversed(each.lines) for each in self.headings), fillvalue="")
        return list(upwards)[::-1]

    @property
    def legend(self) -> list[str]:
        legend = [strip.legend for strip in self.strips]
        return legend if any(legend[1:]) else []


def fold(text: str, width: int, indent: str = "", first: str | None = None) -> list[str]:
    """At spaces, but never between a value and its interval."""
    glued = " ".join(text.split()).replace(" ± ", "\0±\0")
    lines = textwrap.wrap(
        glued,
        width,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines] or [""]


def blocks_of(table: Table, width: int) -> list[Block]:
    groups, places = _strips(table)
    naming, rest = [group[0] for group in groups[: table.naming_columns]], groups[table.naming_columns :]
    names = _naming_widths(naming, rest, width)
    room = width - sum(names) - GAP * len(names)
    packed: list[list[Strip]] = [[]]
    for group in rest:
        if packed[-1] and _width([*packed[-1], *group], room) > room:
            packed.append([])
        for strip in group:
            if packed[-1] and _width([*packed[-1], strip], room) > room:
                packed.append([])
            packed[-1].append(strip)
    return [_block(naming, names, strips, room, places) for strips in packed]


def _strips(table: Table) -> tuple[list[list[Strip]], list[tuple[str, range]]]:
    """The strips of each column, and each section's heading with the numbers of its rows."""
    legend = table.sections[0][0] if table.has_legend else []
    rows: RowGroup = []
    places = []
    for section in table.sections[table.has_legend :]:
        has_heading = len(section[0]) > 1 and not any(section[0][1:])
        own = section[1:] if has_heading else section
        places.append((section[0][0][0].text if has_heading else "", range(len(rows), len(rows) + len(own))))
        rows += own
    groups = []
    for number, (heading, span) in enumerate(zip(table.header, table.spans, strict=True)):
        groups.append(
            [
                Strip(
                    number,
                    heading,
                    legend[number][i].text if legend else "",
                    [row[number][i] if i < len(row[number]) else BLANK for row in rows],
                )
                for i in range(span)
            ]
        )
    return groups, places


def _naming_widths(naming: list[Strip], rest: list[list[Strip]], width: int) -> list[int]:
    """They are folded to make room for all the other columns, or failing that for the widest."""
    widths = [max(strip.width, _longest_word(strip.heading)) for strip in naming]
    room = width - GAP * len(widths)
    # Folding is worth it only while the names stay readable.
    least = sum(min(own, 2 * NARROWEST_NAMES if len(naming) == 1 else NARROWEST_NAMES) for own in widths)
    allowed = room - _width([strip for group in rest for strip in group], width)
    if allowed < least:
        widest = max((_width(group, width) for group in rest), default=0)
        allowed = max(min(room - widest, 2 * room // 3), min(least, room // 2), NARROWEST_NAMES)
    while sum(widths) > allowed:
        widths[widths.index(max(widths))] -= 1
    return widths


def _longest_word(text: str) -> int:
    """An arrow stays with its metric."""
    return max(map(cell_len, re.split(r" (?!\([↓↑]\))", text)))


def _width(strips: list[Strip], room: int) -> int:
    return sum(_strip_widths(strips, room)) + GAP * (len(strips) - 1)


def _strip_widths(strips: list[Strip], room: int) -> list[int]:
    """A column is at least as wide as the longest word of its heading."""
    widths = []
    for _, group in groupby(strips, key=lambda strip: strip.number):
        own = list(group)
        found = [strip.width if strip.is_numeric else min(strip.width, room) for strip in own]
        # A long heading should take three lines or so, and not one for each word.
        heading = min(room, max(_longest_word(own[0].heading), cell_len(own[0].heading) // 3 + 2))
        found[-1] += max(0, heading - sum(found) - GAP * (len(own) - 1))
        widths += found
    return widths


def _block(
    naming: list[Strip], names: list[int], rest: list[Strip], room: int, places: list[tuple[str, range]]
) -> Block:
    strips, widths = [*naming, *rest], [*names, *_strip_widths(rest, room)]
    headings = []
    for _, group in groupby(zip(strips, widths, strict=True), key=lambda pair: pair[0].number):
        own = list(group)
        width = sum(width for _, width in own) + GAP * (len(own) - 1)
        headings.append(Heading(fold(own[0][0].heading, width), len(own), width))
    sections = []
    for heading, numbers in places:
        # A row that has nothing in this block's columns is in another block.
        filled = [i for i in numbers if not rest or any(strip.values[i].text not in ("", MISSING) for strip in rest)]
        if rows := [_lines(strips, widths, i) for i in filled]:
            sections.append(Section(heading, rows))
    return Block(strips, widths, headings, sections)


def _lines(strips: list[Strip], widths: list[int], row: int) -> list[list[Value]]:
    boxes = []
    for strip, width in zip(strips, widths, strict=True):
        value = strip.values[row]
        if strip.is_numeric or cell_len(value.text + value.after) <= width:
            boxes.append([value])
        else:
            lines = fold(value.text + value.after, width, indent=" ", first="")
            boxes.append([Value(line, value.bold) for line in lines])
    return [list(line) for line in zip_longest(*boxes, fillvalue=BLANK)]
