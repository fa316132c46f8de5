"""What is stored about data, checkpoints and results. Each stored record carries a format version."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field
from safetensors import SafetensorError, safe_open

from cfg_guidance.errors import UserError
from cfg_guidance.networks.plan import Plan, plan_unet
from cfg_guidance.runtime.files import write_text
from cfg_guidance.settings import Architecture, Layout, Optimisation, Section, flatten

CHECKPOINT_KEY = "cfg_guidance"
Z_95 = 1.959964
"""Standard errors in half of a 95% interval."""


class Record(Section):
    NEWEST_FORMAT: ClassVar[int] = 1
    format: int = 1

    @classmethod
    def parse(cls, text: str, source: Path) -> Self:
        """Raises ValueError if the text is damaged."""
        values = json.loads(text)
        if not isinstance(values, dict):
            raise ValueError("not a record")
        if isinstance(values.get("format"), int) and values["format"] > cls.NEWEST_FORMAT:
            raise UserError(f"{source} has format {values['format']}, from a newer release. Upgrade cfg to read it")
        if values.pop("checksum", None) not in (None, _checksum(values)):  # Format 1 may have none.
            raise ValueError("altered")
        return cls.model_validate(values)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_text(encoding="utf-8"), path)
        except ValueError:
            raise UserError(f"{path} is damaged. Delete it, and repeat the command that wrote it") from None

    def text(self, indent: int | None = None) -> str:
        values = self.model_dump(mode="json")
        return json.dumps(values | {"checksum": _checksum(values)}, indent=indent)

    def write(self, path: Path) -> None:
        write_text(path, self.text(indent=2) + "\n")


def _checksum(values: dict[str, Any]) -> str:
    content = {key: value for key, value in values.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


class DataSummary(Section):
    digest: str
    """Of the pixels and labels: this alone identifies the data."""
    source: str
    images: int
    classes: int
    numbered: bool
    """Whether the labels keep the order of the source's own numbers, there being no names to sort."""
    skipped: int
    resolution: int
    channels: int
    resize: str
    upright: bool
    stored_side: int | None
    """The side that all the images had in the source, if they had one."""
    squashed: bool

    @property
    def recipe(self) -> str:
        """How the photographs became squares of this size, as far as is known."""
        if self.squashed:
            return "squashed"
        return "unknown" if self.stored_side == self.resolution else self.resize

    def describe(self) -> str:
        facts = [f"{self.images:,} images", f"{self.classes:,} classes", f"{self.resolution} px"]
        return f"{self.source} ({', '.join(facts + [f'{self.skipped:,} unreadable skipped'] * bool(self.skipped))})"


class DataRecord(Record):
    summary: DataSummary
    class_names: list[str]
    skipped: list[str]


class Recipe(Section):
    """All that decides a model's weights, but for the number of steps."""

    p_uncond: float
    data: DataSummary
    model: Architecture
    train: Optimisation

    @property
    def plan(self) -> Plan:
        return plan_unet(self.model, self.data.resolution)


class CheckpointRecord(Record):
    experiment: str
    recipe: Recipe
    step: int
    class_names: list[str]
    T: int
    v: float
    weights_digest: str
    """Of the averaged weights, which are the ones sampled."""
    training_digest: str
    """Of the raw weights and Adam's moments."""
    device: str
    lowest_loss: float | None = None

    @classmethod
    def in_file(cls, path: Path) -> Self:
        """Raises ValueError if the file is damaged."""
        try:
            with safe_open(path, "numpy") as file:
                return cls.parse((file.metadata() or {})[CHECKPOINT_KEY], path)
        except (SafetensorError, KeyError) as error:
            raise ValueError(error) from None


class RunRecord(Record):
    """What was typed to train a run. Paths are kept here, so that a shared checkpoint holds none."""

    data_path: Path | None = None
    typed: dict[str, Any] = Field(default_factory=dict)


class Sampling(Section):
    """With the weights, all that decides the samples."""

    guidance: str
    w: float
    sampler: str
    T: int
    v: float | None
    """None for a sampler that adds no noise."""
    num_samples: int
    seed: int
    precision: str


class ExtractorSummary(Section):
    name: str
    digest: str
    standard: bool
    """Whether its scores compare with published ones."""


class ReferenceSummary(Section):
    digest: str
    description: str
    recipe: str
    """As DataSummary's."""


class Scores(Section):
    """None is a metric that the extractor or the reference cannot give."""

    fid: float = Field(allow_inf_nan=False)
    fid_margin: float | None
    """Half the width of the 95% interval for sampling noise."""
    inception_score: float | None
    inception_score_margin: float | None
    no_margin_because: str | None
    sfid: float | None
    precision: float | None
    recall: float | None
    fid_floor: float | None
    """The FID of as many real images."""

    def columns(self) -> dict[str, Any]:
        """Under the short names that CSV and JSON output use."""
        return {key.replace("inception_score", "is"): value for key, value in self.model_dump().items()}


class Cell(Record):
    """The scores of one set of samples, with the whole protocol behind them."""

    experiment: str
    paper_table: int | None
    layout: Layout
    recipe: Recipe
    step: int
    weights_digest: str
    sampling: Sampling
    extractor: ExtractorSummary
    reference: ReferenceSummary
    scores: Scores
    nfe: int
    preview_classes: list[str]
    """The classes of the samples in the PNG file beside the record."""
    device: str
    software: dict[str, str]
    seconds: float
    finished: datetime

    def superseded_by(self, newest: CheckpointRecord | None) -> bool:
        return newest is not None and newest.weights_digest != self.weights_digest

    def protocol(self) -> dict[str, Any]:
        """Everything the scores depend on but the weights themselves, under the keys that users type."""
        keys = (
            flatten(self.recipe.model_dump(exclude={"data": {"source", "numbered", "stored_side"}}))
            | self.sampling.model_dump()
        )
        return keys | {
            "train.steps": self.step,
            "extractor": self.extractor.name,
            "extractor.digest": self.extractor.digest,
            "reference.digest": self.reference.digest,
        }
