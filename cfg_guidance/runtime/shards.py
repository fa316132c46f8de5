"""Long work, cut into shards that are saved one by one.

Ranks, separate commands and a command started again all share it the same way: a process locks a shard that is
missing, computes it, and saves it. So none repeats another's work, and a kill loses one shard a process.
"""

import math
import shutil
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from cfg_guidance.runtime import ranks, stopping
from cfg_guidance.runtime.console import progress, warn
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.tensor_files import DamagedFile, Tensors, load_sealed, save_sealed

FORMAT = 1
MOST_SHARDS = 1000
SUFFIX = ".safetensors"


def items_saved(folder: Path) -> int:
    bounds = (path.stem.split("-") for path in folder.glob(f"v{FORMAT}-by*/[0-9]*[0-9]{SUFFIX}"))
    return sum(int(stop) - int(start) for start, stop in bounds)


class Shards:
    def __init__(self, folder: Path, label: str, total: int, size: int, compute: Callable[[range, tqdm], Tensors]):
        """The folder's name must identify the work. `compute` gives one shard, and advances the bar by its length."""
        self.folder, self.label, self.total, self.compute = folder, label, total, compute
        self._own_size = size * math.ceil(total / size / MOST_SHARDS)

    def fill(self, *, wait: bool, needless: Callable[[], bool] = lambda: False) -> bool:
        """Computes the shards that nobody else has or is at. Returns whether all are saved, or `needless`."""
        parts = self._parts
        with progress(self.label, self.total, "image", items_saved(self.folder), fractions=True) as bar:
            # Each rank's own share comes first, so that little is repeated even if locks stop at the node's edge.
            for part, waiting in [
                *((part, False) for part in parts[ranks.INDEX :: ranks.COUNT] + parts[::-1]),
                *((part, True) for part in parts if wait),
            ]:
                stopping.check()
                if not self._path(part).exists():
                    with locked(self._path(part).with_suffix(".lock"), wait=waiting) as ours:
                        if needless():
                            return True
                        if ours and not self._path(part).exists():
                            self._save(part, bar)
                            bar.update(items_saved(self.folder) - bar.n)
        return all(self._path(part).exists() for part in parts)

    def finish(self, result: Path, write: Callable[[], object], *, wait: bool) -> None:
        """Fills the shards, and has one process `write` the result. Without `wait`, that may be left to another."""
        try:
            if not result.exists() and self.fill(wait=wait, needless=result.exists):
                with locked(self.folder / "result.lock", wait=wait) as ours:
                    if ours and not result.exists():
                        write()
        except OSError:
            if not result.exists():  # Otherwise another process has finished, and was removing the folder.
                raise
        if result.exists():
            self.remove()

    def __iter__(self) -> Iterator[Tensors]:
        """In order. One that is damaged is computed again."""
        for part in self._parts:
            try:
                yield load_sealed(self._path(part), self._seal(part))
            except (DamagedFile, FileNotFoundError):
                warn(f"{self._path(part)} is damaged or lost. Computing it again.")
                with progress(self.label, len(part), "image", fractions=True) as bar:
                    yield self._save(part, bar)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def _cut(self) -> Path:
        """Whoever starts the work fixes the size of its shards, for devices of every size."""
        with locked(self.folder / "size.lock"):
            cut = min(self.folder.glob(f"v{FORMAT}-by*"), default=self.folder / f"v{FORMAT}-by{self._own_size}")
            cut.mkdir(exist_ok=True)
        return cut

    @cached_property
    def _parts(self) -> list[range]:
        size = int(self._cut.name.partition("by")[2])
        return [range(start, min(start + size, self.total)) for start in range(0, self.total, size)]

    def _path(self, part: range) -> Path:
        return self._cut / f"{part.start}-{part.stop}{SUFFIX}"

    def _seal(self, part: range) -> str:
        return f"{self.folder.name} {part}"

    def _save(self, part: range, bar: tqdm) -> Tensors:
        tensors = self.compute(part, bar)
        save_sealed(self._path(part), tensors, self._seal(part))
        return tensors
