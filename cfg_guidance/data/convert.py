"""Decodes and resizes a stream of pictures on every core, holding only a few at a time."""

import os
import signal
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from typing import NamedTuple

from joblib import cpu_count
from PIL import UnidentifiedImageError

from cfg_guidance.data.pixels import decode, to_pixels
from cfg_guidance.data.source import Content, Picture
from cfg_guidance.errors import UserError
from cfg_guidance.runtime import stopping
from cfg_guidance.settings import DataSettings

CHUNK, CHUNKS_A_CORE = 64, 4
WORTH_PROCESSES = 1000


class Converted(NamedTuple):
    name: str
    label: int
    pixels: bytes = b""
    side: int = 0
    """Of the image as it was stored, or 0 if that was not square."""
    problem: str = ""


def convert_all(pictures: Iterable[Picture], count: int, data: DataSettings) -> Iterator[Converted]:
    """In the order of the pictures."""
    contents = ((picture.name, picture.label, _read(picture)) for picture in pictures)
    chunks = iter(lambda: list(islice(contents, CHUNK)), [])
    if count <= WORTH_PROCESSES or (cores := cpu_count()) == 1:
        yield from (converted for chunk in chunks for converted in _convert(chunk, data))
        return
    with ProcessPoolExecutor(cores, get_context("spawn"), _start_worker, (os.getpid(),)) as workers:
        # A few at a time, or finished images would pile up behind a slow consumer.
        sent = (workers.submit(_convert, chunk, data) for chunk in chunks)
        waiting = deque(islice(sent, CHUNKS_A_CORE * cores))
        while waiting:
            yield from waiting.popleft().result()
            waiting.extend(islice(sent, 1))


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and winds its workers down.
    stopping.die_with(parent)


def refuse_unreadable(problems: list[str], data: DataSettings) -> None:
    if problems and not data.skip_unreadable:
        raise UserError(
            "these images cannot be read. Replace or remove them, or add data.skip_unreadable=true:\n  "
            + "\n  ".join(sorted(problems))
        )


def _read(picture: Picture) -> Content | Exception:
    try:
        return picture.read()
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        return error


def _convert(chunk: list[tuple[str, int, Content | Exception]], data: DataSettings) -> list[Converted]:
    converted = []
    for name, label, content in chunk:
        try:
            if isinstance(content, Exception):
                raise content
            image = decode(content, data)
            side = image.width if image.width == image.height else 0
            converted.append(Converted(name, label, to_pixels(image, data).tobytes(), side))
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise every kind there is.
            reason = "not an image" if isinstance(error, UnidentifiedImageError) else error
            converted.append(Converted(name, label, problem=f"{name}: {reason}"))
    return converted
