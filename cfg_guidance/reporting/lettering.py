"""The one font of all pictures, and text made to fit a width in it."""

import textwrap
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
MEASURED_AT = 200


@cache
def font(size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT, size, layout_engine=ImageFont.Layout.BASIC)


def width_of(text: str, size: float) -> float:
    """In the unit of `size`."""
    return font(MEASURED_AT).getlength(text) * size / MEASURED_AT


def drawable(text: str) -> str:
    """On one line. A character that the font lacks becomes its code point, so that names stay distinct."""
    return "".join(each if ord(each) in _characters() else f"[U+{ord(each):04X}]" for each in " ".join(text.split()))


def shortened(text: str, width: float, size: float) -> str:
    text = drawable(text)
    if width_of(text, size) <= width:
        return text
    while text and width_of(f"{text}…", size) > width:
        text = text[:-1]
    return f"{text}…"


def wrapped(text: str, width: float, size: float) -> str:
    text = drawable(text)
    if width_of(text, size) <= width:
        return text
    characters = int(len(text) * width / width_of(text, size))
    while True:
        lines = textwrap.wrap(text, max(1, characters), break_on_hyphens=False)
        if characters <= 1 or all(width_of(line, size) <= width for line in lines):
            return "\n".join(lines)
        characters -= 1


@cache
def _characters() -> set[int]:
    return set(FT2Font(str(FONT)).get_charmap())
