"""Which images to read, and how to bring them to the shape of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cfg_guidance.runtime.fields import Count, Real, Rising, Section, UserPath
from cfg_guidance.store.records import CheckpointRecord


class DataOptions(Section):
    public: Literal["digits", "fashion_mnist", "cifar10"] | None = Field(
        description="The public data set that is used when there is no data.path."
    )
    path: UserPath | None = Field(
        description="Your images: a folder for each class, images with a labels.csv, or a tar, zip, npz, parquet or "
        "IDX set."
    )
    resolution: Count = Field(
        le=1024, description="The side of the images in pixels. Each is cropped to a square and resized to this."
    )
    channels: Literal[1, 3] = Field(description="1 for grey images, or 3 for colour.")
    resize: Literal["area", "adm"] = Field(
        description="How images are shrunk: area, as in the paper, or adm, as in ADM's reference files."
    )
    skip_unreadable: bool = Field(description="Whether to leave out files that cannot be read. They are recorded.")
    upright: bool = Field(description="Whether to turn photographs as their EXIF tag says.")
    alpha: Literal["white", "drop"] = Field(
        default="white", description="What to do with transparency: show the image on white, or drop it as ADM does."
    )
    range: Annotated[tuple[Real, Real], Rising] | None = Field(
        default=None, description="The values of black and white, as in [0,4095], for images that are not 8-bit."
    )
    label: str | None = Field(
        default=None, description="Where each image's class is: the name of a column, or folders, or file_names."
    )
    class_order: list[str] | None = None
    """That of a run from release 0.1.0, which sorted numbers as text."""

    @property
    def image_values(self) -> int:
        return self.channels * self.resolution**2


@dataclass(frozen=True)
class DataChoice:
    """The data of a run."""

    options: DataOptions
    cache: Path
    reread: bool = True
    """Whether to look at the source even if the cache has the run's data. It may be on another machine."""
    unchosen: Sequence[str] = ()
    """The keys whose value is only that of the digits. They must not shrink or grey anyone's own images."""
    beside: CheckpointRecord | None = None
    """For a new run, a checkpoint of another run in its table."""
