"""Image files, classed by their folder or else by the start of their name. Labels follow the sorted names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable

from cfg_guidance.data.source import OTHER_SPLIT, TRAIN, Classes, Source, from_files, shared_folder
from cfg_guidance.data.tree import CLASS_NAME_FILES, Tree, is_image

WORDNET_ID = re.compile(r"n\d+")
NUMBERED = re.compile(r"(.+?)(_\d+)+\.\w+")


class NoClasses(Exception):
    """The images are there, but their layout does not say which class each has."""


def read(tree: Tree) -> Source:
    names = _training_split([name for name in tree.names if is_image(name)])
    top = len(shared_folder(names))
    try:
        class_of = _layout([name[top:] for name in names])
        # macOS stores accents decomposed, which would sort the same names differently.
        keys = {key: unicodedata.normalize("NFC", key) for key in {class_of(name[top:]) for name in names}}
        ordered = sorted(set(keys.values()))
        ranks = {key: ordered.index(composed) for key, composed in keys.items()}
        readable = _readable_names(tree) if WORDNET_ID.fullmatch(ordered[0]) else {}
        classes = Classes([readable.get(key, key) for key in ordered])
    except NoClasses as reason:
        class_of, ranks, classes = (lambda name: ""), {"": 0}, Classes([], why_none=str(reason))
    return from_files(tree, names, lambda name: ranks[class_of(name[top:])], classes)


def _training_split(names: list[str]) -> list[str]:
    """Only what is under the train folder, if there is one. A train/ of images among others is the vehicle."""
    top = shared_folder(names)
    children = _subfolders([name[len(top) :] for name in names])
    only_splits = len(children) > 1 and all(TRAIN.search(key) or OTHER_SPLIT.search(key) for key in children)
    splits = [key for key, inside in children.items() if TRAIN.search(key) and (len(inside - {""}) > 1 or only_splits)]
    return [name for name in names if name.startswith(f"{top}{splits[0]}/")] if len(splits) == 1 else names


def _layout(names: list[str]) -> Callable[[str], str]:
    """From a file's name to its class's."""
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names):
        prefixes = set(map(_prefix, names))
        shared = 2 * len(prefixes) <= len(names) or all(map(WORDNET_ID.fullmatch, prefixes))
        if len(prefixes) > 1 and shared and all("_" in name for name in names):
            return _prefix
        raise NoClasses("its images are all in one folder. Use two or more class folders, or names like cat_1.jpg")
    if loose:
        raise NoClasses(f"some images lie beside the class folders, such as {loose[0]}. Move or remove them")
    for folder, inside in _subfolders(names).items():
        if len(inside) > 1 and "" not in inside:
            raise NoClasses(
                f"either {folder} or its folders, such as {folder}/{min(inside)}, could be the classes. "
                "Give the folder that holds the class folders, each with its images directly inside"
            )
    return lambda name: name.partition("/")[0]


def _prefix(name: str) -> str:
    """What comes before the number, as in american_bulldog_1.jpg, or else before the first underscore."""
    numbered = NUMBERED.fullmatch(name)
    return numbered[1] if numbered else name.partition("_")[0]


def _subfolders(names: list[str]) -> dict[str, set[str]]:
    """For each top folder, the folders directly in it that lead to images; "" stands for images of its own."""
    children = defaultdict(set)
    for parts in (name.split("/") for name in names if "/" in name):
        children[parts[0]].add(parts[1] if len(parts) > 2 else "")
    return children


def _readable_names(tree: Tree) -> dict[str, str]:
    """From lines such as `n01443537 goldfish, Carassius auratus`."""
    content = tree.side_file(*CLASS_NAME_FILES) or b""
    lines = (line.split(maxsplit=1) for line in content.decode("utf-8-sig", errors="replace").splitlines())
    return {words[0]: words[1].split(",")[0].strip() for words in lines if len(words) == 2}
