"""Arrays in .npy and .npz files, read and written an image at a time. NumPy's own functions hold all in memory."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.files import MARK

CHANNELS = (1, 3, 4)


class Stored(NamedTuple):
    """One array, as its header describes it."""

    file: str
    key: str | None
    """None in an .npy file."""
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype

    @property
    def name(self) -> str:
        return f"{self.key} in {self.file}" if self.key else self.file


def is_array_file(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def arrays_in(name: str, file: IO[bytes]) -> list[Stored]:
    if name.lower().endswith(".npy"):
        return [Stored(name, None, *_header(file))]
    with zipfile.ZipFile(file) as archive:
        members = (member for member in archive.namelist() if member.endswith(".npy"))
        return [Stored(name, member.removesuffix(".npy"), *_header(archive.open(member))) for member in members]


def load(array: Stored, file: IO[bytes]) -> np.ndarray:
    with _opened(array, file) as member:
        shape, column_major, dtype = _header(member)  # NumPy's own reader needs a real file, and a tar has none.
        return np.frombuffer(member.read(), dtype).reshape(shape, order="F" if column_major else "C")


def rows(array: Stored, file: IO[bytes]) -> Iterator[np.ndarray]:
    if array.column_major:  # No row lies in one piece.
        yield from load(array, file)
        return
    with _opened(array, file) as member:
        _header(member)
        for _ in range(array.shape[0]):
            row = member.read(math.prod(array.shape[1:]) * array.dtype.itemsize)
            yield np.frombuffer(row, array.dtype).reshape(array.shape[1:])


def images(array: Stored, file: IO[bytes]) -> Iterator[np.ndarray]:
    """Of a batch, each as height × width or height × width × channels."""
    shape = array.shape[1:]
    if len(shape) == 1:
        return (row.reshape(math.isqrt(len(row)), -1) for row in rows(array, file))
    if has_channels_first(array, shape):
        return (row.transpose(1, 2, 0) for row in rows(array, file))
    return rows(array, file)


def has_channels_first(array: Stored, image: tuple[int, ...]) -> bool:
    """For one image of that shape. If either end could be the channels, the image is taken to be square."""
    if len(image) == 2:
        return False
    ways = [first for first in (False, True) if len(image) == 3 and image[0 if first else 2] in CHANNELS]
    if len(ways) == 2:
        ways = [first for first in ways if image[1] == image[2 if first else 0]] or ways
    is_adms = array.key == "arr_0" and array.dtype == np.uint8 and image[-1] != 4
    if len(ways) == 2 and (is_adms or math.prod(image) == 1):
        return False
    if len(ways) != 1:
        raise UserError(
            f"{array.name} has shape {array.shape}, in which {'either end could be' if ways else 'no axis is'} the "
            "channels. Save the images as an array of uint8 with the shape N × height × width × 3, under the name "
            "arr_0 in an .npz file"
        )
    return ways[0]


def write_samples(path: Path, batches: Iterable[np.ndarray], labels: np.ndarray, resolution: int) -> None:
    """ADM's sample format, from batches of N × channels × side × side. Its evaluator takes only colour."""
    shape = (len(labels), resolution, resolution, 3)
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = MARK.encode()
        with archive.open("arr_0.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
            for batch in batches:
                member.write(np.broadcast_to(batch.transpose(0, 2, 3, 1), (len(batch), *shape[1:])).tobytes())
        with archive.open("arr_1.npy", "w") as member:
            npy.write_array(member, labels)


@contextmanager
def _opened(array: Stored, file: IO[bytes]) -> Iterator[IO[bytes]]:
    if array.dtype.hasobject:
        raise UserError(f"{array.name} is a pickle, and loading one can run code. Save it with allow_pickle=False")
    with file:
        if array.key is None:
            yield file
        else:
            with zipfile.ZipFile(file) as archive, archive.open(f"{array.key}.npy") as member:
                yield member


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0)(member)
