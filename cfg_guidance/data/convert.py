"""The one route from a source's pictures to 8-bit pixels, on every core, holding only a few at a time."""

import os
import signal
import warnings
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
from joblib import cpu_count
from PIL import UnidentifiedImageError

from cfg_guidance.data.image_values import stored_values
from cfg_guidance.data.levels import Extent, Scale, extent_of, find_scale, stretch_of_8_bit
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.pixels import as_seen, has_colour, is_flat, to_pixels
from cfg_guidance.data.source import Content, Picture, Source
from cfg_guidance.errors import UserError
from cfg_guidance.runtime import stopping
from cfg_guidance.runtime.console import counted, progress

CHUNK, CHUNKS_A_CORE = 64, 4
WORTH_PROCESSES = 1000
NEARLY_BLACK = 32


class Converted(NamedTuple):
    name: str
    label: int
    pixels: bytes = b""
    size: tuple[int, int] = (0, 0)
    """Of the image as it was stored."""
    lost_colour: bool = False
    flat: bool = False
    brightest: int = 0
    scale: str = ""
    """The range that its values were scaled from, unless they were levels already."""
    problem: str = ""

    @property
    def side(self) -> int:
        """0 if it was not square."""
        return self.size[0] * (self.size[0] == self.size[1])


def convert_all(source: Source, data: DataOptions, part: range) -> Iterator[Converted]:
    """In the order of the pictures. Only a set that is not 8-bit, or has a data.range, is read twice."""
    scale = stretch_of_8_bit(data.range, _extents(source)) if data.range else None
    while True:
        for picture, found in _each(source, part, partial(_convert, data, scale)):
            if found is None:
                scale = find_scale(_extents(source), data.range, data.path.name if data.path else source.form)
                break
            name, label = picture.name, int(source.labels.numbers[picture.number])
            yield (
                Converted(name, label, problem=f"{name}: {found}")
                if isinstance(found, str)
                else Converted(name, label, *found)
            )
            part = part[1:]
        else:
            return


def first_size(source: Source) -> tuple[int, ...] | None:
    """Of the first picture that can be read. The others are named later."""
    for picture in source.pictures():
        (values,) = _attempt(partial(stored_values, upright=False), (_read(picture),))
        if not isinstance(values, str):
            return values.shape[:2] if isinstance(values, np.ndarray) else values.size
    return None


def refuse_unreadable(problems: list[str], data: DataOptions) -> None:
    if problems and not data.skip_unreadable:
        raise UserError(
            "these images cannot be read. Replace or remove them, or add data.skip_unreadable=true:\n  "
            + "\n  ".join(sorted(problems))
        )


def refuse_blank(flat: int, brightest: int, count: int, name: str, data: DataOptions) -> None:
    """For a whole set: how many of its images are flat, and the highest level in any."""
    if 2 * flat > count:
        alpha = "in the alpha channel (data.alpha=white)" if data.alpha == "drop" else "under it (data.alpha=drop)"
        raise UserError(
            f"{flat:,} of the {count:,} images in {name} come out as one flat colour, so they are most likely "
            "misread. If their values fill only a small range, give the values of black and white, as in "
            f"data.range=[0,1]. If they have transparency, their drawing may be {alpha}. If they really are blank, "
            "remove them"
        )
    if brightest < NEARLY_BLACK and not data.range:
        raise UserError(
            f"no pixel in {name} is brighter than {brightest} of 255. If {brightest} stands for white, add "
            f"data.range=[0,{brightest}]. If the images really are so dark, add data.range=[0,255]"
        )


def _convert(data: DataOptions, scale: Scale | None, content: Content) -> tuple | None:
    """The fields of Converted, or None for an image that needs a scale and has none."""
    values = stored_values(content, upright=data.upright)
    is_deep = isinstance(values, np.ndarray)
    if is_deep and not scale:
        return None
    image = as_seen(values, data, scale)
    pixels, scaled = to_pixels(image, data), scale and (is_deep or scale.of_8_bit)
    return (
        pixels.tobytes(),
        image.size,
        data.channels == 1 and has_colour(image),
        is_flat(pixels),
        int(pixels.max()),
        str(scale) * bool(scaled),
    )


def _extents(source: Source) -> Iterator[Extent]:
    with progress("Finding the range", source.size, "image") as bar:
        for _, found in counted(_each(source, range(source.size), _extent), bar):
            if isinstance(found, Extent):
                yield found


def _extent(content: Content) -> Extent:
    values = stored_values(content, upright=False)
    if not isinstance(values, np.ndarray) and values.mode not in ("L", "RGB"):
        return Extent("8-bit", 0, 255)  # Its values are a palette's places, or have alpha among them.
    return extent_of(np.asarray(values))


def _each[Result](
    source: Source, part: range, work: Callable[[Content], Result]
) -> Iterator[tuple[Picture, Result | str]]:
    """What `work` makes of each picture, or else the reason why it could not."""
    contents = ((picture, _read(picture)) for picture in islice(source.pictures(), part.start, part.stop))
    chunks = (tuple(zip(*chunk, strict=True)) for chunk in iter(lambda: list(islice(contents, CHUNK)), []))
    if source.is_light or len(part) <= WORTH_PROCESSES or (cores := cpu_count()) == 1:
        for pictures, chunk in chunks:
            yield from zip(pictures, _attempt(work, chunk), strict=True)
        return
    with ProcessPoolExecutor(cores, get_context("spawn"), _start_worker, (os.getpid(),)) as workers:
        # A few at a time, or finished images would pile up behind a slow consumer.
        sent = ((pictures, workers.submit(_attempt, work, chunk)) for pictures, chunk in chunks)
        waiting = deque(islice(sent, CHUNKS_A_CORE * cores))
        while waiting:
            pictures, results = waiting.popleft()
            yield from zip(pictures, results.result(), strict=True)
            waiting.extend(islice(sent, 1))


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and winds its workers down.
    stopping.die_with(parent)


def _read(picture: Picture) -> Content | Exception:
    try:
        return picture.read()
    except (OSError, zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        return error


def _attempt[Result](work: Callable[[Content], Result], chunk: tuple[Content | Exception, ...]) -> list[Result | str]:
    results: list[Result | str] = []
    with warnings.catch_warnings(action="ignore"):  # Some of ImageNet has broken EXIF, over pixels that are fine.
        for content in chunk:
            try:
                if isinstance(content, Exception):
                    raise content
                results.append(work(content))
            except MemoryError:
                raise
            except UnidentifiedImageError:
                results.append("not an image")
            except Exception as error:  # Decoders raise every kind there is. An OSError's own text has the whole path.
                results.append(getattr(error, "strerror", None) or str(error))
    return results
