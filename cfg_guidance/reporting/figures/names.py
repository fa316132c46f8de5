"""The names of figures' files. None depends on the order in which figures are drawn."""

from collections.abc import Collection
from pathlib import Path

from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.table import slug
from cfg_guidance.reporting.variants import folder_of
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Cell
from cfg_guidance.store.folders import content_key
from cfg_guidance.store.studies import StudyRecord

KEY_LENGTH = 6


def panel_suffix(panel: Panel, *, is_compared: bool) -> str:
    """For any panel but the main one. It goes by the oldest cell, so that it stays as cells and runs are added."""
    path, cell = min(panel.cells.items(), key=lambda item: item[1].finished)
    footing = {key: spell(value) for key, value in cell.footing().items()}
    if is_compared:  # One folder may have a copy of another's cell.
        footing["name"] = folder_of(path).name
    parts = [f"N{cell.sampling.num_samples}", f"step{cell.step}" if cell.trained else "pretrained"]
    parts.append(slug(cell.sampling.sampler.name))
    if panel.layout.columns != "T":
        parts.append(f"T{cell.sampling.T}")
    return "_".join(["", *parts, content_key(footing, cell.weights_digest)[:KEY_LENGTH]])


def yardstick_suffix(cell: Cell) -> str:
    return f"_N{cell.sampling.num_samples}_{content_key(cell.yardstick)[:KEY_LENGTH]}"


def study_suffixes(studies: dict[Path, StudyRecord], current: Collection[str]) -> dict[Path, str]:
    """Of each study, the first result on the newest weights has none, so a later try never takes its name."""

    def rank(path: Path) -> tuple[object, ...]:
        record = studies[path]
        is_stale = is_superseded(record, current)
        return is_stale, -(record.step or 0) if is_stale else 0, record.finished

    suffixes, named = {}, set()
    for path in sorted(studies, key=rank):
        record = studies[path]
        if record.study not in named:
            named.add(record.study)
            suffixes[path] = ""
        else:
            step = "" if record.step is None else f"_step{record.step}"
            suffixes[path] = f"{step}_{path.stem.rpartition('_')[2][:KEY_LENGTH]}"
    return suffixes


def is_superseded(study: StudyRecord, current: Collection[str]) -> bool:
    """`current` has the digest of each run's newest weights."""
    return study.step is not None and study.weights_digest not in current
