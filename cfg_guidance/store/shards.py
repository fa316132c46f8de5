"""Long work, cut into shards that are saved one by one.

Ranks, separate commands and a command started again all share it the same way: a process locks a shard that is
missing, computes it, and saves it. So none repeats another's work, and a kill loses one shard a process.
"""

import math
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from cfg_guidance.runtime import ranks, stopping
from cfg_guidance.runtime.console import progress, warn
from cfg_guidance.runtime.locks import locked
from cfg_guidance.store.shard_names import STRETCH, items_in, shard_name, stretch_name
from cfg_guidance.store.tensor_files import DamagedFile, Tensors, load_sealed, save_sealed

MOST_SHARDS = 1000


def items_saved(folder: Path, total: int = sys.maxsize) -> int:
    """Of the first `total`."""
    parts = (items_in(path.name) for path in folder.glob("v*-by*/*"))
    return sum(len(range(part.start, min(part.stop, total))) for part in parts)


class Shards:
    def __init__(self, folder: Path, label: str, total: int, size: int, compute: Callable[[range, tqdm], Tensors]):
        """The folder's name must identify the work. `compute` gives one shard, and advances the bar by its length.

        A larger `total` adds to what the folder has. With a smaller one, the last shard may reach past it.
        """
        self.folder, self.label, self.total, self.size, self.compute = folder, label, total, size, compute

    def fill(self, *, wait: bool, needless: Callable[[], bool] = lambda: False) -> bool:
        """Computes the shards that nobody else has or is at. Returns whether all are saved, or `needless`."""
        parts = list(self._paths)
        with progress(self.label, self.total, "image", items_saved(self.folder, self.total), fractions=True) as bar:
            # Each rank's own share comes first, so that little is repeated even if locks stop at the node's edge.
            for part, waiting in [
                *((part, False) for part in parts[ranks.INDEX :: ranks.COUNT] + parts[::-1]),
                *((part, True) for part in parts if wait),
            ]:
                stopping.check()
                if not self._paths[part].exists():
                    with locked(lock := self._paths[part].with_suffix(".lock"), wait=waiting) as ours:
                        if needless():
                            return True
                        if ours and not self._paths[part].exists():
                            self._save(part, bar)
                            bar.update(items_saved(self.folder, self.total) - bar.n)
                            lock.unlink(missing_ok=True)  # Whoever takes it now finds the shard.
        return all(self._paths[part].exists() for part in parts)

    def finish(self, results: list[Path], write: Callable[[], object], workplace: Path, *, wait: bool) -> None:
        """Fills the shards, and has one process `write` the results. Without `wait`, that may be left to another.

        `workplace` is there until the results are, and goes with all that is in it.
        """

        def done() -> bool:
            return all(path.exists() for path in results)

        try:
            workplace.mkdir(parents=True, exist_ok=True)
            if not done() and self.fill(wait=wait, needless=done):
                with locked(workplace / "result.lock", wait=wait) as ours:
                    if ours and not done():
                        write()
        except OSError:
            if not done():  # Otherwise another process has finished, and was removing the folder.
                raise
        if done():
            shutil.rmtree(workplace, ignore_errors=True)

    def __iter__(self) -> Iterator[Tensors]:
        """In order. One that is damaged is computed again."""
        for part in self._paths:
            try:
                yield load_sealed(self._paths[part], self._seal(part))
            except (DamagedFile, FileNotFoundError):
                warn(f"{self._paths[part]} is damaged or lost. Computing it again.")
                with progress(self.label, len(part), "image", fractions=True) as bar:
                    yield self._save(part, bar)

    @cached_property
    def _paths(self) -> dict[range, Path]:
        """Whoever first asks for some items fixes the size of their shards, for devices of every size."""
        if self._planned()[1] < self.total:
            with locked(self.folder / "size.lock"):
                if (start := self._planned()[1]) < self.total:
                    size = self.size * math.ceil((self.total - start) / self.size / MOST_SHARDS)
                    (self.folder / stretch_name(range(start, self.total), size)).mkdir()
        return self._planned()[0]

    def _planned(self) -> tuple[dict[range, Path], int]:
        """The shards that have a place, as far as they are wanted, and where they end."""
        found = filter(None, (STRETCH.fullmatch(path.name) for path in self.folder.glob("v*")))
        paths, end = {}, 0
        for stretch in sorted(found, key=lambda stretch: (int(stretch["start"] or 0), stretch[0])):
            if int(stretch["start"] or 0) == end < self.total:
                first, end, size = end, int(stretch["stop"] or self.total), int(stretch["size"])
                for start in range(first, min(end, self.total), size):
                    part = range(start, min(start + size, end))
                    paths[part] = self.folder / stretch[0] / shard_name(part)
        return paths, end

    def _seal(self, part: range) -> str:
        return f"{self.folder.name} {part}"

    def _save(self, part: range, bar: tqdm) -> Tensors:
        tensors = self.compute(part, bar)
        save_sealed(self._paths[part], tensors, self._seal(part))
        return tensors
