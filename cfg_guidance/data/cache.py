"""The lossless cache: memory-mapped pixels and an index of them, named by their content."""

import hashlib
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from cfg_guidance.data.convert import Converted, refuse_blank, refuse_unreadable
from cfg_guidance.data.journal import ENTRY, Journal, row_hash
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.source import Source
from cfg_guidance.errors import UserError
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.files import atomic, publish
from cfg_guidance.runtime.locks import locked
from cfg_guidance.store.classes import Classes
from cfg_guidance.store.records import READING, DataRecord, DataSummary

FORMAT = 1


@dataclass(frozen=True)
class Dataset:
    """Images sorted by label and then by the hash of their pixels, so that every form of one set is the same."""

    summary: DataSummary
    class_names: list[str]
    labels: np.ndarray
    rows: np.ndarray
    """Where each image lies in `pixels`."""
    pixels: np.memmap

    def images(self, chosen: np.ndarray) -> np.ndarray:
        """uint8, N × channels × resolution × resolution."""
        return self.pixels[self.rows[chosen]]

    @property
    def hashes(self) -> np.ndarray:
        """Of each row of `pixels`. A command reads them once, which also brings them into the page cache."""
        path = Path(str(self.pixels.filename))
        return _hashes(path, self.pixels.shape, path.stat().st_ctime_ns)

    def verify(self) -> None:
        folder = Path(str(self.pixels.filename)).parent
        found = ranks.once(folder, lambda: _digest(self.pixels.shape[1:], self.labels, self.hashes[self.rows]))
        if found != self.summary.digest:
            raise UserError(
                f"the cached images in {folder} are damaged. Delete that folder and repeat the command, which "
                "prepares them again"
            )

    @property
    def classes(self) -> Classes:
        return Classes(self.summary.classes, self.class_names, self.summary)

    def pick(self, labels: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """For each label, the image at that place in its class."""
        sizes = np.array(self.class_sizes)
        return (sizes.cumsum() - sizes)[labels] + turns % sizes[labels]

    @property
    def class_sizes(self) -> list[int]:
        return np.bincount(self.labels).tolist()


def open_dataset(cache: Path, summary: DataSummary, class_names: list[str]) -> Dataset | None:
    """None if the cache does not hold it whole."""
    folder = _folder(cache, summary.digest)
    try:
        labels, rows = np.load(folder / "index.npy")
        shape = (rows.max() + 1, summary.channels, summary.resolution, summary.resolution)
        return Dataset(summary, class_names, labels, rows, np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape))
    except (FileNotFoundError, ValueError, EOFError):
        return None


def build_dataset(
    cache: Path, journal: Journal, converted: Iterable[Converted], source: Source, data: DataOptions, name: str
) -> DataRecord:
    """`converted` are the source's pictures that the journal does not have yet."""
    shape, names = (data.channels, data.resolution, data.resolution), source.labels.names
    require_disk(cache, (source.size - journal.done) * math.prod(shape), "the cache")
    with progress("Preparing", source.size, "image", journal.done) as bar:
        journal.append(counted(converted, bar))
    refuse_unreadable(journal.problems, data)

    rows = np.argsort(journal.entries, order=["label", "hash"], kind="stable")
    rows = rows[journal.entries["readable"][rows]]
    entries = journal.entries[rows]
    if empty := set(range(max(len(names), 1))) - set(entries["label"].tolist()):
        raise UserError(f"{(names or [name])[min(empty)]} has no image that can be read. Remove it")
    refuse_blank(int(entries["flat"].sum()), int(entries["brightest"].max()), len(rows), name, data)
    sides = set(entries["side"].tolist())
    summary = DataSummary(
        digest=_digest(shape, entries["label"], entries["hash"]),
        source=name,
        images=len(rows),
        classes=len(names),
        numbered=source.labels.numbered,
        skipped=len(journal.problems),
        stored_side=(sides.pop() or None) if len(sides) == 1 else None,
        squashed=source.squashed,
        **data.model_dump(include={"resolution", "channels", "resize", "upright", *READING}),
    )
    folder = _folder(cache, summary.digest)
    with locked(folder / ".lock"):  # Another source may hold the same images.
        if not open_dataset(cache, summary, []):
            (folder / "index.npy").unlink(missing_ok=True)  # Never an index beside pixels in another order.
            publish(journal.pixels, folder / "pixels.u8")
            with atomic(folder / "index.npy", journal.folder) as partial:
                np.save(partial, np.stack([entries["label"], rows]))
    shutil.rmtree(journal.folder)
    return DataRecord(summary=summary, class_names=names, skipped=journal.problems, scale=journal.scale)


@lru_cache(maxsize=4)
def _hashes(path: Path, shape: tuple[int, ...], last_changed: int) -> np.ndarray:
    with progress("Checking the cache", shape[0], "image") as bar:
        pixels = np.asarray(np.memmap(path, np.uint8, "r", shape=shape))
        return np.fromiter(map(row_hash, counted(pixels, bar)), ENTRY["hash"])


def _digest(shape: tuple[int, ...], labels: np.ndarray, hashes: np.ndarray) -> str:
    return hashlib.sha256(repr(shape).encode() + labels.tobytes() + hashes.tobytes()).hexdigest()


def _folder(cache: Path, digest: str) -> Path:
    return cache / "images" / f"v{FORMAT}-{digest[:16]}"
