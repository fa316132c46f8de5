"""Which of a source's files, folders or arrays are its training split, and whether that is whole."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from posixpath import commonpath

from cfg_guidance.errors import UserError

TRAIN = "train"
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(pred)(?:ict|ictions?)?|(dev|eval|holdout))"
    r"(?:set|data)?(?![a-z])"
)
FILLER = re.compile(r"(?<![a-z])(images?|imgs?|set|data)(?![a-z])|v?\d+|[\W_]")
OF_IMAGES = re.compile(r"(jpeg)?images?|imgs?|train", re.IGNORECASE)
ABOUT_IMAGES = re.compile(r"(\w+_)?(masks|annotations?|labels|trimaps|segmentations?|ground_?truth|gt)", re.IGNORECASE)


def split_of(name: str) -> str | None:
    """train, val, test and so on, however the name spells it."""
    found = ["".join(groups) for groups in SPLIT_WORD.findall(_in_words(name))]
    return TRAIN if TRAIN in found else next(iter(found), None)


def is_split_column(name: str) -> bool:
    return name.lower() in ("split", "set", "subset", "usage", "partition", "data set", "dataset")


def are_splits(first: str, second: str) -> bool:
    """seg_train and seg_test are. The classes train_station and test_tube are not."""
    splits = {split_of(first), split_of(second)}
    return len(splits) == 2 and None not in splits and _beside_the_split(first) == _beside_the_split(second)


def without_other_splits(names: list[str], wanted: str = TRAIN) -> list[str]:
    """If one is named as the wanted split. A folder that holds them all does not count."""
    shared = len(shared_folder(names))
    splits = {name: split_of(name[shared:]) for name in names}
    if wanted in splits.values():
        return [name for name in names if splits[name] in (wanted, None)]
    refuse_several_splits({split: name for name, split in splits.items() if split}.values())
    return names


def training_files(names: list[str]) -> list[str]:
    """Those named as the training split, or all if none is."""
    shared = len(shared_folder(names))
    return [name for name in names if split_of(name[shared:]) == TRAIN] or without_other_splits(names)


def training_folder(names: list[str]) -> list[str]:
    """The images under the training split's folder, or all if the folders are not splits. Never their masks."""
    top = shared_folder(names)
    folders = by_top_folder(names, top)
    if any(map(OF_IMAGES.fullmatch, folders)) and (about := set(filter(ABOUT_IMAGES.fullmatch, folders))):
        return training_folder([name for folder, inside in folders.items() if folder not in about for name in inside])
    named = [folder for folder in folders if split_of(folder)]
    training = [folder for folder in named if split_of(folder) == TRAIN]
    others = {folder for folder in named if any(are_splits(folder, each) for each in training)}
    if len(training) == 1:
        inside = folders[training[0]]
        has_classes = len(by_top_folder(inside, shared_folder(inside))) > 1
        if others or (has_classes and len(named) == len(folders)):
            return training_folder(inside)
    if others:  # As in trainA, testA, trainB and testB.
        return [name for folder, inside in folders.items() if folder not in others for name in inside]
    refuse_several_splits(folder for folder in named if any(are_splits(folder, each) for each in named))
    kept = []  # Each class may have splits of its own.
    for inside in folders.values():
        if len(own := training_folder(inside)) == len(inside):
            return names
        kept += own
    return kept or names


def refuse_several_splits(names: Iterable[str]) -> None:
    if len(names := list(names)) > 1:
        raise UserError(
            f"{' and '.join(names)} are different splits, and none is for training. Give the path of the one that you "
            "want"
        )


def refuse_gaps(path: Path, names: list[str], *, from_the_start: bool) -> None:
    """For the parts of a set, if their names differ in one number. That may start at 0 or 1."""
    columns = zip(*(map(int, re.findall(r"\d+", name)) for name in names), strict=False)
    if len(varying := [numbers for numbers in map(set, columns) if len(numbers) > 1]) == 1:
        first = min(1, *varying[0]) if from_the_start else min(varying[0])
        if missing := set(range(first, first + len(varying[0]))) - varying[0]:
            raise UserError(
                f"{path} lacks part {min(missing)} of the files like {min(names)}. "
                "Add it, or number the parts without gaps"
            )


def shared_folder(names: list[str]) -> str:
    """The deepest folder that holds all of the files, ending in a slash unless it is the top."""
    folder = commonpath(list({name.rpartition("/")[0] for name in names}))
    return f"{folder}/" if folder else ""


def by_top_folder(names: list[str], top: str) -> dict[str, list[str]]:
    """The files under each folder in `top`. Those that lie in `top` itself are left out."""
    folders = defaultdict(list)
    for name in names:
        folder, slash, _ = name[len(top) :].partition("/")
        if slash:
            folders[folder].append(name)
    return folders


def _beside_the_split(name: str) -> str:
    return FILLER.sub("", SPLIT_WORD.sub(" ", _in_words(name)))


def _in_words(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
