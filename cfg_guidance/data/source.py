"""What every reader returns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cfg_guidance.data.labels import Labels
from cfg_guidance.data.tree import Opener, Tree, read_all

Content = bytes | np.ndarray
"""An image file, or values of any type as height × width or height × width × channels."""


class Picture(NamedTuple):
    name: str
    number: int
    """Its place in the source's labels."""
    read: Callable[[], Content]


class Source(NamedTuple):
    form: str
    labels: Labels
    pictures: Callable[[], Iterator[Picture]]
    """In the same order every time, so that preparing can resume."""
    files: Collection[str] = ()
    """Those of the tree that are read."""
    split: str = ""
    left_out: Sequence[str] = ()
    """Of what is inside those files."""
    squashed: bool = False
    is_light: bool = False
    """All its pictures take less time to convert than worker processes take to start."""

    @property
    def size(self) -> int:
        return len(self.labels.numbers)


def from_contents(
    form: str, contents: Callable[[], Iterable[tuple[str, Content]]], labels: Labels, files: Collection[str]
) -> Source:
    """`contents` gives each image with its name, in the order of the labels."""

    def pictures() -> Iterator[Picture]:
        for number, (name, content) in zip(range(len(labels.numbers)), contents(), strict=True):
            yield Picture(name, number, partial(_as_it_is, content))

    return Source(form, labels, pictures, files)


def from_array(form: str, images: np.ndarray, labels: Labels, files: Collection[str] = ()) -> Source:
    return from_contents(form, lambda: ((f"image {i}", image) for i, image in enumerate(images)), labels, files)


def from_files(
    form: str, tree: Tree, names: list[str], labels: Labels, load: Callable[[Opener], Content] = read_all
) -> Source:
    def pictures() -> Iterator[Picture]:
        numbers = {name: number for number, name in enumerate(names)}
        return (Picture(name, numbers[name], partial(load, opener)) for name, opener in tree.files(names))

    return Source(form, labels, pictures, names)


def _as_it_is(content: Content) -> Content:
    return content
