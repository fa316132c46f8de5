"""Pairs the rows of one table with the images that they name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from cfg_guidance.data.labels import NoClasses, is_class_word
from cfg_guidance.data.splits import is_split_column, split_of
from cfg_guidance.data.tree import is_image

Match = tuple[str, int]
"""An image, and how many parts of its path a cell gives."""


@dataclass(frozen=True)
class Row:
    table: str
    split: str | None
    cells: dict[str, str]


class ImageIndex:
    """Finds the image that a cell names: by its path, its file's name, or that without the extension."""

    def __init__(self, images: list[str]):
        self.by_ending: dict[str, str | None] = {}
        for image in images:
            for parts in (_parts(image), _parts(image.rpartition(".")[0])):
                for ending in _endings(parts):
                    self.by_ending[ending] = image if self.by_ending.get(ending, image) == image else None
        self.by_path = {image: image for image in images}

    def find(self, cell: str, folder: str) -> Match | None:
        """`folder` is the table's."""
        if image := self.by_path.get(folder + cell):
            return image, len(_parts(image))
        for ending in _endings(_parts(cell)):
            if ending in self.by_ending:
                return (image, ending.count("/") + 1) if (image := self.by_ending[ending]) else None
        return None


def pair_rows(table: str, rows: list[list[str]], index: ImageIndex) -> tuple[dict[str, list[Row]], list[str]]:
    """The rows of each image that has any, and the file cells of the rows that name none."""
    width, folder = max(map(len, rows), default=0), table[: table.rfind("/") + 1]
    rows = [row + [""] * (width - len(row)) for row in rows]
    found = {}
    for column, cells in enumerate(zip(*rows, strict=True)):
        matches = {cell: index.find(cell, folder) for cell in set(cells)}
        if any(matches.values()):
            found[column] = [matches[cell] for cell in cells]
    if not found:
        return {}, []
    column = _file_column(table, rows, found)
    first = _first_row(found[column])
    names = _header(rows[:first], column) or [f"column_{number + 1}" for number in range(width)]
    kept = [number for number, name in enumerate(names) if name and number != column]
    if len({names[number].lower() for number in kept}) < len(kept):
        raise NoClasses(f"{table} has two columns of one name. Rename one of the two")

    closest: dict[str, int] = defaultdict(int)
    for image, length in filter(None, found[column]):
        closest[image] = max(closest[image], length)
    paired, strays = defaultdict(list), []
    for number, (row, match) in enumerate(zip(rows, found[column], strict=True)):
        if match and match[1] == closest[match[0]]:  # test/1.jpg is not train/1.jpg, if that has a row of its own.
            values = {names[each]: row[each] for each in kept}
            stated = [values.pop(name) for name in list(values) if is_split_column(name) and split_of(values[name])]
            paired[match[0]].append(Row(table, split_of(stated[0] if stated else table[len(folder) :]), values))
        elif row[column] and (number > first or is_image(row[column])):
            strays.append(row[column])
    return paired, strays


def _file_column(table: str, rows: list[list[str]], found: dict[int, list[Match | None]]) -> int:
    """The one that names the most images. Row numbers can name some by chance, and pandas gives them no title."""
    scores = {}
    for column, matches in found.items():
        header = _header(rows[: _first_row(matches)], column)
        has_extensions = any("." in row[column] for row, match in zip(rows, matches, strict=True) if match)
        scores[column] = (
            has_extensions,
            len({match[0] for match in matches if match}),
            not header or bool(header[column]),
        )
    best = [column for column, score in scores.items() if score == max(scores.values())]
    if len({tuple(match and match[0] for match in found[column]) for column in best}) > 1:
        numbers = " and ".join(str(column + 1) for column in best)
        raise NoClasses(
            f"in {table}, the columns {numbers} could each name the images. Keep the column that does, and remove the "
            "others"
        )
    return best[0]


def _first_row(matches: list[Match | None]) -> int:
    return next(number for number, match in enumerate(matches) if match)


def _header(above: list[list[str]], column: int) -> list[str] | None:
    """Among the rows above the first image's, which may also be titles, units, or rows for files that are missing."""
    rows = [row for row in reversed(above) if any(row) and not is_image(row[column]) and not row[column].isdecimal()]
    rows = [row for row in rows if any(map(is_class_word, row)) or not re.search(r"\d.*\d", row[column])]
    return max(
        rows,
        key=lambda row: (sum(map(bool, row)) > 1 and any(map(is_class_word, row)), sum(map(bool, row))),
        default=None,
    )


def _parts(path: str) -> list[str]:
    """A spreadsheet drops the zeros of 0012, and Windows minds neither case nor the slash."""
    parts = unicodedata.normalize("NFC", path).lower().replace("\\", "/").split("/")
    return [part.lstrip("0") or "0" if part.isdecimal() else part for part in parts if part not in ("", ".")]


def _endings(parts: list[str]) -> Iterator[str]:
    return ("/".join(parts[start:]) for start in range(len(parts)))
