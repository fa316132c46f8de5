"""Downsampled ImageNet (Chrabaszcz et al. 2017): .npz batches of planar RGB rows, squashed and not cropped."""

import math
import re
from collections.abc import Iterator

import numpy as np

from cfg_guidance.data import array_files
from cfg_guidance.data.labels import Labels, classify
from cfg_guidance.data.source import Source, from_contents
from cfg_guidance.data.splits import split_of, training_files
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError
from cfg_guidance.store.classes import CLASS_ORDER_FILE

BATCH = re.compile(r"(^|/)(train_data_batch_(?P<number>\d+)|val_data)(\.npz)?$")
BATCHES = range(1, 11)


def holds(tree: Tree) -> bool:
    return any(BATCH.search(name) for name in tree.names)


def read(tree: Tree) -> Source:
    batches = [name for name in tree.names if BATCH.search(name) and name.endswith(".npz")]
    if not batches:
        raise UserError(f"{tree.path} is downsampled ImageNet as pickles, which can run code. Use its npz version")
    batches = training_files(batches)
    _refuse_other_than_one_set(tree, batches)
    numbers = np.concatenate([np.load(opener())["labels"] for _, opener in tree.files(batches)]).tolist()

    def contents() -> Iterator[tuple[str, np.ndarray]]:
        for name, opener in tree.files(batches):
            data = {array.key: array for array in array_files.arrays_in(name, opener())}["data"]
            side = math.isqrt(data.shape[1] // 3)
            for number, row in enumerate(array_files.rows(data, opener())):
                yield f"image {number} of {name}", row.reshape(3, side, side).transpose(1, 2, 0)

    source = from_contents("downsampled ImageNet", contents, _labels(numbers, tree), batches)
    return source._replace(split=split_of(batches[0].rpartition("/")[2]) or "", squashed=True)


def _refuse_other_than_one_set(tree: Tree, batches: list[str]) -> None:
    """A batch that is given as a lone file is meant to be read alone."""
    numbers = [int(found["number"]) for name in batches if (found := BATCH.search(name)) and found["number"]]
    if len({name.rpartition("/")[2] for name in batches}) < len(batches):
        raise UserError(
            f"{tree.path} holds more than one copy of downsampled ImageNet, or two sizes of it. Give the path of one "
            "of them"
        )
    missing = [str(number) for number in BATCHES if number not in numbers]
    if numbers and missing and batches != [tree.path.name]:
        raise UserError(
            f"{tree.path} lacks downsampled ImageNet's batches {', '.join(missing)}. "
            "It comes as two zips: give the folder that holds both"
        )


def _labels(numbers: list[int], tree: Tree) -> Labels:
    """The set numbers its classes in an order of its own. Lines such as `n02119789 1 kit_fox` give the usual one."""
    content = tree.side_file(CLASS_ORDER_FILE)
    if content is None:
        return classify(numbers, "the batches, whose order is not the usual one")
    lines = sorted(line.split(maxsplit=2) for line in content.decode("utf-8-sig").splitlines() if line.strip())
    usual = {int(number): rank for rank, (_, number, _) in enumerate(lines)}
    if missing := set(numbers) - usual.keys():
        raise UserError(
            f"{CLASS_ORDER_FILE} has no line for label {min(missing)} of {tree.path}. Use the devkit's whole file"
        )
    names = [name.strip() for *_, name in lines]
    labels = classify([usual[number] for number in numbers], f"the batches and {CLASS_ORDER_FILE}", names=names)
    return labels._replace(numbered=False)
