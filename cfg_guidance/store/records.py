"""What is stored about data, runs and checkpoints. Each stored record carries a format version."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from cfg_guidance.errors import UserError
from cfg_guidance.networks.architecture import NetworkKind, Schedule
from cfg_guidance.runtime.fields import HUB_NAME, Precision, Section
from cfg_guidance.runtime.files import write_text
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.store.migrations import to_format_3, to_format_4

FORMAT = 4
FIRST_VERSION = "version 1"
"""The code of a built-in component that has never changed what it computes."""
PAPERS_RECIPE = "paper"
CHECKPOINT_KEY = "cfg_guidance"
READING = {"alpha", "range", "label"}


class ForeignFile(UserError):
    """A sound file of another tool's, where one of ours should be."""


class Record(Section):
    format: int = FORMAT

    @classmethod
    def parse(cls, text: str, source: Path) -> Self:
        """Raises ValueError if the text is damaged."""
        values = json.loads(text)
        if not isinstance(values, dict):
            raise ValueError("not a record")
        if isinstance(values.get("format"), int) and values["format"] > FORMAT:
            raise UserError(f"{source} has format {values['format']}, from a newer release. Upgrade cfg to read it")
        if (checksum := values.pop("checksum", None)) not in (None, _checksum(values)):  # Format 1 may have none.
            raise ValueError("altered")
        try:
            if values.get("format", 1) in (1, 2):
                to_format_3(values)
            if values.get("format", 1) in (1, 2, 3):
                to_format_4(values)
            return cls.model_validate(values)
        except (KeyError, TypeError, AttributeError):
            raise ValueError("incomplete") from None
        except ValidationError as error:
            first = error.errors()[0]
            if not checksum and first["type"] != "extra_forbidden":
                raise
            field = ".".join(map(str, first["loc"]))
            raise UserError(
                f"{source} is sound, but this release does not understand its {field}. Upgrade cfg to read it"
            ) from None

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


class ComponentRecord(Section):
    """A rule, sampler, network or other part, as it was used. Nothing here is ever imported."""

    name: str
    parameters: dict[str, Any] = {}
    code: str = FIRST_VERSION
    """The version of a built-in one, or a hash of anyone else's source."""
    target: str | None = None
    title: str | None = None
    commit: str | None = None
    """Of the git repository that holds its source."""

    def as_keys(self, group: str) -> dict[str, Any]:
        """All that decides what it computes."""
        code = {} if self.code == FIRST_VERSION else {f"{group}._code_": self.code}
        return {group: self.name} | flatten(self.parameters, f"{group}.") | code

    def identity(self, group: str) -> dict[str, Any]:
        """For a key, in which 1 and 1.0 must be the same."""
        return {key: spell(value) for key, value in self.as_keys(group).items()}

    @property
    def label(self) -> str:
        parameters = (f"{key}={spell(value)}" for key, value in flatten(self.parameters).items() if value is not None)
        return ", ".join([self.title or self.name, *parameters])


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
    alpha: Literal["white", "drop"] = "drop"
    range: tuple[float, float] | None = None
    label: str | None = None
    """These three say how to read the source again. The digest covers what they did."""

    @property
    def resizing(self) -> str:
        """How the photographs became squares of this size, as far as is known."""
        if self.squashed:
            return "squashed"
        return "unknown" if self.stored_side == self.resolution else self.resize

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.channels, self.resolution, self.resolution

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
    account: list[str] = Field(default_factory=list)
    """What the reader found, and what it left out."""
    scale: str = ""
    """The range that the values were scaled from, if they were not 8-bit."""


class WeightsSummary(Section):
    """Weights that a run started from, or that guide its samples."""

    digest: str
    name: str


class Encoding(Section):
    """How a model's x stands for an image. By default it is the pixels, from −1 to 1."""

    unit_range: bool = False
    """Whether the images are from 0 to 1."""
    scale: list[float] = []
    bias: list[float] = []
    """For latents, x is the autoencoder's own times the scale plus the bias, channel by channel."""
    factor: int = 1
    """The image's side over the latent's."""
    vae: str | None = Field(default=None, pattern=f"^{HUB_NAME.pattern}$")
    """The hub name of the autoencoder behind its published figures."""

    @property
    def is_latent(self) -> bool:
        return bool(self.scale)

    def image_shape(self, z_shape: tuple[int, int, int]) -> tuple[int, int, int]:
        return (3, z_shape[1] * self.factor, z_shape[2] * self.factor) if self.is_latent else z_shape

    def z_shape(self, image_shape: tuple[int, int, int]) -> tuple[int, int, int]:
        side = image_shape[1] // self.factor
        return (len(self.scale), side, side) if self.is_latent else image_shape


class Optimisation(Section):
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    warmup: int
    decay: bool = False
    ema: float
    clip_norm: float
    flip: bool
    seed: int
    precision: Precision


class Recipe(Section):
    """All that decides a model's weights, but for the number of steps."""

    name: str = PAPERS_RECIPE
    """The value of recipe= that the other fields began from."""
    p_uncond: float
    data: DataSummary
    model: ComponentRecord
    objective: ComponentRecord = ComponentRecord(name="epsilon")
    optimizer: ComponentRecord = ComponentRecord(name="adam")
    train: Optimisation
    network: NetworkKind = "unet"
    schedule: Schedule = "continuous"
    encoding: Encoding = Encoding()
    """A warm start inherits these two: the time input, and what x is."""
    init: WeightsSummary | None = None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.data.image_shape

    @property
    def label(self) -> str:
        return f"p_uncond={spell(self.p_uncond)}" if self.network == "unet" else self.network

    def as_keys(self) -> dict[str, Any]:
        data = self.data.model_dump(exclude={"source", "numbered", "stored_side", *READING})
        keys = flatten({"p_uncond": self.p_uncond, "data": data, "recipe": self.name, "train": self.train.model_dump()})
        for group in ("model", "objective", "optimizer"):
            keys |= getattr(self, group).as_keys(group)
        return keys | {"schedule": self.schedule, "init": self.init and self.init.name}


class LoneModel(Section):
    """In place of the recipe, for weights that were not trained in this folder."""

    label: str
    """The name of its file, with the start of its digest."""
    model: ComponentRecord
    objective: ComponentRecord
    image_shape: tuple[int, int, int]
    classes: int
    p_uncond: None = None
    init: None = None

    def as_keys(self) -> dict[str, Any]:
        data = {"resolution": self.image_shape[1], "channels": self.image_shape[0], "classes": self.classes}
        parts = {"model": self.model.name, "objective": self.objective.name}
        return flatten({"p_uncond": None, "checkpoint": self.label, "data": data} | parts)


class CheckpointRecord(Record):
    experiment: str
    recipe: Recipe
    step: int
    class_names: list[str]
    class_sizes: list[int] | None = None
    T: int
    v: float
    weights_digest: str
    """Of the averaged weights, which are the ones sampled."""
    training_digest: str
    """Of the raw weights and the optimiser's state."""
    device: str
    lowest_loss: float | None = None
    dtypes: list[str] = ["F32"]
    """Those of the tensors, which their digests leave out."""
    optimizer: dict[str, Any] | None = None
    """The optimiser's groups and whatever of its state is not a plain tensor. Before format 3 there was none."""
    losses: list[tuple[int, int, float]] = Field(default_factory=list)
    """The training curve, in spans that grow longer: the first step, the steps, and the sum of their losses."""

    def as_keys(self) -> dict[str, Any]:
        """How it was trained, under the keys that users type."""
        return self.recipe.as_keys() | {"experiment": self.experiment, "train.steps": self.step}

    @classmethod
    def in_file(cls, path: Path) -> Self:
        """Raises ValueError if the file is damaged."""
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
        except SafetensorError as error:
            raise ValueError(error) from None
        if CHECKPOINT_KEY not in metadata:
            raise ForeignFile(f"{path} is not a checkpoint that cfg wrote. Move it elsewhere")
        return cls.parse(metadata[CHECKPOINT_KEY], path)


class CommandRecord(Section):
    verb: str
    keys: dict[str, Any]


class RunRecord(Record):
    """The settings of a run, in the layers that they came in. Paths are here, so that a checkpoint holds none."""

    experiment: str | None = None
    defaults: dict[str, Any] | None = None
    """The packaged ones, as they were when the run was made. Before format 3 they were not kept."""
    files: list[dict[str, Any]] = []
    """The values in the user's YAML files."""
    commands: list[CommandRecord] = []
    """What was typed to train it, oldest first."""
    data_path: Path | None = None
    final_steps: list[int] | None = None
    """Each step that the run was told to end at or to keep. Those checkpoints stay. None if that is not known."""

    @property
    def layers(self) -> list[dict[str, Any]]:
        return [*self.files, *(command.keys for command in self.commands), {"data.path": self.data_path}]


class TimeRecord(Record):
    """It is kept apart from the checkpoints, so that equal trainings give equal files."""

    seconds: dict[int, float]
    """For each step that was saved, the time that training took to reach it, summed over the devices."""


class CodeRecord(Record):
    """The code that each component had in the latest sweep. Cells from any other are marked."""

    current: dict[str, str] = {}


class WrittenRecord(Record):
    """The files that we last wrote into a folder that the user shares with us."""

    files: dict[str, str]
    """The SHA-256 of each, by name."""


class ExportRecord(Record):
    """What a diffusers folder has no place for. The last class row is that of the null token."""

    class_names: list[str] | None
    has_null: bool
    class_sizes: list[int] | None = None
