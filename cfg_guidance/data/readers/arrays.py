"""NumPy's files: batches of images with or without their labels, as ADM, Keras and MedMNIST save them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cfg_guidance.data import array_files
from cfg_guidance.data.array_files import CHANNELS, Stored, has_channels_first, is_array_file
from cfg_guidance.data.labels import Labels, NoClasses, choose_column, classify, is_class_word, is_one_hot
from cfg_guidance.data.layout import FILE_NAMES, by_file_names, by_folders, is_flat
from cfg_guidance.data.readers import downsampled, image_files
from cfg_guidance.data.source import Source, from_contents
from cfg_guidance.data.splits import refuse_gaps, split_of, without_other_splits
from cfg_guidance.data.tree import Opener, Tree
from cfg_guidance.errors import UserError

IMAGES_KEY = re.compile(r"(?<![a-z])(arr_0|images?|imgs?|samples?|data|x)(?![a-z\d])", re.IGNORECASE)
# Files that differ in such a number are separate experiments, not parts of one.
SETTING = re.compile(r"(?<![a-z])(w|cfg|scale|guidance|steps?|epoch|iter|ckpt|t)[-_=]?[\d.]*$", re.IGNORECASE)
LONGEST_SIDE_RATIO = 8


class Batch(NamedTuple):
    images: Stored
    beside: dict[str, Stored]
    """The other arrays of its split, by key."""


def holds(tree: Tree) -> bool:
    return any(_is_batch(array, group) for group in _groups(tree) for array in group.values())


def read(tree: Tree, label: str | None) -> Source:
    found = {batch.images.file: batch for group in _groups(tree) if (batch := _batch_in(group))}
    names = without_other_splits(list(found))
    # In the order in which the tree gives them, which in an archive is its own.
    batches = {name: found[name] for name, _ in tree.files(names)}
    if is_flat(names) and label != FILE_NAMES:
        _refuse_other_than_parts(tree, names)
    try:
        labels, used = _labels(tree, list(batches.values()), label)
    except NoClasses as reason:
        labels, used = Labels.none(sum(batch.images.shape[0] for batch in batches.values()), reason), []
    used += [batch.images for batch in batches.values()]

    def contents() -> Iterator[tuple[str, np.ndarray]]:
        for name, opener in tree.files(names):
            for number, image in enumerate(array_files.images(batches[name].images, opener())):
                yield f"image {number} of {name}", image

    first, read_arrays, files = batches[names[0]].images, set(used), {array.file for array in used}
    unused = {
        array.key for group in _groups(tree) for array in set(group.values()) - read_arrays if array.file in files
    }
    source = from_contents(_described(first, len(names) - 1), contents, labels, files)
    return source._replace(split=split_of(first.name) or "", left_out=sorted(f"the array {key}" for key in unused))


def read_lone_images(tree: Tree, label: str | None) -> Source | None:
    """A file for each image, labelled as image files are."""
    arrays = [array for group in _groups(tree) for array in group.values() if _has_pixels(array) and not array.key]
    if not arrays:
        return None
    for array in arrays:
        sides = sorted(array.shape)[-2:]
        could_be_rows = len(array.shape) == 2 and _is_square(array.shape[1])
        if len(arrays) == 1 or sides[1] > (2 if could_be_rows else LONGEST_SIDE_RATIO) * sides[0]:
            raise UserError(
                f"{array.name} has shape {array.shape}, which could be one image or several. "
                "Save the images as N × height × width × channels"
            )

    def load(opener: Opener) -> np.ndarray:
        image = array_files.load(arrays[0], opener())
        return image.transpose(1, 2, 0) if has_channels_first(arrays[0], image.shape) else image

    return image_files.read_files(tree, label, [array.file for array in arrays], ".npy files of one image each", load)


def _described(first: Stored, more: int) -> str:
    has_alpha = len(first.shape) == 4 and first.shape[1 if has_channels_first(first, first.shape[1:]) else 3] == 4
    facts = [
        str(first.dtype),
        " × ".join(map(str, first.shape)),
        *(["the fourth channel as alpha"] if has_alpha else []),
    ]
    return f"{first.name} ({', '.join(facts)})" + (f" and {more:,} more like it" if more else "")


@lru_cache(maxsize=1)
def _groups(tree: Tree) -> list[dict[str, Stored]]:
    """By key, the arrays of each .npz, and by name the lone arrays that go together, as x_0 and y_0 do."""
    groups: dict[object, dict[str, Stored]] = defaultdict(dict)
    names = [name for name in tree.names if is_array_file(name) and not downsampled.BATCH.search(name)]
    for name, opener in tree.files(names):
        folder, _, stem = name[: -len(".npy")].rpartition("/")
        with opener() as file:
            arrays = array_files.arrays_in(name, file)
        if len(arrays) == 1:
            groups[folder, split_of(stem), *re.findall(r"\d+", stem)][stem] = arrays[0]
        else:
            groups[name] = {str(array.key): array for array in arrays}
    # Batches that only share a folder, such as cat.npy and dog.npy, each stand alone.
    return [
        part
        for group in groups.values()
        for part in ([{key: array} for key, array in group.items()] if _are_apart(group) else [group])
    ]


def _are_apart(group: dict[str, Stored]) -> bool:
    return len({array.file for array in group.values()}) > 1 and all(array.shape[2:] for array in group.values())


def _is_square(number: float) -> bool:
    return math.sqrt(number).is_integer()


def _has_pixels(array: Stored) -> bool:
    return len(array.shape) > 1 and array.dtype.kind in "biuf"


def _is_batch(array: Stored, group: dict[str, Stored]) -> bool:
    """As opposed to one image, or to something that is no image."""
    if not _has_pixels(array):
        return False
    count, *image = array.shape
    has_labels = any(other.shape in [(count,), (count, 1)] and other.dtype.kind != "O" for other in group.values())
    if len(image) == 1:  # Flattened squares, as scikit-learn has them, and not a covariance.
        return has_labels and count != image[0] > 1 and (_is_square(image[0]) or _is_square(image[0] / 3))
    could_be_one = len(image) == 2 and (count in CHANNELS or (image[1] in CHANNELS and image[0] != image[1]))
    return has_labels or not could_be_one


def _batch_in(group: dict[str, Stored]) -> Batch | None:
    # The last of several parts may be too short to look like a batch.
    keys = [key for key, array in group.items() if _has_pixels(array) and array.shape[2:]]
    keys = [key for key in keys if _is_batch(group[key], group)] or keys
    keys = keys or [key for key, array in group.items() if _is_batch(array, group) and not is_class_word(key)]
    if not keys:
        return None
    keys = without_other_splits(keys)
    if len(keys) > 1:
        usual = [key for key in keys if IMAGES_KEY.search(key)]
        if len(usual) != 1:
            names = " and ".join(group[key].name for key in keys)
            raise UserError(f"{names} could each be the images. Save the one that you mean in a file of its own")
        keys = usual
    images = group[keys[0]]
    beside = {key: array for key, array in group.items() if split_of(key) in (split_of(keys[0]), None)}
    beside = {key: array for key, array in beside.items() if array is not images and not array.shape[2:]}
    if len(shape := images.shape) == 3 and shape[0] == shape[1] != shape[2]:
        raise UserError(
            f"{images.name} has shape {shape}, in which either end could count the images. Save the array with the "
            "shape N × height × width × channels"
        )
    if len(shape) == 2 and not _is_square(shape[1]):
        raise UserError(
            f"{images.name} has shape {shape}, so each image is one flat row, in which the colours could be in planes "
            "or side by side. Save the array with the shape N × height × width × channels"
        )
    if shape[2:]:
        has_channels_first(images, shape[1:])  # Which refuses now what it would refuse later.
    return Batch(images, beside)


def _refuse_other_than_parts(tree: Tree, names: list[str]) -> None:
    """The parts of one set, such as each rank's samples, differ only in a number that counts them."""
    pieces = [re.split(r"(\d+)", name) for name in sorted(names)]
    varying = [i for i, column in enumerate(zip(*pieces, strict=False)) if len(set(column)) > 1]
    are_alike = len({tuple(each[::2]) for each in pieces}) == 1
    if not are_alike or any(SETTING.search("".join(pieces[0][:i])) for i in varying):
        raise UserError(
            f"{tree.path} holds more than one set of images: {names[0]} and {names[-1]}. Give the path of one of "
            f"them. If each file is a class, add data.label={FILE_NAMES}"
        )
    if "seed" not in names[0].lower():  # Seeds need not count up.
        refuse_gaps(tree.path, names, from_the_start=True)


def _labels(tree: Tree, batches: list[Batch], wanted: str | None) -> tuple[Labels, list[Stored]]:
    """With the arrays that they came from."""
    names = [batch.images.file for batch in batches]
    if wanted == FILE_NAMES or not (is_flat(names) or any(batch.beside for batch in batches)):
        of_files = by_file_names(names, sure=True) if wanted == FILE_NAMES else by_folders(names)
        return of_files._replace(numbers=of_files.numbers.repeat([batch.images.shape[0] for batch in batches])), []
    values, used = [], []
    for images, beside in batches:
        columns = {key: _column(tree, array) for key, array in beside.items() if array.shape[:1] == images.shape[:1]}
        if not (columns := {key: column for key, column in columns.items() if column}):
            shapes = "".join(f". {array.name} has shape {array.shape}" for array in beside.values())
            is_alone = len(tree.names) == 1 and not beside
            advice = ". If the labels are in a file beside it, give their folder" if is_alone else ""
            raise NoClasses(f"{images.file} has no arr_1 or other array of {images.shape[0]:,} labels{shapes}{advice}")
        key = "arr_1" if "arr_1" in columns and not wanted else choose_column(columns, wanted, images.file)
        values += columns[key]
        used.append(beside[key])
    return classify(values, used[0].name), used


def _column(tree: Tree, array: Stored) -> list[Any]:
    """Empty if the array has several values for an image."""
    if array.dtype.hasobject and array.key != "arr_1" and not is_class_word(array.key or array.file):
        return []
    values = next(array_files.load(array, opener()) for _, opener in tree.files([array.file]))
    if values.ndim == 2 and values.shape[1] > 1:
        return values.argmax(axis=1).tolist() if values.dtype.kind in "biuf" and is_one_hot(values) else []
    return (np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values).ravel().tolist()
