"""A file for each image, labelled by a table, by its folder or by its name."""

import re
from collections.abc import Callable

from cfg_guidance.data.label_table import MEANT_FOR_LABELS, LabelTable, find_table
from cfg_guidance.data.labels import Labels, NoClasses, group_alike, named_as_classes, possible_columns
from cfg_guidance.data.layout import FILE_NAMES, FOLDERS, by_file_names, by_folders, by_top_folders, is_flat
from cfg_guidance.data.source import Content, Source, from_files
from cfg_guidance.data.splits import shared_folder, split_of, training_folder
from cfg_guidance.data.tree import CLASS_NAME_FILES, Opener, Tree, is_image, read_all
from cfg_guidance.store.classes import WORDNET_ID

# Folders that only keep a large set in pieces.
PIECE = re.compile(r".*(part|batch|shard|chunk|images?)[-_ ]?\d+|0\d{3,}", re.IGNORECASE)


def read(tree: Tree, label: str | None) -> Source:
    return read_files(tree, label, [name for name in tree.names if is_image(name)], "image files")


def read_files(
    tree: Tree, label: str | None, names: list[str], form: str, load: Callable[[Opener], Content] = read_all
) -> Source:
    names = training_folder(names)
    split = next((folder for folder in reversed(shared_folder(names).split("/")) if split_of(folder)), "")
    try:
        labels, table = _labels(tree, names, label)
    except NoClasses as reason:
        labels, table = Labels.none(len(names), reason), None
    if labels.names and WORDNET_ID.fullmatch(labels.names[0]):
        readable = _readable_names(tree)
        labels = labels._replace(names=[readable.get(name, name) for name in labels.names])
    if not table:
        return from_files(form, tree, names, labels, load)._replace(split=split)
    source = from_files(form, tree, table.images, labels, load)
    return source._replace(split=split or table.split, files=[*table.images, *table.tables], left_out=table.left_out)


def _labels(tree: Tree, names: list[str], wanted: str | None) -> tuple[Labels, LabelTable | None]:
    """With the table, if it gave them or chose their images."""
    if wanted in (FOLDERS, FILE_NAMES):
        table = find_table(tree, names, is_needed=False)
        table = table if table and table.has_other_splits else None
        names = table.images if table else names
        return by_top_folders(names) if wanted == FOLDERS else by_file_names(names, sure=True), table
    laid_out = _by_layout(names)
    is_imagenet = laid_out.names and all(map(WORDNET_ID.fullmatch, laid_out.names))  # Whose tables are of boxes.
    is_needed = bool(wanted) or is_flat(names) or not laid_out.names
    table = None if is_imagenet and not wanted else find_table(tree, names, is_needed=is_needed)
    if wanted and not table:
        raise NoClasses(
            f"data.label={wanted} names a column, and no table lists these images. Add a labels.csv, or use "
            f"data.label={FOLDERS} or data.label={FILE_NAMES}"
        )
    if not table:
        return laid_out, None
    if wanted or not laid_out.names or _table_decides(table, laid_out, names):
        return table.labels(wanted), table
    return (_by_layout(table.images), table) if table.has_other_splits else (laid_out, None)


def _by_layout(names: list[str]) -> Labels:
    return by_file_names(names, sure=False) if is_flat(names) else by_folders(names)


def _table_decides(table: LabelTable, laid_out: Labels, names: list[str]) -> bool:
    """For images that both their layout and a table could label."""
    named = named_as_classes(table.columns)
    possible = named or possible_columns(table.columns)
    are_pieces = all(map(PIECE.fullmatch, laid_out.names))
    if named and (is_flat(names) or are_pieces):
        return True
    class_of = dict(zip(names, laid_out.numbers.tolist(), strict=True))
    for column in possible:
        pairs = zip(table.images, table.columns[column], strict=True)
        given = {(class_of[image], value) for image, value in pairs if value is not None}
        if len(given) > 1 and group_alike(*zip(*given, strict=True)):
            return False
    is_meant = are_pieces or is_flat(names) or any(map(MEANT_FOR_LABELS.fullmatch, table.tables))
    if named or (possible and is_meant):
        layout = FILE_NAMES if is_flat(names) else FOLDERS
        raise NoClasses(
            f"its {layout.replace('_', ' ')} give other classes than {' or '.join(possible)} in {table.place}. "
            f"Choose with data.label={layout} or data.label={possible[0]}"
        )
    return False


def _readable_names(tree: Tree) -> dict[str, str]:
    """From lines such as `n01443537 goldfish, Carassius auratus`."""
    content = tree.side_file(*CLASS_NAME_FILES) or b""
    lines = (line.split(maxsplit=1) for line in content.decode("utf-8-sig", errors="replace").splitlines())
    return {words[0]: words[1].split(",")[0].strip() for words in lines if len(words) == 2}
