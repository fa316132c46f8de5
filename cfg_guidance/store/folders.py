"""Where things live under runs_dir."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.spelling import shareable, spell
from cfg_guidance.store.cells import Cell, ExtractorSummary, ReferenceSummary, Sampling
from cfg_guidance.store.records import CheckpointRecord, CodeRecord, ComponentRecord, RunRecord, TimeRecord

REFERENCE_FORMAT = 1
RUN_PREFIX, CLASSIFIER, LONE, STUDENTS = "p_uncond_", "classifier", "pretrained", "students"
RUN_NAME = re.compile(
    rf"((data|recipe|model|objective|optimizer|train|init)(\.[\w.]+)?=[^+]*\+)*{RUN_PREFIX}\d(\.\d+)?(e-\d+)?"
)
KEPT_BY_A_RUN = ("run.json", "time.json", "checkpoints", "guides", STUDENTS, "cells", "searches", "shards", "drawn")


def content_key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def place_of(folder: Path, experiment: str) -> dict[str, str]:
    """The keys that name an experiment's folder in a command."""
    keys = {"experiment": experiment} | ({} if folder.name == experiment else {"name": folder.name})
    return keys | ({} if folder.parent == Path("runs").absolute() else {"runs_dir": shareable(folder.parent)})


def code_path(experiment_folder: Path) -> Path:
    return experiment_folder / ".code.json"


def current_code(experiment_folder: Path) -> dict[str, str]:
    path = code_path(experiment_folder)
    return CodeRecord.read(path).current if path.exists() else {}


def metric_path(cell: Path, metric: ComponentRecord) -> Path:
    return cell.with_suffix("") / f"{content_key(metric.identity('metrics'))}.json"


def studies_folder(experiment_folder: Path) -> Path:
    return experiment_folder / "studies"


def reference_path(cache: Path, reference: ReferenceSummary, extractor: ExtractorSummary, what: str) -> Path:
    return (
        cache
        / "references"
        / f"v{REFERENCE_FORMAT}-{content_key(reference.digest, extractor.digest)}-{what}.safetensors"
    )


def is_stored(path: Path) -> bool:
    """Whether it is, or would lie among, the records of this runs folder or of any other."""
    for part in (path, *path.parents):
        is_cache = part.name == "cache" and (part / "sources").is_dir()
        is_studies = part.name == "studies" and ((part / ".lock").exists() or Run.all_in(part.parent))
        is_run = Run(part.parent).record_path.exists() or part.parent.name == LONE
        if is_cache or is_studies or (part.name in KEPT_BY_A_RUN and is_run):
            return True
    return False


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("step_"))


@dataclass(frozen=True)
class Run:
    """The folder of one model: its checkpoints, curves and cells."""

    folder: Path

    @classmethod
    def at(cls, experiment_folder: Path, p_uncond: float, varied: Mapping[str, str] = {}) -> "Run":
        """A run of an ablation is named by its varied keys too, as in train.seed=1+p_uncond_0.1."""
        keys = "".join(f"{key}={quote(varied[key], safe='[],')}+" for key in sorted(varied))
        return cls(experiment_folder / f"{keys}{RUN_PREFIX}{spell(p_uncond)}")

    @classmethod
    def of_cell(cls, path: Path) -> "Run":
        return cls(path.parents[1])

    @classmethod
    def all_in(cls, experiment_folder: Path) -> list["Run"]:
        """The diffusion models. Not a copy such as p_uncond_0.1.bak, whose cells would count twice."""
        folders = sorted(experiment_folder.glob(f"*{RUN_PREFIX}*"))
        return [cls(folder) for folder in folders if RUN_NAME.fullmatch(folder.name)]

    @classmethod
    def scored_in(cls, experiment_folder: Path) -> list["Run"]:
        """With the folder of the samples and cells of lone models, which has no checkpoints."""
        lone = experiment_folder / LONE
        return cls.all_in(experiment_folder) + [cls(lone)] * lone.is_dir()

    @property
    def p_uncond(self) -> float:
        return float(self.folder.name.rpartition(RUN_PREFIX)[2])

    @property
    def varied(self) -> dict[str, str]:
        """The keys of the ablation that made it, with their values as its name spells them."""
        parts = (part.partition("=") for part in self.folder.name.split("+")[:-1])
        return {key: unquote(value) for key, _, value in parts}

    @property
    def label(self) -> str:
        if self.folder.parent.name == STUDENTS and self.folder.name.startswith("step_"):
            return f"student of {Run(self.folder.parents[1]).label}"
        own = self.folder.name.rpartition("+")[2].replace(RUN_PREFIX, "p_uncond=")
        return " ".join([own, *(f"{key}={value}" for key, value in self.varied.items())])

    @property
    def classifier(self) -> "Run":
        """The noisy classifier beside it."""
        return Run(self.folder.parent / CLASSIFIER)

    def student(self, step: int) -> "Run":
        """The network that is distilled from its checkpoint of that step."""
        return Run(self.folder / STUDENTS / self.checkpoint_path(step).stem)

    @property
    def record_path(self) -> Path:
        return self.folder / "run.json"

    def recall(self) -> RunRecord:
        return RunRecord.read(self.record_path) if self.record_path.exists() else RunRecord()

    @property
    def time_path(self) -> Path:
        return self.folder / "time.json"

    def training_seconds(self) -> dict[int, float]:
        return TimeRecord.read(self.time_path).seconds if self.time_path.exists() else {}

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step_{step:08d}.safetensors"

    def guide_path(self, step: int) -> Path:
        return self.folder / "guides" / self.checkpoint_path(step).name

    def checkpoints(self, kind: str = "checkpoints") -> list[Path]:
        """Newest first. The kind `guides` is the early weights that are kept for autoguidance."""
        return sorted(self.folder.glob(f"{kind}/step_{'[0-9]' * 8}.safetensors"), reverse=True)

    def newest_record(self) -> CheckpointRecord | None:
        """Of the newest checkpoint whose description can be read."""
        for path in self.checkpoints():
            with suppress(ValueError, FileNotFoundError):
                return CheckpointRecord.in_file(path)
        return None

    def samples_folder(self, sampling: Sampling, weights_digest: str) -> Path:
        """Named by all that changes the pixels. N does not, since sample i is the same in a set of any size."""
        key = content_key(sampling.identity("num_samples"), weights_digest)
        return self.folder / "drawn" / f"w{spell(sampling.w)}_T{sampling.T}_seed{sampling.seed}_{key}"

    def cell_path(self, sampling: Sampling, weights_digest: str, yardstick: Sequence[str]) -> Path:
        """Named by all that changes a cell's numbers. `yardstick` identifies the extractor, reference and metrics."""
        key = content_key(sampling.identity(), weights_digest, *yardstick)
        return self.folder / "cells" / f"w{spell(sampling.w)}_T{sampling.T}_seed{sampling.seed}_{key}.json"

    def cells(self) -> dict[Path, Cell]:
        return {path: Cell.read(path) for path in sorted(self.folder.glob(f"cells/w*_{'[0-9a-f]' * 16}.json"))}

    def search_path(self, key: str) -> Path:
        return self.folder / "searches" / f"{key}.json"

    def shards_of(self, step: int) -> Path:
        """It has a folder for each unfinished cell of a checkpoint. While it exists, that is not pruned."""
        return self.folder / "shards" / self.checkpoint_path(step).stem

    @contextmanager
    def pinned(self, step: int) -> Iterator[None]:
        """Within it the checkpoint is kept, and afterwards too if it has unfinished cells."""
        self.shards_of(step).mkdir(parents=True, exist_ok=True)
        try:
            yield
        finally:
            with suppress(OSError):
                self.shards_of(step).rmdir()

    def training_lock(self, *, wait: bool = False) -> AbstractContextManager[bool]:
        return locked(self.folder / ".lock", wait=wait)
