"""From the values that a source gives its images, whatever its form, to classes."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cfg_guidance.store.classes import WORDNET_ID, class_numbers

CLASS_WORDS = {"label", "labels", "class", "classes", "category", "categories", "target", "targets"}
OTHER_WORDS = {"width", "height", "size", "channels", "index", "idx", "seed", "fold", "split", "caption", "text"}
OTHER_WORDS |= {"partition", "x", "y", "xmin", "xmax", "ymin", "ymax"}
Columns = Mapping[str, Sequence[Any]]
"""For each name, a value for each image."""


class NoClasses(Exception):
    """The images are there, but which class each has is not said, or not clear. They can still be scored."""


class Labels(NamedTuple):
    numbers: np.ndarray
    """Each image's class, counted from 0. All are 0 if there are no classes."""
    names: list[str]
    origin: str
    """Where the labels came from or, if there are no names, why there are none."""
    numbered: bool = False
    """Whether the classes are in the order of the source's own numbers, and not in that of sorted names."""

    @classmethod
    def none(cls, count: int, why: object) -> "Labels":
        return cls(np.zeros(count, np.int64), [], str(why))


def classify(
    values: Sequence[Any], origin: str, image: Callable[[int], str] = "image {}".format, names: Sequence[str] = ()
) -> Labels:
    """Numbers keep their order, and words are sorted. `names` is indexed by the source's own numbers."""
    if set(values) == {-1, 1}:  # As in CelebA.
        values = ["yes" if value == 1 else "no" for value in values]
    spelled = {}
    for value in dict.fromkeys(values):
        try:
            spelled[value] = _spelled(value)
        except ValueError as problem:
            return Labels.none(len(values), f"in {origin}, {image(values.index(value))} {problem}")
    ordered = sorted(set(spelled.values()))
    if numbers := class_numbers(ordered):
        ordered.sort(key=int)
    ranks = {name: rank for rank, name in enumerate(ordered)}
    labels = np.fromiter((ranks[spelled[value]] for value in values), np.int64, len(values))
    if numbers:
        ordered = [names[int(name)] if int(name) < len(names) else name for name in ordered]
    return Labels(labels, ordered, origin, numbered=bool(numbers))


def choose_column(columns: Columns, wanted: str | None, place: str) -> str:
    """The one that data.label names, or else the only one that can hold the classes."""
    listed = ", ".join(columns) or "nothing beside the images"
    for name in columns:
        if name.lower() == (wanted or "label").lower():
            return name
    if wanted:
        raise NoClasses(f"data.label={wanted} is not in {place}, which has {listed}")
    named = named_as_classes(columns)
    found = [name for name in named if _could_be_classes(columns[name])] or named or possible_columns(columns)
    if not found:
        raise NoClasses(f"{place} has {listed}, and no labels. If one of those is the class, add data.label=<its name>")
    if not all(group_alike(columns[found[0]], columns[name]) for name in found):
        raise NoClasses(
            f"in {place}, the class could be {' or '.join(found)}. Choose with "
            "data.label=<the name of the one that holds the class>"
        )
    return found[0]


def named_as_classes(columns: Columns) -> list[str]:
    has_x = any("x" in _words(name) for name in columns)  # Then y is a place, and not scikit-learn's target.
    return [
        name
        for name, values in columns.items()
        if is_class_word(name)
        or ("y" in _words(name) and not has_x)
        or all(isinstance(value, str) and WORDNET_ID.fullmatch(value) for value in values)
    ]


def possible_columns(columns: Columns) -> list[str]:
    return [name for name, values in columns.items() if not OTHER_WORDS & _words(name) and _could_be_classes(values)]


def is_class_word(name: str) -> bool:
    return bool(CLASS_WORDS & _words(name))


def group_alike(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether the two put the same images together, as a class's number and its name do."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def is_one_hot(rows: np.ndarray) -> bool:
    return bool(rows.shape[1] > 1 and ((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all())


def _could_be_classes(values: Iterable[Any]) -> bool:
    given = [value for value in values if value is not None]
    distinct = set(given)
    has_fractions = any(isinstance(value, float) and not value.is_integer() for value in distinct)
    return 1 < len(distinct) <= len(given) / 2 and not has_fractions


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _spelled(value: Any) -> str:
    if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
        raise ValueError("has no label")
    if isinstance(value, str):  # macOS stores accents decomposed, which would sort the same names differently.
        return unicodedata.normalize("NFC", value)
    if not isinstance(value, int | float) or not math.isfinite(value) or value != int(value):
        raise ValueError(f"has the label {value}, which is neither a whole number nor a name")
    if value < 0:
        raise ValueError(f"has the negative label {value}, as the images of a test split often do")
    return str(int(value))
