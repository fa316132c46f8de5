"""Tables and verdicts as lines that fit a terminal."""

import shlex
import shutil
import sys

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from cfg_guidance.reporting.claims import Claim
from cfg_guidance.reporting.folding import GAP, Block, Strip, blocks_of, fold, parts_of
from cfg_guidance.reporting.table import Table, Value
from cfg_guidance.runtime.wording import command_lines

USUAL_WIDTH, NARROWEST, WIDEST_PROSE = 80, 60, 100


def terminal_width() -> int:
    """What goes to a file or a pipe is the same whatever window it was made in."""
    return max(NARROWEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else USUAL_WIDTH


def print_table(table: Table) -> None:
    width = terminal_width()
    lines = [Text(line) for line in fold(table.title, width)]
    for block in blocks_of(table, width):
        lines += [Text(), *_block_lines(block, width)]
    notes = [line for note in table.notes for line in fold(note, min(width, WIDEST_PROSE), "  ", first="")]
    lines += map(Text, ["", *notes] if notes else [])
    for line in lines:
        line.rstrip()
    if sys.stdout.isatty():
        Console(soft_wrap=True).print(*lines, sep="\n")
    else:
        print("\n".join(line.plain for line in lines))


def print_claims(claims: list[Claim]) -> None:
    width, indent = min(terminal_width(), WIDEST_PROSE), " " * 13
    print("\nThe paper's claims")
    for claim in claims:
        lines = fold(f"{claim.text}.", width, indent, first=f"  {claim.verdict:11}")
        if claim.verdict == "not run":
            print("", *lines, sep="\n")
            continue
        lines += [line for sentence in claim.evidence for line in fold(sentence, width, f"{indent}  ", f"{indent}- ")]
        if claim.command:
            words = [word if word == "&&" else shlex.quote(word) for word in shlex.split(claim.command)]
            lines += [f"{indent}To settle it:", command_lines(words, f"{indent}  ", width)]
        print("", *lines, sep="\n")
    if any(claim.verdict == "not run" for claim in claims):
        print("\nclaims.md and report.html give the commands for those that were not run.")


def _block_lines(block: Block, width: int) -> list[Text]:
    gap, rule = " " * GAP, Text("─" * block.width)
    lines = [
        Text(gap.join(_padded(text, heading.width) for text, heading in zip(line, block.headings, strict=True)))
        for line in block.header_lines
    ]
    if block.legend:
        lines.append(Text(gap.join(map(_padded, block.legend, block.widths))))
    for section in block.sections:
        lines += [rule, *map(Text, fold(section.heading, width) if section.heading else [])]
        for values in (line for row in section.rows for line in row):
            boxes = map(_box, values, block.strips, block.widths)
            lines.append(Text.assemble(*(piece for box in boxes for piece in (*box, gap))))
    return lines


def _box(value: Value, strip: Strip, width: int) -> list[str | tuple[str, str]]:
    """Numbers line up on their decimal points, and intervals on their ±."""
    text = value.text
    if strip.is_numeric:
        (whole, fraction, _), (before, behind, _) = parts_of(value), strip.part_widths
        text = whole.rjust(before) + fraction.ljust(behind)
    return [(text, "bold") if value.bold else text, _padded(value.after, width - cell_len(text))]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
