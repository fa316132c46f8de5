"""Whether a cached data set is only a copy: whether its source is still there, as it was when it was read."""

from contextlib import suppress
from pathlib import Path

from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.prepare import Origin
from cfg_guidance.data.public import DOWNLOADS
from cfg_guidance.errors import UserError
from cfg_guidance.store.records import READING, CheckpointRecord, DataRecord, RunRecord

SHAPE = {"resolution", "channels", "resize", "upright"}
UNCHOSEN = [(), ("data.channels",), ("data.resolution",), ("data.channels", "data.resolution")]


def can_be_rebuilt(cache: Path, run: RunRecord, checkpoint: CheckpointRecord) -> bool:
    """The cache names each source by its path and its files' sizes and times, so any change there gives False."""
    data = checkpoint.recipe.data
    if not run.data_path and data.source in DOWNLOADS:  # Looking for a source that is missing would download it.
        downloads = cache / "downloads" / data.source
        if not all((downloads / file.name).is_file() for file in DOWNLOADS[data.source]):
            return False
    values = data.model_dump(include=SHAPE | READING) | {"path": run.data_path, "skip_unreadable": False}
    # A run does not record these two, though they are part of the name.
    for public in [None, "digits", *DOWNLOADS] if run.data_path else [data.source]:
        for unchosen in UNCHOSEN:
            with suppress(UserError, OSError):
                origin = Origin(DataOptions.checked(values | {"public": public}), cache, unchosen=unchosen)
                if DataRecord.read(origin.record_path).summary.digest == data.digest:
                    return True
    return False
