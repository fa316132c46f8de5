"""The lossless cache: one memory-mapped array of images and one of labels, named by their content."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import UnidentifiedImageError

from cfg_guidance.data.pixels import to_pixels
from cfg_guidance.data.source import Picture, Source
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.console import progress
from cfg_guidance.runtime.download import digest_file
from cfg_guidance.runtime.files import PARTIAL, atomic
from cfg_guidance.runtime.records import DataSummary
from cfg_guidance.settings import DataSettings

FORMAT = 1
CHUNK = 64
WORTH_PROCESSES = 2000


@dataclass(frozen=True)
class Dataset:
    summary: DataSummary
    class_names: list[str]
    images: np.ndarray
    """uint8, N × channels × resolution × resolution."""
    labels: np.ndarray


def open_dataset(cache: Path, summary: DataSummary, class_names: list[str]) -> Dataset | None:
    """None if the cache does not hold it whole."""
    folder = _folder(cache, summary.digest)
    try:
        return Dataset(summary, class_names, np.load(folder / "images.npy", "r"), np.load(folder / "labels.npy"))
    except (FileNotFoundError, ValueError, EOFError):
        return None


def build_dataset(cache: Path, source: Source, data: DataSettings, name: str) -> DataSummary:
    shape = (len(source.labels), data.channels, data.resolution, data.resolution)
    labels = source.labels.astype("<i8")
    cache.mkdir(parents=True, exist_ok=True)
    if (needed := math.prod(shape)) > (free := shutil.disk_usage(cache).free):
        raise UserError(
            f"the cache needs {needed / 1e9:.1f} GB, and {cache} has {free / 1e9:.1f} GB free. "
            "Free some, or choose another runs_dir="
        )
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=cache) as scratch:
        images = Path(scratch) / "images.npy"
        start = np.lib.format.open_memmap(images, "w+", np.uint8, shape).offset
        _write_images(images, start, source, data)
        digest = hashlib.sha256(digest_file(images).encode() + labels.tobytes()).hexdigest()
        with atomic(_folder(cache, digest) / "labels.npy") as partial:
            np.save(partial, labels)
        with atomic(_folder(cache, digest) / "images.npy") as partial:
            images.replace(partial)
    return DataSummary(
        digest=digest,
        source=name,
        images=len(labels),
        classes=len(source.class_names),
        resolution=data.resolution,
        channels=data.channels,
        resize="area",
        upright=data.upright,
    )


def _folder(cache: Path, digest: str) -> Path:
    return cache / "images" / f"v{FORMAT}-{digest[:16]}"


def _write_images(path: Path, start: int, source: Source, data: DataSettings) -> None:
    """Plain writes, not the memory map's: those end the process with a bus error when the disk is full."""
    unreadable = []
    with path.open("r+b") as file, progress("Preparing", len(source.labels), "image") as bar:
        for position, pixels in _convert_all(source, data):
            if isinstance(pixels, str):
                unreadable.append(pixels)
            else:
                file.seek(start + position * len(pixels))
                file.write(pixels)
            bar.update()
    if unreadable:
        raise UserError("these images cannot be read. Replace or remove them:\n  " + "\n  ".join(sorted(unreadable)))


def _convert_all(source: Source, data: DataSettings) -> Iterator[tuple[int, bytes | str]]:
    pictures = iter(source.pictures)
    chunks = iter(lambda: list(islice(pictures, CHUNK)), [])
    workers = Parallel(-1 if len(source.labels) > WORTH_PROCESSES else 1, return_as="generator", batch_size=1)
    for converted in workers(delayed(_convert)(chunk, data) for chunk in chunks):
        yield from converted


def _convert(pictures: list[Picture], data: DataSettings) -> list[tuple[int, bytes | str]]:
    """Each picture's position with its pixels, or with what is wrong with it."""
    converted: list[tuple[int, bytes | str]] = []
    for position, name, content in pictures:
        try:
            converted.append((position, to_pixels(content, data).tobytes()))
        except Exception as error:  # Pillow's decoders raise every kind there is.
            reason = "not an image" if isinstance(error, UnidentifiedImageError) else error
            converted.append((position, f"{name}: {reason}"))
    return converted
