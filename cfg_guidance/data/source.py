"""What every reader returns."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from posixpath import commonpath
from typing import NamedTuple

import numpy as np

from cfg_guidance.data.tree import Tree, read_all
from cfg_guidance.errors import UserError

Content = bytes | np.ndarray
"""An image file, or uint8 pixels as height × width or height × width × 3."""

TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
OTHER_SPLIT = re.compile(r"(?<![a-z])(val|valid|validation|test|testing)(?![a-z])", re.IGNORECASE)


class Picture(NamedTuple):
    name: str
    label: int
    read: Callable[[], Content]


class Classes(NamedTuple):
    names: list[str]
    """Empty for images without labels, whose pictures all have label 0."""
    numbered: bool = False
    """Whether the source has only numbers, so that their order is its own and not that of sorted names."""
    why_none: str = ""


class Source(NamedTuple):
    size: int
    classes: Classes
    pictures: Iterable[Picture]
    """In the same order every time, so that preparing can resume."""
    squashed: bool = False


def held(content: Content) -> Callable[[], Content]:
    return lambda: content


def from_arrays(images: Iterable[np.ndarray], labels: np.ndarray, classes: Classes) -> Source:
    pairs = enumerate(zip(images, labels, strict=True))
    return Source(len(labels), classes, (Picture(f"image {i}", int(c), held(image)) for i, (image, c) in pairs))


def from_files(tree: Tree, names: list[str], label_of: Callable[[str], int], classes: Classes) -> Source:
    pictures = (Picture(name, label_of(name), partial(read_all, opener)) for name, opener in tree.files(names))
    return Source(len(names), classes, pictures)


def rank_numbers(numbers: Sequence[int] | np.ndarray, names: Sequence[str] = ()) -> tuple[np.ndarray, Classes]:
    """Labels from 0 that keep the order of a source's own numbers. `names` is indexed by those."""
    present, labels = np.unique(np.asarray(numbers, np.int64), return_inverse=True)
    if len(present) == 0 or present[0] < 0:
        return np.zeros_like(labels), Classes([], why_none="some of its labels are negative, as in a test split")
    return labels, Classes([names[n] if n < len(names) else str(n) for n in present], numbered=True)


def training_files(names: list[str]) -> list[str]:
    """Those named as the training split, or all if none is. A folder that holds them all does not count."""
    shared = len(shared_folder(names))
    if training := [name for name in names if TRAIN.search(name[shared:])]:
        return training
    splits = {found[0].lower(): name for name in names if (found := OTHER_SPLIT.search(name[shared:]))}
    if len(splits) > 1:
        raise UserError(f"{' and '.join(splits.values())} are different splits, and none is for training. Give one")
    return names


def shared_folder(names: list[str]) -> str:
    """The deepest folder that holds all of the files, ending in a slash unless it is the top."""
    folder = commonpath(list({name.rpartition("/")[0] for name in names}))
    return f"{folder}/" if folder else ""
