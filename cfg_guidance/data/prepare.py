"""From the data settings to a cached data set, decoding images only when they have changed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from cfg_guidance.data.cache import Dataset, build_dataset, open_dataset
from cfg_guidance.data.cifar import holds_cifar, read_cifar
from cfg_guidance.data.class_folders import read_class_folders
from cfg_guidance.data.idx import holds_idx, read_idx
from cfg_guidance.data.public import download_set, read_digits
from cfg_guidance.data.source import Source
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.records import DataRecord
from cfg_guidance.runtime.store import content_key
from cfg_guidance.settings import DataSettings


def prepare(data: DataSettings, cache: Path) -> Dataset:
    if data.path:
        name, tree = data.path.name, Tree(data.path)
    elif data.public == "digits":
        return _through_cache("digits", [], read_digits, data, cache)
    elif data.public:
        name, tree = data.public, Tree(download_set(data.public, cache))
    else:
        raise UserError("this experiment has no data of its own. Add data.path=<class folders, or a tar of them>")
    return _through_cache(name, tree.stamps(), partial(_read, tree), data, cache)


def _read(tree: Tree) -> Source:
    if holds_idx(tree):
        return read_idx(tree)
    return read_cifar(tree) if holds_cifar(tree) else read_class_folders(tree)


def _through_cache(name: str, stamps: list, read: Callable[[], Source], data: DataSettings, cache: Path) -> Dataset:
    key = content_key(name, stamps, data.resolution, data.channels, data.upright)
    path = cache / "sources" / f"{key}.json"
    if path.exists():
        record = DataRecord.read(path)
        if dataset := open_dataset(cache, record.summary, record.class_names):
            return dataset
    source = read()
    record = DataRecord(summary=build_dataset(cache, source, data, name), class_names=source.class_names)
    record.write(path)
    dataset = open_dataset(cache, record.summary, record.class_names)
    assert dataset
    return dataset
