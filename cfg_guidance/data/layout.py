"""Labels from where a file lies, or from what it is called."""

import re

from cfg_guidance.data.labels import Labels, classify
from cfg_guidance.data.splits import are_splits, by_top_folder, shared_folder, split_of
from cfg_guidance.store.classes import WORDNET_ID

FOLDERS, FILE_NAMES = "folders", "file_names"
"""What data.label calls the two."""
STATED_CLASS = re.compile(r"(?<![a-z])(?:class|label|cls)[-_=]?(\d+)", re.IGNORECASE)
BEFORE_THE_NUMBER = re.compile(r"(.+?)(?:_\d+)+\.\w+|([^_]+?)\.\d+\.\w+")
# What cameras and scripts call their files: seed_3_x, sample12, IMG.
NO_CLASS = re.compile(
    r".*(?<![a-z])(seed|step|epoch|iter|batch|rank|sample|frame|image|img|camera)[-_]?\d.*|img|dsc[fn]?|pxl|screenshot",
    re.IGNORECASE,
)


def is_flat(names: list[str]) -> bool:
    return len({name.rpartition("/")[0] for name in names}) == 1


def by_folders(names: list[str]) -> Labels:
    top = shared_folder(names)
    folders = by_top_folder(names, top)
    if not folders:
        return Labels.none(
            len(names),
            "its images are all in one folder. Put each class in a folder of its own, for two or more classes",
        )
    if loose := next((name for name in names if "/" not in name[len(top) :]), None):
        return Labels.none(
            len(names), f"some images lie beside the class folders, such as {loose[len(top) :]}. Move or remove them"
        )
    for folder, inside in folders.items():
        deeper = by_top_folder(inside, below := shared_folder(inside))
        if len(deeper) > 1 and deeper.keys() <= folders.keys():
            return Labels.none(
                len(names),
                f"{folder} holds the class folders once more. Give the path of that inner folder, or remove it",
            )
        if len(deeper) > 1 and sum(map(len, deeper.values())) == len(inside):
            return Labels.none(
                len(names),
                f"either {folder} or its folders, such as {below[len(top) :]}{min(deeper)}, could be the classes. If "
                f"the inner folders are the classes, give the path of the folder that holds them. If {folder} is a "
                f"class, add data.label={FOLDERS}",
            )
    return by_top_folders(names)


def by_top_folders(names: list[str]) -> Labels:
    top = len(shared_folder(names))
    folders = [name[top:].rpartition("/")[0].partition("/")[0] for name in names]
    return classify(folders, "the folders", names.__getitem__)


def by_file_names(names: list[str], *, sure: bool) -> Labels:
    """Unless the user is `sure`, names that may well say something else give no labels."""
    files = [name.rpartition("/")[2] for name in names]
    stated = [found[1] for file in files if (found := STATED_CLASS.search(file))]
    if len(stated) == len(files) and len(set(stated)) > 1:
        return classify(stated, "the numbers in the file names")
    labels = classify(list(map(_prefix, files)), "the start of the file names", names.__getitem__)
    if sure:
        return labels
    classes = labels.names
    are_shared = 2 * len(classes) <= len(files) or all(map(WORDNET_ID.fullmatch, classes))
    if (
        len(classes) < 2
        or not are_shared
        or not all("_" in file or BEFORE_THE_NUMBER.fullmatch(file) for file in files)
    ):
        return Labels.none(
            len(names),
            "its images are all in one folder. Put each class in a folder of its own, or name the files like "
            "cat_1.jpg, or add a labels.csv with a column of file names and a column of labels",
        )
    splits = [name for name in classes if split_of(name)]
    for name in classes:
        if NO_CLASS.fullmatch(name) or (name in splits and any(are_splits(name, other) for other in splits)):
            return Labels.none(
                len(names),
                f"the start of a name like {files[labels.numbers.tolist().index(classes.index(name))]} does not look "
                f"like a class. Use class folders or a labels.csv. If {name} really is a class, add "
                f"data.label={FILE_NAMES}",
            )
    return labels


def _prefix(file: str) -> str:
    """What comes before the number, as in american_bulldog_1.jpg and cat.1.jpg, or else before the first underscore."""
    if numbered := BEFORE_THE_NUMBER.fullmatch(file):
        return numbered[1] or numbered[2]
    return file.rpartition(".")[0].partition("_")[0]
