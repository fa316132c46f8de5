"""Downsampled ImageNet (Chrabaszcz et al. 2017): .npz batches of planar RGB rows, squashed and not cropped."""

import math
import re
from collections.abc import Iterator

import numpy as np

from cfg_guidance.data.npz import pixel_rows
from cfg_guidance.data.source import Classes, Source, from_arrays, rank_numbers, training_files
from cfg_guidance.data.tree import CLASS_ORDER_FILE, Tree
from cfg_guidance.errors import UserError

BATCH = re.compile(r"(^|/)(train_data_batch_\d+|val_data)(\.npz)?$")


def holds(tree: Tree) -> bool:
    return any(BATCH.search(name) for name in tree.names)


def read(tree: Tree) -> Source:
    batches = [name for name in tree.names if BATCH.search(name) and name.endswith(".npz")]
    if not batches:
        raise UserError(f"{tree.path} is downsampled ImageNet as pickles, which can run code. Use its npz version")
    batches = training_files(batches)
    numbers = np.concatenate([np.load(opener())["labels"] for _, opener in tree.files(batches)])

    def images() -> Iterator[np.ndarray]:
        for _, opener in tree.files(batches):
            for row in pixel_rows(opener(), "data"):
                side = math.isqrt(len(row) // 3)
                yield row.reshape(3, side, side).transpose(1, 2, 0)

    return from_arrays(images(), *_labels(numbers, tree))._replace(squashed=True)


def _labels(numbers: np.ndarray, tree: Tree) -> tuple[np.ndarray, Classes]:
    """The set numbers its classes in an order of its own. Lines such as `n02119789 1 kit_fox` give the usual one."""
    content = tree.side_file(CLASS_ORDER_FILE)
    if content is None:
        return rank_numbers(numbers)
    lines = sorted(line.split(maxsplit=2) for line in content.decode("utf-8-sig").splitlines() if line.strip())
    usual = {int(number): rank for rank, (_, number, _) in enumerate(lines)}
    if missing := set(numbers.tolist()) - usual.keys():
        raise UserError(
            f"{CLASS_ORDER_FILE} has no line for label {min(missing)} of {tree.path}. Use the devkit's whole file"
        )
    labels, classes = rank_numbers([usual[number] for number in numbers.tolist()], [name.strip() for *_, name in lines])
    return labels, classes._replace(numbered=False)
