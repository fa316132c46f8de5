"""From the data settings to a cached data set, decoding images only when they have changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cfg_guidance.data.cache import Dataset, build_dataset, open_dataset
from cfg_guidance.data.convert import refuse_unreadable
from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.forms import read_source
from cfg_guidance.data.public import download_set, read_digits
from cfg_guidance.data.source import Source
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.records import DataRecord
from cfg_guidance.runtime.store import content_key
from cfg_guidance.settings import DataSettings


class Origin:
    """Where the data settings point, and what the cache knows of it."""

    def __init__(self, data: DataSettings, cache: Path, *, need_labels: bool = True):
        self.data, self.cache, self.need_labels = data, cache, need_labels
        self.tree: Tree | None
        if data.path:
            self.name, self.tree = data.path.name, Tree(data.path, leave_out=cache.parent)
        elif data.public:
            self.name = data.public
            self.tree = None if data.public == "digits" else Tree(download_set(data.public, cache))
        else:
            raise UserError("this experiment has no data of its own. Add data.path=<class folders, or an archive>")
        self.stamp = self.tree.stamp() if self.tree else self.name
        self.key = content_key(data.model_dump(mode="json", exclude={"skip_unreadable"}))
        self.record_path = cache / "sources" / f"{content_key(self.key, self.stamp)}.json"
        self.scratch = cache / "preparing" / self.key

    def cached(self) -> Dataset | None:
        record = DataRecord.read(self.record_path) if self.record_path.exists() else None
        if not record or (self.need_labels and not record.class_names):
            return None
        if dataset := open_dataset(self.cache, record.summary, record.class_names):
            refuse_unreadable(record.skipped, self.data)
        return dataset

    @contextmanager
    def source(self) -> Iterator[Source]:
        with damage_reported(self.tree.path if self.tree else Path(self.name)):
            source = read_source(self.tree) if self.tree else read_digits()
            if self.need_labels and not source.classes.names:
                raise UserError(f"{self.data.path} does not say which class each image has: {source.classes.why_none}")
            yield source


def prepare(data: DataSettings, cache: Path, *, need_labels: bool = True) -> Dataset:
    origin = Origin(data, cache, need_labels=need_labels)
    if not origin.cached():
        with locked(origin.record_path.with_name(f"{origin.key}.lock")):
            if not origin.cached():
                with origin.source() as source:
                    record = build_dataset(cache, origin.scratch, origin.stamp, source, data, origin.name)
                record.write(origin.record_path)
    dataset = origin.cached()
    assert dataset
    if dataset.summary.skipped:
        say(f"Skipped {dataset.summary.skipped:,} unreadable, as listed in {origin.record_path}")
    return dataset
