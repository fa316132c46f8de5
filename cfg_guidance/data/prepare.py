"""From the data settings to a cached data set, decoding images only when they have changed."""

from pathlib import Path

from filelock import FileLock

from cfg_guidance.data.cache import Dataset, build_dataset, open_dataset
from cfg_guidance.data.convert import refuse_unreadable
from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.forms import read_source
from cfg_guidance.data.public import download_set, read_digits
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.records import DataRecord
from cfg_guidance.runtime.store import content_key
from cfg_guidance.settings import DataSettings


def prepare(data: DataSettings, cache: Path, *, need_labels: bool = True) -> Dataset:
    tree: Tree | None
    if data.path:
        name, tree = data.path.name, Tree(data.path, leave_out=cache.parent)
    elif data.public:
        name, tree = data.public, None if data.public == "digits" else Tree(download_set(data.public, cache))
    else:
        raise UserError("this experiment has no data of its own. Add data.path=<class folders, or an archive>")
    stamp = tree.stamp() if tree else name
    key = content_key(data.model_dump(mode="json", exclude={"skip_unreadable"}))
    record_path = cache / "sources" / f"{content_key(key, stamp)}.json"
    record_path.parent.mkdir(parents=True, exist_ok=True)

    with FileLock(record_path.with_name(f"{key}.lock")):
        record = DataRecord.read(record_path) if record_path.exists() else None
        if not record or not _open(cache, record) or (need_labels and not record.class_names):
            with damage_reported(tree.path if tree else Path(name)):
                source = read_source(tree) if tree else read_digits()
                if need_labels and not source.classes.names:
                    raise UserError(f"{data.path} does not say which class each image has: {source.classes.why_none}")
                record = build_dataset(cache, cache / "preparing" / key, stamp, source, data, name)
            record.write(record_path)
    refuse_unreadable(record.skipped, data)
    if record.skipped:
        say(f"Skipped {len(record.skipped):,} unreadable, as listed in {record_path}")
    dataset = _open(cache, record)
    assert dataset
    return dataset


def _open(cache: Path, record: DataRecord) -> Dataset | None:
    return open_dataset(cache, record.summary, record.class_names)
