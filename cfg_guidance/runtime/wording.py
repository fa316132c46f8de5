"""Text for the terminal: counts in words, and lines that fit its width."""

import shutil
import textwrap
from collections.abc import Sequence

WIDEST, NARROWEST = 100, 50


def width() -> int:
    """That of the terminal, within what is easy to read. A file or a pipe gets 80."""
    return max(NARROWEST, min(WIDEST, shutil.get_terminal_size((80, 24)).columns))


def count_of(number: int, thing: str, things: str = "") -> str:
    return f"{number:,} {thing if number == 1 else things or thing + 's'}"


def wrapped(text: str, first: str = "", later: str | None = None) -> str:
    """`first` begins the first line, and `later` the others. A key, a path or a `short command` is never broken."""
    parts = text.split("`")
    parts[1::2] = [part.replace(" ", "\0") if len(part) < NARROWEST // 2 else part for part in parts[1::2]]
    lines = textwrap.fill(
        "`".join(parts),
        width(),
        initial_indent=first,
        subsequent_indent=" " * len(first) if later is None else later,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace("\0", " ")


def command_lines(words: Sequence[str], indent: str, columns: int | None = None) -> str:
    """A long command is continued with backslashes, so that it can still be pasted into a shell."""
    lines = [indent + words[0]]
    for word in words[1:]:
        if lines[-1].endswith(" &&"):
            lines.append(indent + word)
        elif len(f"{lines[-1]} {word} \\") > (columns or width()):
            lines[-1] += " \\"
            lines.append(f"{indent}    {word}")
        else:
            lines[-1] += f" {word}"
    return "\n".join(lines)


def printable(text: str) -> str:
    """A name in someone else's runs folder must not be able to control the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
