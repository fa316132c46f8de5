"""Tables that say something of each image, such as metadata.csv: finding them, and joining what they say."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cfg_guidance.data.labels import Labels, NoClasses, choose_column, classify, is_one_hot
from cfg_guidance.data.splits import TRAIN, refuse_several_splits, shared_folder, split_of
from cfg_guidance.data.table_files import NOT_UTF_8, WORKBOOKS, read_rows
from cfg_guidance.data.table_rows import ImageIndex, Row, pair_rows
from cfg_guidance.data.tree import Tree, read_all

TABLE = re.compile(r".*\.(csv|tsv|jsonl)|.*(label|metadata|annotation|train|val|test).*\.(txt|json)", re.IGNORECASE)
MEANT_FOR_LABELS = re.compile(r"(.*/)?(metadata|labels?)\.(csv|tsv|jsonl|parquet|xlsx?|ods)", re.IGNORECASE)
MISSING = re.compile(r"|nan|null|#?n/a|#\w+[!?]|#div/0!", re.IGNORECASE)
DECIMAL = re.compile(r"[-+]?\d{1,15}(\.\d*)?(e[-+]?\d\d?)?", re.IGNORECASE)
STARTS_WITH_WORDNET_ID = re.compile(r"(n\d{8}) .*")  # Kaggle's PredictionString goes on with the boxes.


@dataclass
class LabelTable:
    """All that a set's tables say of its images."""

    images: list[str]
    tables: list[str] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    """A value for each image, or None."""
    contradicted: dict[str, str] = field(default_factory=dict)
    """For a column, an image that has two values in it."""
    table_of: dict[str, str] = field(default_factory=dict)
    """For a column, the first table that has it."""
    split: str = ""
    has_other_splits: bool = False
    left_out: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        return self.tables[0] + f" and {len(self.tables) - 1} more" * (len(self.tables) > 1)

    def labels(self, wanted: str | None) -> Labels:
        rows = np.array(list(self.columns.values()), object).T
        if not wanted and len(self.columns) > 1 and is_one_hot(rows):
            names = list(self.columns)
            return classify([names[i] for i in rows.argmax(axis=1)], f"the columns of {self.place}")
        column = choose_column(self.columns, wanted, self.place)
        if image := self.contradicted.get(column):
            raise NoClasses(f"{self.place} gives {image} more than one {column}. Keep only one row for that image")
        origin = f"the column {column} of {self.table_of[column]}"
        _refuse_slips(self.columns[column], origin)
        return classify(self.columns[column], origin, self.images.__getitem__)


def find_table(tree: Tree, images: list[str], *, is_needed: bool) -> LabelTable | None:
    """None if no table names any of the images. Of tables with splits, the training images alone are kept.

    Unless one `is_needed`, a table that cannot be read is taken to be about something else.
    """
    own_split = split_of(f"{tree.path.name}/{shared_folder(images)}".rstrip("/").rpartition("/")[2])
    rows: dict[str, list[Row]] = defaultdict(list)
    index, strays = None, dict[str, list[str]]()
    for table, content in _table_files(tree, images):
        index = index or ImageIndex(images)
        is_meant = is_needed and (MEANT_FOR_LABELS.fullmatch(table) or table == "train.csv") and table[:3] != "../"
        try:
            found, strays[table] = pair_rows(table, read_rows(table, content), index)
        except NoClasses:
            if is_meant:
                raise
            continue
        if is_meant and not found:
            fault = (
                "is not in UTF-8. Save it as CSV UTF-8"
                if b"\0" in content
                else f"names none of the images, such as {images[0]}"
            )
            raise NoClasses(f"{table} {fault}. If it holds no labels, remove it or add data.label=file_names")
        for image, own in found.items():
            # In a split's own folder, another split's table only happens to have the same names.
            rows[image] += [row for row in own if not own_split or split_of(table) in (own_split, None)]
    if not any(rows.values()):
        return None
    merged = _merged(*_one_split(images, rows, own_split or TRAIN))
    for table in merged.tables:
        if lost := strays[table]:
            merged.left_out.append(f"rows of {table} that name no image here ({len(lost):,}, such as {lost[0]})")
    merged.has_other_splits = any(row.split not in (merged.split, None) for own in rows.values() for row in own)
    return merged


def _one_split(images: list[str], rows: dict[str, list[Row]], wanted: str) -> tuple[dict[str, list[Row]], str]:
    """Its images with their rows, and its name."""
    splits = {image: {row.split for row in rows.get(image, ()) if row.split} for image in images}
    found = set[str]().union(*splits.values())
    if wanted not in found and all(splits.values()):
        refuse_several_splits(sorted(found))
        wanted = found.pop()
    # An image of no split stays, so that a missing label shows, unless a train.csv omits it.
    is_listed = any(
        split_of(row.table.rpartition("/")[2]) == row.split == wanted for own in rows.values() for row in own
    )
    kept = [image for image in images if wanted in splits[image] or not (splits[image] or is_listed)]
    own = {image: [row for row in rows.get(image, ()) if row.split in (wanted, None)] for image in kept}
    return own, wanted if any(wanted in each for each in splits.values()) else ""


def _table_files(tree: Tree, images: list[str]) -> Iterator[tuple[str, bytes]]:
    stems = {image.rpartition(".")[0] for image in images}  # A file that is named as an image is about that alone.
    names = [
        name for name in tree.names if TABLE.fullmatch(name.rpartition("/")[2]) or MEANT_FOR_LABELS.fullmatch(name)
    ]
    inside = [name for name in names if name.rpartition(".")[0] not in stems and "submission" not in name.lower()]
    inside = [name for name in inside if not name.lower().endswith(WORKBOOKS)] or inside
    yield from ((name, read_all(opener)) for name, opener in tree.files(inside))
    if not inside:
        yield from ((f"../{path.name}", path.read_bytes()) for path in tree.tables_above())


def _merged(rows: dict[str, list[Row]], split: str) -> LabelTable:
    merged, texts = LabelTable(list(rows), split=split), dict[str, list[str]]()
    for number, (image, own) in enumerate(rows.items()):
        for row in own:
            for name, cell in row.cells.items():
                if name not in texts:
                    texts[name], merged.table_of[name] = [""] * len(rows), row.table
                if texts[name][number] not in ("", cell):
                    merged.contradicted[name] = image
                texts[name][number] = cell
    merged.tables = list(dict.fromkeys(row.table for own in rows.values() for row in own))
    merged.columns = {name: _values(cells) for name, cells in texts.items()}
    return merged


def _refuse_slips(values: list[Any], origin: str) -> None:
    """Of typing or saving, each of which would become a class of its own."""
    counts = Counter(unicodedata.normalize("NFC", value) for value in values if isinstance(value, str))
    words, spellings = [name for name in counts if not DECIMAL.fullmatch(name)], dict[str, str]()
    if len(words) == 1 and counts[words[0]] == 1 and len(counts) > 2:
        raise NoClasses(f"{origin} has {words[0]} among its numbers. Replace that label with the number of its class")
    for name in words:
        if NOT_UTF_8 in name:
            raise NoClasses(f"{origin} is not in UTF-8, so {name} cannot be read. Save it as CSV UTF-8")
        plain = unicodedata.normalize("NFKC", name).lower().rstrip(".")
        if len(plain) > 1 and (other := spellings.setdefault(plain, name)) != name:  # The letters A and a are two.
            raise NoClasses(f"{origin} has both {other} and {name}. Spell each class one way")


def _values(cells: list[str]) -> list[Any]:
    """Numbers if all are, and None for what is missing."""
    values: dict[str, Any] = {cell: cell for cell in set(cells) if not MISSING.fullmatch(cell)}
    if all(map(DECIMAL.fullmatch, values)):
        values = {cell: float(cell) for cell in values}
    elif all(map(STARTS_WITH_WORDNET_ID.fullmatch, values)):
        values = {cell: cell.split()[0] for cell in values}
    return [values.get(cell) for cell in cells]
