"""Tables and verdicts as Markdown, and rows as CSV. Names that users chose stay text in each."""

import csv
import io
import re
from typing import Any

from cfg_guidance.reporting.claims import Claim
from cfg_guidance.reporting.table import Entry, Table
from cfg_guidance.runtime.spelling import spell

MARKUP = re.compile(r"([\\`*\[\]<>|#&$~!]|(?<![^\W_])_|_(?![^\W_]))")
FORMULA = re.compile(r"\s*[=+\-@]")


def to_markdown(table: Table) -> str:
    rows = [[_markdown_entry(entry) for entry in row] for section in table.sections for row in section]
    lines = [
        f"| {' | '.join(row)} |" for row in [map(_markdown_text, table.header), ["---"] * len(table.header), *rows]
    ]
    return "\n".join(
        [
            f"### {_markdown_text(table.title)}",
            "",
            *lines,
            "",
            *(f"- {_markdown_text(note)}" for note in table.notes),
            "",
        ]
    )


def claims_to_markdown(claims: list[Claim]) -> str:
    lines = []
    for claim in claims:
        lines += [
            f"**{claim.verdict}**: {_markdown_text(claim.text)}",
            "",
            *(f"- {_markdown_text(line)}" for line in claim.evidence),
            "",
        ]
        lines += ["To settle it:", "", f"    {claim.command}", ""] if claim.command else []
    return "\n".join(lines)


def to_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(_csv_value, row) for row in [rows[0], *(row.values() for row in rows)]
    )
    return text.getvalue()


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):  # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if FORMULA.match(value) else value
    return spell(value) if isinstance(value, list | tuple | bool) else value


def _markdown_entry(entry: Entry) -> str:
    return " / ".join(
        (f"**{_markdown_text(value.text)}**" if value.bold else _markdown_text(value.text)) + value.after
        for value in entry
    )


def _markdown_text(text: str) -> str:
    return MARKUP.sub(r"\\\1", re.sub(r"\s+", " ", text))
