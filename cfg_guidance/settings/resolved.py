"""What a workflow is given: every value settled, for one run."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.components.component import Component
from cfg_guidance.data.options import DataChoice, DataOptions
from cfg_guidance.models.reading import Reading
from cfg_guidance.networks.architecture import NetworkKind
from cfg_guidance.reporting.selection import Selection
from cfg_guidance.runtime.fields import Section
from cfg_guidance.runtime.spelling import flatten
from cfg_guidance.settings.schema import Schema
from cfg_guidance.store.cells import TableLayout
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import RunRecord, WeightsSummary


class Settings(Schema):
    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    run: Run
    """The one that these settings are for. `p_uncond` has its value alone."""
    catalogue: Catalogue
    components: dict[str, Component]
    """By group, those that the verb uses."""
    reading: Reading
    opened: dict[str, Any]
    """These two are as an Opener's."""
    data_choice: DataChoice
    remembered: RunRecord
    """What the run remembers, once this command has trained it."""
    shared_init: WeightsSummary | None
    """What the run beside it started from, which a new run must start from too unless the user says otherwise."""
    notes: list[str]
    """For the user, of values that this command did not give."""
    command: str
    """As a cell records it."""
    own_keys: Keys
    """The command's keys, with lists on training keys narrowed down to this run."""
    shown: dict[str, Any]
    """As `--cfg job` prints them."""
    ranks: int
    """Those that share the work, or that a plan prices."""
    step: int | None
    """Of the checkpoint to use, if that is not the newest."""
    resize: bool
    """Whether a set of images of another size may be brought to data.resolution."""
    has_experiment: bool
    """Otherwise `cfg table` is for every experiment, and `cfg eval` for any images."""
    layout: TableLayout | None
    """For `cfg table`, in place of that of the newest cell."""
    selection: Selection
    """What `cfg table` shows."""
    other_images: DataOptions
    """For images that are not the run's own, of which its range and labels say nothing."""
    fallback_w: float | None
    """For `cfg sample`, where the model cannot be guided at the verb's own w."""
    study_samples: int | None
    """In place of each study's own number."""

    @property
    def folder(self) -> Path:
        return self.runs_dir / self.name

    @property
    def cache(self) -> Path:
        return self.runs_dir / "cache"

    @property
    def kind(self) -> NetworkKind:
        """Of its own run. A student comes after a model, and has that model's settings."""
        return "classifier" if self.network == "classifier" else "unet"

    @property
    def trains_student(self) -> bool:
        if self.network:
            return self.network == "student"
        return not self.guide and self.components["guidance"].traits.get("_guide_") == "student"

    @property
    def keys(self) -> Keys:
        values = {name: getattr(self, name) for name in Schema.model_fields}
        parts = {group: component.parameters for group, component in self.components.items()}
        return flatten(
            {key: dict(value) if isinstance(value, Section) else value for key, value in values.items()} | parts
        )
