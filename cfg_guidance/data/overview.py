"""What a set of images is like, from a few of them and before any is prepared."""

import math
import statistics
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast

from cfg_guidance.data.convert import convert_all, refuse_unreadable
from cfg_guidance.data.damage import damage_reported
from cfg_guidance.data.forms import read_source
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.tree import Tree
from cfg_guidance.errors import UserError

LOOKED_AT = 200


class Overview(NamedTuple):
    images: int
    classes: int
    """0 if the images have no labels."""
    labels_from: str
    usual_side: int
    largest_side: int
    """These two are of the shorter side of each image."""
    has_colour: bool


def overview_of(data: DataOptions, runs_dir: Path) -> Overview:
    """The images that it looks at are spread over the set, and so over its classes."""
    path = cast(Path, data.path)
    with damage_reported(path):
        source = read_source(Tree(path, leave_out=runs_dir), data.label)
        stride = max(1, math.ceil(source.size / LOOKED_AT))
        spread = source._replace(pictures=lambda: islice(source.pictures(), 0, None, stride))
        as_grey = data.model_copy(update={"channels": 1, "resolution": 1})  # Which tells whether colour was lost.
        seen = list(convert_all(spread, as_grey, range(math.ceil(source.size / stride))))
    if not (sides := [min(image.size) for image in seen if not image.problem]):
        refuse_unreadable([image.problem for image in seen], data)
        raise UserError(f"none of the images that were tried in {path} can be read")
    has_colour = any(image.lost_colour for image in seen)
    labels = source.labels
    return Overview(source.size, len(labels.names), labels.origin, statistics.median_low(sides), max(sides), has_colour)
