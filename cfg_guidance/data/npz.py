"""Arrays in .npz files, read and written a row at a time. NumPy's own functions hold a whole array in memory."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from cfg_guidance.errors import UserError


def array_shapes(file: IO[bytes] | Path) -> dict[str, tuple[int, ...]]:
    with zipfile.ZipFile(file) as archive:
        return {name.removesuffix(".npy"): _header(archive.open(name))[0] for name in archive.namelist()}


def pixel_rows(file: IO[bytes] | Path, key: str) -> Iterator[np.ndarray]:
    with zipfile.ZipFile(file) as archive, archive.open(f"{key}.npy") as member:
        shape, column_major, dtype = _header(member)
        if dtype != np.uint8 or column_major:
            raise UserError(f"the .npz has {key} as {dtype}. Save it as a row-major array of uint8, from 0 to 255")
        for _ in range(shape[0]):
            yield np.frombuffer(member.read(math.prod(shape[1:])), np.uint8).reshape(shape[1:])


def write_samples(path: Path, batches: Iterable[np.ndarray], labels: np.ndarray, resolution: int) -> None:
    """ADM's sample format, from batches of N × channels × side × side. Its evaluator takes only colour."""
    shape = (len(labels), resolution, resolution, 3)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("arr_0.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
            for batch in batches:
                member.write(np.broadcast_to(batch.transpose(0, 2, 3, 1), (len(batch), *shape[1:])).tobytes())
        with archive.open("arr_1.npy", "w") as member:
            npy.write_array(member, labels)


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0)(member)
