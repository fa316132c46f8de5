"""What is stored about samples and their scores."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from cfg_guidance.runtime.fields import Section
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.store.records import FIRST_VERSION, ComponentRecord, LoneModel, Recipe, Record, WeightsSummary

Z_95 = 1.959964
"""Standard errors in half of a 95% interval."""
VARIANTS = {"interval", "apg", "rescale", "threshold", "guided_channels", "variants_version"}
PLAIN = "classifier-free"
"""The method of the paper's rule, with no variant."""
PAPERS_RULE = ComponentRecord(name="cfg", title=PLAIN)


class GuideSummary(WeightsSummary):
    code: str | None = None
    """As Sampling's `model_code`."""
    gives_null: bool = False
    """Whether it is an unconditional network, which stands in for the model's null class."""


class Apg(Section):
    """The parameters of APG. These defaults turn it off."""

    eta: float = 1.0
    momentum: float = 0.0
    norm: float | None = None


class Sampling(Section):
    """With the weights, all that decides the samples."""

    guidance: ComponentRecord
    w: float
    sampler: ComponentRecord
    T: int
    num_samples: int
    seed: int
    precision: str
    guide: GuideSummary | None = None
    interval: tuple[float, float] | None = None
    apg: Apg = Apg()
    rescale: float = 0.0
    threshold: float | None = None
    guided_channels: int | None = None
    variants_version: int = 1
    clip: bool = True
    vae: WeightsSummary | None = None
    class_shares: Literal["even", "data"] = "even"
    """Whether every class is sampled equally often, or as often as it is in the training data."""
    model_code: str | None = None
    """A hash of the code of the network and the objective, unless both are built-in and unchanged."""
    older_code: str = Field(default="", exclude=True)
    """Set for a report, if any code behind these samples has since been changed."""
    rule_label: str = Field(default="", exclude=True)
    """Set for a report, where another rule may have the same title."""

    def identity(self, *but: str) -> dict[str, Any]:
        """What a key hashes. Options that are off are left out, so adding one never renames a stored cell."""
        values = self.model_dump(
            exclude_defaults=True, exclude={"guidance": True, "sampler": True, "guide": {"name"}, "vae": {"name"}}
        )
        values |= self.guidance.identity("guidance") | self.sampler.identity("sampler") | {"v": self.v}
        return {
            key: value for key, value in values.items() if key not in but and (key != "sampler.v" or self.v is None)
        }

    @property
    def v(self) -> float | None:
        """The paper's own parameter of its sampler, which has a key and a column of its own."""
        v = self.sampler.parameters.get("v")
        return float(v) if isinstance(v, int | float) else None

    @property
    def sampler_label(self) -> str:
        others = {key: value for key, value in self.sampler.parameters.items() if key != "v" or self.v is None}
        return self.sampler.model_copy(update={"parameters": others}).label

    def as_keys(self) -> dict[str, Any]:
        """Under the keys that users type."""
        keys = flatten(
            self.model_dump(exclude={"guidance", "sampler", "variants_version"})
            | {"guide": self.guide and self.guide.name, "vae": self.vae and self.vae.name}
        )
        keys |= self.guidance.as_keys("guidance") | self.sampler.as_keys("sampler") | {"v": self.v}
        return {key: value for key, value in keys.items() if key != "sampler.v" or self.v is None}

    def codes(self) -> dict[str, str]:
        """Of each part that has code behind it."""
        codes = {
            f"guidance {self.guidance.name}": self.guidance.code,
            f"sampler {self.sampler.name}": self.sampler.code,
        }
        if self.guide and self.guide.code:
            codes[f"guide {self.guide.digest}"] = self.guide.code
        return codes

    @property
    def options(self) -> dict[str, Any]:
        """The variants that are on."""
        return flatten(self.model_dump(include=VARIANTS, exclude_defaults=True))

    @property
    def is_papers_rule(self) -> bool:
        """Wherever ε(z, ∅) comes from, and in however many channels."""
        is_ours = self.guidance.name == PAPERS_RULE.name and not self.older_code
        return is_ours and self.options.keys() <= {"guided_channels"}

    @property
    def method(self) -> str:
        """The rule and its options, as every table and figure names them."""
        rule = self.rule_label or self.guidance.label
        named = f"{rule} ({self.guide.name})" if self.guide else rule
        # Lin et al. rescale v, so a table says that this is not quite their rule.
        options = (f"{key}={spell(value)}{' (of ε)' * (key == 'rescale')}" for key, value in self.options.items())
        return ", ".join([named, *options]) + f" (older code of {self.older_code})" * bool(self.older_code)


class ExtractorSummary(Section):
    name: str
    digest: str
    standard: bool
    """Whether its scores compare with published ones."""
    choice: str = ""
    """The value of extractor= that gives it."""
    commit: str | None = None


class ReferenceSummary(Section):
    digest: str
    description: str
    recipe: str
    """As DataSummary's `resizing`."""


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
    samples_for_margin: int | None = None
    no_inception_score_because: str | None = None
    sfid: float | None
    precision: float | None
    recall: float | None
    fid_floor: float | None
    """The FID of as many real images."""

    def margin_of(self, metric: str) -> float | None:
        return {"fid": self.fid_margin, "inception_score": self.inception_score_margin}.get(metric)

    def columns(self) -> dict[str, Any]:
        """Under the short names that CSV and JSON output use."""
        return {
            key.replace("inception_score", "is"): value
            for key, value in self.model_dump(exclude={"samples_for_margin"}).items()
        }


class TableLayout(Section):
    """The shape of a table: a row for each w, and a slash-separated column for each value of one key."""

    columns: Literal["p_uncond", "T"]
    values: list[float]
    w: list[float]


class MetricRecord(Record):
    """One more score of a cell's samples, from `metrics=`."""

    metric: ComponentRecord
    best: Literal["min", "max"] | None
    value: float | None
    margin: float | None
    heading: str = Field(default="", exclude=True)
    """Set for a report."""


class Cell(Record):
    """The scores of one set of samples, with the whole protocol behind them."""

    experiment: str
    paper_table: int | None
    layout: TableLayout
    recipe: Recipe | LoneModel
    step: int
    """0 for a lone model."""
    weights_digest: str
    sampling: Sampling
    extractor: ExtractorSummary
    reference: ReferenceSummary
    scores: Scores
    nfe: int | float
    """Network passes an image, as they were counted. A classifier's gradient is one."""
    cost: float = Field(default_factory=lambda fields: float(fields.get("nfe", 0)))
    """The same in passes of this model, by their operations."""
    preview_classes: list[str]
    """The classes of the samples in the PNG file beside the record."""
    uneven_data: bool | None = None
    """Whether the training data's classes are far from equal in size. None if that is not known."""
    device: str
    software: dict[str, str]
    seconds: float
    finished: datetime
    command: str | None = None
    more_scores: dict[str, MetricRecord] = Field(default={}, exclude=True)
    """Set for a report, by the metric's column. Each has a file of its own, so that a cell is never rewritten."""

    @property
    def trained(self) -> Recipe | None:
        return self.recipe if isinstance(self.recipe, Recipe) else None

    @property
    def training_seed(self) -> int:
        """A lone model is one training, whatever its seed was."""
        return self.recipe.train.seed if isinstance(self.recipe, Recipe) else 0

    @property
    def weights_label(self) -> str:
        return f"{self.recipe.label}, step {self.step:,}" if self.trained else self.recipe.label

    def provenance(self) -> dict[str, str | None]:
        parts = [self.sampling.guidance, self.sampling.sampler, self.recipe.model, self.recipe.objective]
        parts += [self.trained.optimizer] if self.trained else []
        commits = dict.fromkeys(each.commit for each in (*parts, *(more.metric for more in self.more_scores.values())))
        commit = " ".join(filter(None, {**commits, self.extractor.commit: None})) or None
        return {"command": self.command, "version": self.software.get("cfg"), "commit": commit}

    def codes(self) -> dict[str, str]:
        return codes_behind(self.sampling, self.recipe)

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
        keys = self.recipe.as_keys() | self.sampling.as_keys()
        return keys | {
            "train.steps": self.step if self.trained else None,
            "extractor": self.extractor.name,
            "extractor.digest": self.extractor.digest,
            "reference.digest": self.reference.digest,
        }


def codes_behind(sampling: Sampling, recipe: Recipe | LoneModel) -> dict[str, str]:
    model = f"model {recipe.model.name} with {recipe.objective.name}"
    return sampling.codes() | {model: sampling.model_code or FIRST_VERSION}
