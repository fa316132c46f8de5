"""The part of the results that `cfg table` is asked to show."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Selection:
    """None stands for all that was measured."""

    w: list[float] | None = None
    guidance: list[str] | None = None
    metrics: list[str] | None = None


EVERYTHING = Selection()
