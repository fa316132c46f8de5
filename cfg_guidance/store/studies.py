"""What a study stores: sheets of numbers, and perhaps a picture. Reports need know nothing else of any study."""

from datetime import datetime
from typing import Literal

from cfg_guidance.runtime.fields import Section
from cfg_guidance.store.records import Record

SheetEntry = str | int | float | tuple[float, float] | None
"""A pair is a value with half the width of its 95% interval."""


Study = Literal["tilt", "gradient", "implicit", "likelihood", "price"]


class Sheet(Section):
    title: str
    header: list[str]
    rows: list[list[SheetEntry]]
    plot: Literal["together", "apart"] | None = None
    """The other columns against the first, on one pair of axes or each on its own."""


class Grid(Section):
    """The labels of the picture that lies beside the record."""

    title: str
    rows: list[str]
    columns: list[str]


class StudyResult(Section):
    title: str
    sheets: list[Sheet]
    notes: list[str]
    grid: Grid | None = None


class StudyRecord(Record):
    study: Study
    findings: StudyResult
    model: str | None
    """The run's label, as `weights_digest` is its checkpoint's. None for a study of exact scores."""
    step: int | None
    """None for a lone model too."""
    weights_digest: str | None
    device: str
    seconds: float
    finished: datetime
