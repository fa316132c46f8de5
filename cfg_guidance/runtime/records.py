"""What is stored about data, checkpoints and results. Each stored record carries a format version."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from cfg_guidance.errors import UserError
from cfg_guidance.networks.plan import Plan, plan_unet
from cfg_guidance.runtime.files import write_text
from cfg_guidance.settings import Architecture, Layout, Optimisation, Section, flatten


class Record(Section):
    NEWEST_FORMAT: ClassVar[int] = 1
    format: int = 1

    @classmethod
    def parse(cls, text: str, source: Path) -> Self:
        """Raises ValueError if the text is damaged."""
        values = json.loads(text)
        if isinstance(values, dict) and values.get("format", 0) > cls.NEWEST_FORMAT:
            raise UserError(f"{source} has format {values['format']}, from a newer release. Upgrade cfg to read it")
        return cls.model_validate(values)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_text(encoding="utf-8"), path)
        except ValueError:
            raise UserError(f"{path} is damaged. Delete it, and repeat the command that wrote it") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")


class DataSummary(Section):
    digest: str
    """Of the pixels and labels: this alone identifies the data."""
    source: str
    images: int
    classes: int
    resolution: int
    channels: int
    resize: Literal["area"]
    upright: bool

    def describe(self) -> str:
        return f"{self.source} ({self.images:,} images, {self.classes:,} classes, {self.resolution} px)"


class DataRecord(Record):
    summary: DataSummary
    class_names: list[str]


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
    precision: str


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


class Cell(Record):
    """One FID and one Inception score, with the whole protocol behind them."""

    experiment: str
    paper_table: int | None
    layout: Layout
    recipe: Recipe
    step: int
    weights_digest: str
    sampling: Sampling
    extractor: ExtractorSummary
    fid: float = Field(allow_inf_nan=False)
    inception_score: float = Field(allow_inf_nan=False)
    fid_floor: float
    """The FID of as many training images, drawn with replacement."""
    nfe: int
    preview_classes: list[str]
    """The classes of the samples in the PNG file beside the record."""
    device: str
    software: dict[str, str]
    seconds: float
    finished: datetime

    def protocol(self) -> dict[str, Any]:
        """Everything the scores depend on but the weights themselves, under the keys that users type."""
        keys = flatten(self.recipe.model_dump(exclude={"data": {"source"}})) | self.sampling.model_dump()
        return keys | {
            "train.steps": self.step,
            "extractor": self.extractor.name,
            "extractor.digest": self.extractor.digest,
        }
