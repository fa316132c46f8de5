"""Hugging Face's parquet files: an `image` column of {bytes, path} and an integer `label`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.source import Classes, Picture, Source, held, rank_numbers, training_files
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError


def holds(tree: Tree) -> bool:
    return any(name.endswith(".parquet") for name in tree.names)


def read(tree: Tree) -> Source:
    numbers: list[int | None] = []
    for name, shard in _shards(tree):
        schema = shard.schema_arrow
        column = next((field.name for field in schema if str(field.type).startswith("struct<bytes")), None)
        if column is None:
            raise UserError(f"{name} has no column of images as {{bytes, path}}. It has {', '.join(schema.names)}")
        has_labels = "label" in schema.names and "int" in str(schema.field("label").type)
        numbers += shard.read(["label"])["label"].to_pylist() if has_labels else [None] * shard.metadata.num_rows
    if None in numbers:
        labels, classes = [0] * len(numbers), Classes([], why_none="not every row has an integer label")
    else:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        names = [name.split(",")[0] for name in features.get("label", {}).get("names", [])]
        labels, classes = rank_numbers(numbers, names)  # type: ignore[assignment,arg-type]

    def images() -> Iterator[tuple[str, bytes]]:
        for name, shard in _shards(tree):
            batches = shard.iter_batches(batch_size=64, columns=[column])
            for row, image in enumerate(image or {} for batch in batches for image in batch[0].to_pylist()):
                yield f"{name} row {row} ({image.get('path')})", image.get("bytes") or b""

    pictures = (Picture(name, int(c), held(content)) for (name, content), c in zip(images(), labels, strict=True))
    return Source(len(numbers), classes, pictures)


def _shards(tree: Tree) -> Iterator[tuple[str, Any]]:
    from pyarrow.parquet import ParquetFile  # Slow to import, and only this form needs it.

    for name, opener in tree.files(_one_split(tree)):
        with opener() as file, damage_reported(tree.path / name if tree.path.is_dir() else tree.path):
            yield name, ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def _one_split(tree: Tree) -> list[str]:
    names = training_files([name for name in tree.names if name.endswith(".parquet")])
    if len(folders := sorted({name.rpartition("/")[0] for name in names})) > 1:
        raise UserError(f"{tree.path} has parquet files in {', '.join(folders)}, each a set of its own. Give one")
    total = re.search(r"-of-(\d+)", names[0])
    if total and len(tree.names) > 1 and int(total[1]) != len(names):
        raise UserError(f"{tree.path} has {len(names)} of the {int(total[1])} shards like {names[0]}. Fetch the rest")
    return names
