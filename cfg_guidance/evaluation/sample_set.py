"""Anyone's samples, in any form that data.path takes, streamed from where they lie."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from cfg_guidance.data.convert import convert_all, refuse_unreadable
from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.forms import read_source
from cfg_guidance.data.pixels import decode
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import Extractor, Measured, batched
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.settings import DataSettings


class SampleSet:
    def __init__(self, path: Path, data: DataSettings, *, resize: bool):
        """Without `resize`, the images keep their size, which `self.data` then holds."""
        self.tree, self.data, self.resize = Tree(path), data, resize
        self.labels: list[int] = []
        self.problems: list[str] = []
        self.resized = False
        if not resize:
            self.data = data.model_copy(update={"resolution": self._first_side()})

    def measure(self, extractor: Extractor) -> Measured | None:
        """Each rank takes a share. The first gets the whole, and in `labels` and `problems` everyone's."""
        tally = extractor.tally(batched(self._share(), extractor.batch_size))
        if not (shares := ranks.gather((tally, self.labels, self.problems, self.resized))):
            return None
        tallies, labels, problems, resized = zip(*shares, strict=True)
        self.labels, self.problems, self.resized = list(chain(*labels)), list(chain(*problems)), any(resized)
        refuse_unreadable(self.problems, self.data)
        return extractor.combine(tallies)

    def _share(self) -> Iterator[np.ndarray]:
        """uint8, channels × side × side."""
        side = self.data.resolution
        with damage_reported(self.tree.path):
            source = read_source(self.tree)
            share = ranks.share(source.size)
            pictures = islice(source.pictures, share.start, share.stop)
            with progress("Samples", len(share), "image") as bar:
                for image in counted(convert_all(pictures, len(share), self.data), bar):
                    if image.problem:
                        self.problems.append(image.problem)
                        continue
                    if not self.resize and image.side != side:
                        raise UserError(
                            f"the samples are not all squares of {side} px: {image.name} is not. "
                            "Add data.resolution=<side> to have them cropped and resized"
                        )
                    self.resized |= image.side != side
                    self.labels.append(image.label)
                    yield np.frombuffer(image.pixels, np.uint8).reshape(-1, side, side)

    def _first_side(self) -> int:
        with damage_reported(self.tree.path):
            for picture in read_source(self.tree).pictures:
                with suppress(Exception):  # An unreadable file is named later, with the others.
                    return min(decode(picture.read(), self.data).size)
        raise UserError(f"samples={self.tree.path} has no image that can be read")
