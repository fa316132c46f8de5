"""The zips of EDM and StyleGAN, packed or not: images, and a dataset.json of [name, label] pairs."""

import json

from cfg_guidance.data.source import Classes, Source, from_files, rank_numbers
from cfg_guidance.data.tree import Tree, is_image
from cfg_guidance.errors import UserError

INDEX = "dataset.json"


def holds(tree: Tree) -> bool:
    return any(b'"labels"' in tree.read(name) for name in _indexes(tree))


def read(tree: Tree) -> Source:
    index, *others = _indexes(tree)
    if others:
        raise UserError(f"{tree.path} holds more than one set: {index} and {others[0]}. Give one of them")
    folder = index.removesuffix(INDEX)
    images = [name for name in tree.names if is_image(name) and name.startswith(folder)]
    try:
        listed = {folder + name: int(number) for name, number in json.loads(tree.read(index))["labels"] or []}
    except (ValueError, TypeError, KeyError):
        raise UserError(f'{index} in {tree.path} should be {{"labels": [[file name, whole number], …]}}') from None
    if listed and (unmatched := listed.keys() ^ set(images)):
        raise UserError(f"{index} and the images in {tree.path} do not match: only one has {min(unmatched)}")
    ranks, classes = rank_numbers([listed.get(name, 0) for name in images])
    labels = dict(zip(images, ranks.tolist(), strict=True))
    classes = classes if listed else Classes([], why_none=f"its {INDEX} has no labels")
    return from_files(tree, images, labels.__getitem__, classes)


def _indexes(tree: Tree) -> list[str]:
    return [name for name in tree.names if name.rpartition("/")[2] == INDEX]
