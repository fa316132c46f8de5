"""ADM's .npz: images in `arr_0` as uint8 N × height × width × 3, and labels in `arr_1` if it has them."""

from collections.abc import Iterator

import numpy as np

from cfg_guidance.data.npz import array_shapes, pixel_rows
from cfg_guidance.data.source import Classes, Source, from_arrays, rank_numbers
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError


def holds(tree: Tree) -> bool:
    return bool(_batches(tree))


def read(tree: Tree) -> Source:
    (name, shapes), *others = _batches(tree).items()
    if others:
        raise UserError(f"{tree.path} holds more than one batch of images: {name} and {others[0][0]}. Give one")
    shape = shapes["arr_0"]
    if len(shape) != 4 or shape[3] not in (1, 3):
        raise UserError(f"arr_0 in {name} has shape {shape}. It should be N × height × width × 3")
    labels, classes = np.zeros(shape[0], np.int64), Classes([], why_none="it has no arr_1 with a label for each image")
    if shapes.get("arr_1") == shape[:1]:
        labels, classes = next(rank_numbers(np.load(opener())["arr_1"]) for _, opener in tree.files([name]))

    def images() -> Iterator[np.ndarray]:
        for _, opener in tree.files([name]):
            yield from (row if shape[3] == 3 else row[..., 0] for row in pixel_rows(opener(), "arr_0"))

    return from_arrays(images(), labels, classes)


def _batches(tree: Tree) -> dict[str, dict[str, tuple[int, ...]]]:
    files = tree.files([name for name in tree.names if name.endswith(".npz")])
    return {name: shapes for name, opener in files if "arr_0" in (shapes := array_shapes(opener()))}
