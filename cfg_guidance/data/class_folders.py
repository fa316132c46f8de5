"""Image files in a folder for each class. A label is the rank of its folder's name in sorted order."""

import unicodedata
from pathlib import PurePosixPath
from posixpath import commonpath

import numpy as np

from cfg_guidance.data.source import Picture, Source
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif")
SYNSET_NAMES = "LOC_synset_mapping.txt"


def read_class_folders(tree: Tree) -> Source:
    # macOS stores accents decomposed, which would sort the same names differently.
    paths = {
        name: unicodedata.normalize("NFC", name).split("/") for name in tree.names if name.lower().endswith(SUFFIXES)
    }
    if not paths:
        raise UserError(
            f"data.path={tree.path} holds no images, IDX files or CIFAR-10 binary files. "
            "Give a folder with a folder of images for each class, or a tar of one"
        )
    paths = _training_split(paths, tree)
    depth = _shared_depth(list(paths.values()))
    if loose := [name for name, parts in paths.items() if len(parts) == depth + 1]:
        raise UserError(
            f"data.path={tree.path} needs two or more class folders side by side, with every image inside one. "
            f"{len(loose)} of its images are not, such as {loose[0]}"
        )
    ordered = sorted(paths, key=paths.__getitem__)
    folders, labels = np.unique([paths[name][depth] for name in ordered], return_inverse=True)
    positions = {name: position for position, name in enumerate(ordered)}
    readable = _synset_names(tree)
    pictures = (Picture(positions[name], name, content) for name, content in tree.read(ordered))
    return Source(labels, [readable.get(folder, folder) for folder in folders.tolist()], pictures)


def _shared_depth(paths: list[list[str]]) -> int:
    """How many folders from the top hold all of the paths."""
    return len(PurePosixPath(commonpath(["/".join(parts[:-1]) for parts in paths])).parts)


def _training_split(paths: dict[str, list[str]], tree: Tree) -> dict[str, list[str]]:
    """Only what is under train/, if that holds classes. A train/ of images is a class: the vehicle."""
    depth = _shared_depth(list(paths.values()))
    train = {name: parts for name, parts in paths.items() if parts[depth].lower() in ("train", "training")}
    if len({parts[depth + 1] for parts in train.values() if len(parts) > depth + 2}) > 1:
        return train
    if train and (other := {parts[depth].lower() for parts in paths.values()} & {"val", "valid", "validation", "test"}):
        raise UserError(
            f"data.path={tree.path} is split into train and {min(other)}, and train holds no class folders. "
            "Sort its images into a folder for each class"
        )
    return paths


def _synset_names(tree: Tree) -> dict[str, str]:
    """ImageNet's readable names, from lines such as `n01443537 goldfish, Carassius auratus`."""
    files = [name for name in tree.names if PurePosixPath(name).name == SYNSET_NAMES]
    if not files:
        return {}
    lines = next(tree.read(files))[1].decode("utf-8-sig", errors="replace").splitlines()
    return {words[0]: words[1].split(",")[0].strip() for line in lines if len(words := line.split(maxsplit=1)) == 2}
