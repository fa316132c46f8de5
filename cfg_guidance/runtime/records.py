"""What is stored about data, checkpoints and results. Each stored record carries a format version."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field
from safetensors import SafetensorError, safe_open

from cfg_guidance.errors import UserError
from cfg_guidance.networks.plan import Blueprint, Plan
from cfg_guidance.runtime.files import write_text
from cfg_guidance.settings import Apg, Architecture, Layout, Network, Optimisation, Schedule, Section, flatten, spell

CHECKPOINT_KEY = "cfg_guidance"
PLAIN = "classifier-free"
"""The method of the paper's rule, with no variant."""
VARIANTS = {"interval", "apg", "rescale", "threshold"}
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

    @property
    def image_values(self) -> int:
        return self.channels * self.resolution**2

    def describe(self) -> str:
        facts = [f"{self.images:,} images", f"{self.classes:,} classes", f"{self.resolution} px"]
        return f"{self.source} ({', '.join(facts + [f'{self.skipped:,} unreadable skipped'] * bool(self.skipped))})"


class DataRecord(Record):
    summary: DataSummary
    class_names: list[str]
    skipped: list[str]


class WeightsSummary(Section):
    """Weights that a run started from, or that guide its samples."""

    digest: str
    name: str


class Recipe(Section):
    """All that decides a model's weights, but for the number of steps."""

    p_uncond: float
    data: DataSummary
    model: Architecture
    train: Optimisation
    network: Network = "unet"
    schedule: Schedule = "continuous"
    """That of the time input, which a warm start inherits."""
    init: WeightsSummary | None = None

    @property
    def blueprint(self) -> Blueprint:
        shape = {"resolution": self.data.resolution, "channels": self.data.channels, "classes": self.data.classes}
        return Blueprint(network=self.network, schedule=self.schedule, model=self.model, **shape)

    @property
    def plan(self) -> Plan:
        return self.blueprint.plan

    @property
    def label(self) -> str:
        return "classifier" if self.network == "classifier" else f"p_uncond={spell(self.p_uncond)}"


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
    losses: list[tuple[int, int, float]] = Field(default_factory=list)
    """The training curve, in spans that grow longer: the first step, the steps, and the sum of their losses."""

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


class ExportRecord(Record):
    """What a diffusers folder has no place for. The last class row is that of the null token."""

    class_names: list[str] | None
    has_null: bool


class GuideSummary(WeightsSummary):
    cost: float
    """Of one use, in passes of the model that it guides, by their operations."""


class Sampling(Section):
    """With the weights, all that decides the samples."""

    guidance: str
    w: float
    sampler: str
    T: int
    v: float | None
    """None for a sampler that has no use for it."""
    num_samples: int
    seed: int
    precision: str
    guide: GuideSummary | None = None
    interval: tuple[float, float] | None = None
    apg: Apg = Apg()
    rescale: float = 0
    threshold: float | None = None

    def identity(self) -> dict[str, Any]:
        """What a key hashes. Options that are off are left out, so adding one never renames a stored cell."""
        return self.model_dump(exclude_defaults=True, exclude={"guide": {"name", "cost"}})

    @property
    def options(self) -> dict[str, Any]:
        """The variants that are on."""
        return flatten(self.model_dump(include=VARIANTS, exclude_defaults=True))

    @property
    def method(self) -> str:
        """The rule and its options, as every table and figure names them."""
        rule = {"cfg": PLAIN, "classifier": "classifier guidance", "auto": "autoguidance"}[self.guidance]
        named = f"{rule} ({self.guide.name})" if self.guide else rule
        return ", ".join([named, *(f"{key}={spell(value)}" for key, value in self.options.items())])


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


class SearchRecord(Record):
    best: Sampling
    tied: list[float]
    unfinished: list[float]
    standings: list[tuple[float, int, float]]
    """Each w, with the samples that it got and the FID that they suggest."""
    extractor: ExtractorSummary
    weights_digest: str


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
    """Network passes an image. A classifier's gradient is one."""
    cost: float = Field(default_factory=lambda fields: float(fields.get("nfe", 0)))
    """The same in passes of this model, by their operations."""
    preview_classes: list[str]
    """The classes of the samples in the PNG file beside the record."""
    device: str
    software: dict[str, str]
    seconds: float
    finished: datetime

    def superseded_by(self, newest: CheckpointRecord | None) -> bool:
        return newest is not None and newest.weights_digest != self.weights_digest

    @property
    def yardstick(self) -> tuple[str, str, int]:
        """Scores compare only if this is equal."""
        return self.extractor.digest, self.reference.digest, self.sampling.num_samples

    def footing(self) -> dict[str, Any]:
        """The protocol, without what one table may vary."""
        varied = {"w", "seed", "guidance", "guide", *VARIANTS}
        return {key: value for key, value in self.protocol().items() if key.partition(".")[0] not in varied}

    def protocol(self) -> dict[str, Any]:
        """Everything the scores depend on but the weights themselves, under the keys that users type."""
        recipe, sampling = self.recipe, self.sampling
        trained = recipe.model_dump(exclude={"data": {"source", "numbered", "stored_side"}, "network": True})
        keys = flatten(trained | {"init": recipe.init and recipe.init.name})
        keys |= flatten(sampling.model_dump() | {"guide": sampling.guide and sampling.guide.name})
        return keys | {
            "train.steps": self.step,
            "extractor": self.extractor.name,
            "extractor.digest": self.extractor.digest,
            "reference.digest": self.reference.digest,
        }
