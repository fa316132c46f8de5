"""Hugging Face's parquet files: a column of images as {bytes, path}, and one of classes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any

from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.label_table import MEANT_FOR_LABELS
from cfg_guidance.data.labels import Labels, NoClasses, choose_column, classify
from cfg_guidance.data.source import Source, from_contents
from cfg_guidance.data.splits import TRAIN, is_split_column, split_of, training_files
from cfg_guidance.data.tree import Tree, is_image
from cfg_guidance.errors import UserError

IMAGE_TYPE = re.compile(r"struct<.*\bbytes:.*|(large_)?binary")
LABEL_TYPE = re.compile(r"u?int\d+|bool|double|float|(large_)?string|dictionary<.*")


def holds(tree: Tree) -> bool:
    return bool(_files(tree))


def read(tree: Tree, label: str | None) -> Source:
    names, count = _one_split(tree), 0
    columns: dict[str, list[Any]] = defaultdict(list)
    for name, shard in _shards(tree, names):
        schema = shard.schema_arrow
        if not (pictures := [field.name for field in schema if IMAGE_TYPE.fullmatch(str(field.type))]):
            raise UserError(f"{name} has no column of images as {{bytes, path}}. It has {', '.join(schema.names)}")
        others = [field.name for field in schema if LABEL_TYPE.fullmatch(str(field.type))]
        if (label or "label") in others:  # Then captions and the like need not be read.
            others = [label or "label", *filter(is_split_column, others)]
        for column in dict.fromkeys(others):
            columns[column] += shard.read([column])[column].to_pylist()
        count += shard.metadata.num_rows
    image_column = "image" if "image" in pictures else pictures[0]
    used, kept = {image_column}, _training_rows(columns, count)
    columns = {key: list(compress(each, kept)) for key, each in columns.items() if len(each) == count}
    try:
        column = choose_column(columns, label, names[0])
        labels = classify(columns[column], f"the column {column}", "row {}".format, _class_names(schema, column))
        used.add(column)
    except NoClasses as reason:
        labels = Labels.none(sum(kept), reason)

    def contents() -> Iterator[tuple[str, bytes]]:
        for name, shard in _shards(tree, names):
            batches = shard.iter_batches(batch_size=64, columns=[image_column])
            for row, image in enumerate(image for batch in batches for image in batch[0].to_pylist()):
                image = image if isinstance(image, dict) else {"bytes": image}
                yield f"{name} row {row} ({image.get('path')})", image.get("bytes") or b""

    left_out = [f"the column {column}" for column in schema.names if column not in used]
    left_out += [] if all(kept) else [f"{count - sum(kept):,} rows of other splits"]
    source = from_contents("parquet files", lambda: compress(contents(), kept), labels, names)
    return source._replace(split=split_of(names[0]) or "", left_out=left_out)


def _class_names(schema: Any, column: str) -> list[str]:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return [name.split(",")[0] for name in features.get(column, {}).get("names", [])]


def _shards(tree: Tree, names: list[str]) -> Iterator[tuple[str, Any]]:
    from pyarrow.parquet import ParquetFile  # Slow to import, and only this form needs it.

    for name, opener in tree.files(names):
        with opener() as file, damage_reported(tree.path / name if tree.path.is_dir() else tree.path):
            yield name, ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def _files(tree: Tree) -> list[str]:
    """Not a metadata.parquet beside image files, which only labels them."""
    names = [name for name in tree.names if name.endswith(".parquet")]
    return [name for name in names if not (MEANT_FOR_LABELS.fullmatch(name) and any(map(is_image, tree.names)))]


def _training_rows(columns: dict[str, list[Any]], count: int) -> list[bool]:
    for splits in (values for name, values in columns.items() if is_split_column(name) and len(values) == count):
        if training := {split for split in set(splits) if split_of(str(split)) == TRAIN}:
            return [split in training for split in splits]
    return [True] * count


def _one_split(tree: Tree) -> list[str]:
    names = training_files(_files(tree))
    if len(folders := sorted({name.rpartition("/")[0] for name in names})) > 1:
        raise UserError(
            f"{tree.path} has parquet files in {', '.join(folders)}, each a set of its own. Give the path of one of "
            "those folders"
        )
    total = re.search(r"-of-(\d+)", names[0])
    if total and (tree.path.is_dir() or len(tree.names) > 1) and int(total[1]) != len(names):
        raise UserError(
            f"{tree.path} has {len(names)} of the {int(total[1])} shards like {names[0]}. "
            "Fetch the rest, or name one file"
        )
    return names
