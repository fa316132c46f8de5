"""`data.path=` with no experiment: a size, a network and an extractor that suit the images and the machine."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.data.options import DataOptions
from cfg_guidance.errors import UserError
from cfg_guidance.runtime import ranks
from cfg_guidance.settings.layers import Merged
from cfg_guidance.settings.schema import Schema

if TYPE_CHECKING:
    from cfg_guidance.data.overview import Overview

OWN_DATA = "own_data"
MOST_EPOCHS, FEWEST_STEPS = 300, 300
"""A network that has seen each image much more often begins to copy it."""
MANY_CORES, FEW_IMAGES = 8, 100
SMALLEST_SIDE, MOST_LEVELS = 4, 4
INCEPTION_SIDE, INCEPTION_IMAGES, INCEPTION_SAMPLES = 32, 2048, 20_480
"""Its 2,048 features need as many real images, and ten times as many samples for an interval."""


class Budget(NamedTuple):
    """What a machine can afford for a first table."""

    machine: str
    side: int
    steps: int
    keys: Keys


ON_A_CPU = {"model.multipliers": [1, 2, 2, 2], "train.batch_size": 64}
SMALL_CPU = Budget("a CPU with few cores", 16, 1500, ON_A_CPU)
LARGE_CPU = Budget("a CPU", 32, 2000, ON_A_CPU)
GPU = Budget(
    "a GPU",
    64,
    20_000,
    {
        "model.channels": 64,
        "model.multipliers": [1, 2, 3, 4],
        "model.attention": [16, 8],
        "model.head_channels": 64,
        "model.dropout": 0.1,
        "train.batch_size": 128,
        "train.learning_rate": 1e-3,
        "train.warmup": 200,
        "train.preview_every": 2000,
        "T": 32,
        "num_samples": 5000,
    },
)


def folder_name_for(path: Path) -> str:
    """photos for photos/ or photos.tar.gz, and pets_train for pets/train."""
    path = path.resolve() if path.name == ".." else path
    name = path.name if path.is_dir() else path.name.lstrip(".").partition(".")[0]
    if name.lower() in ("train", "training", "images", "data", "cache"):
        name = f"{path.parent.name}_{name}"
    return name.lstrip(".") or OWN_DATA


def look_at_images(merged: Merged, runs_dir: Path) -> "Overview":
    from cfg_guidance.data.overview import overview_of  # Slow to import, and only a new run needs it.

    data = DataOptions.checked(merged.value("data"), "data.")
    return ranks.once(("overview", data.model_dump_json()), lambda: overview_of(data, runs_dir))


def fit_the_digits(images: "Overview", merged: Merged, keys: Keys) -> bool:
    """Whether the default experiment would neither shrink the images nor take their colour, unless it was told to."""
    keeps_size = "data.resolution" in keys or images.largest_side <= merged.value("data.resolution")
    return keeps_size and ("data.channels" in keys or not images.has_colour)


def choose(images: "Overview", merged: Merged, keys: Keys) -> tuple[Keys, str]:
    """The keys, and their reasons in words. Whatever the command gives is taken as it is, and the rest follows it."""
    name = Path(merged.value("data.path")).name
    if not images.classes:
        raise UserError(f"{name} does not say which class each image has: {images.labels_from}")
    if images.classes == 1:
        raise UserError(
            f"all the images in {name} are of one class, and guidance needs two or more to steer between. "
            f"Put each class in a folder of its own, such as {name}/cats and {name}/dogs"
        )
    budget = _budget(str(merged.value("device")))
    natural = max(SMALLEST_SIDE, min(budget.side, images.usual_side // SMALLEST_SIDE * SMALLEST_SIDE))
    side = DataOptions.checked(merged.value("data")).resolution if "data.resolution" in keys else natural
    channels = keys.get("data.channels", 3 if images.has_colour else 1)
    chosen: Keys = budget.keys | {"data.resolution": side, "data.channels": channels}
    chosen["model.multipliers"] = chosen["model.multipliers"][: _levels(side)]
    epochs = math.ceil(MOST_EPOCHS * images.images / budget.keys["train.batch_size"] / 100) * 100
    chosen["train.steps"] = min(budget.steps, max(FEWEST_STEPS, epochs))
    if budget is GPU and channels == 3 and side >= INCEPTION_SIDE and images.images >= INCEPTION_IMAGES:
        chosen |= {"extractor": "inception", "num_samples": INCEPTION_SAMPLES}
    kind = "colour" if images.has_colour else "grey"
    found = f"{images.images:,} {kind} images in {images.classes:,} classes, of about {images.usual_side:,} px"
    if images.images < FEW_IMAGES * images.classes:
        found += ".\nThat is few: the model may copy them, and the scores will be rough"
    return chosen, f"{name} has {found}.\nFor those, on {budget.machine}, cfg chose:"


def describe(schema: Schema, merged: Merged) -> str:
    """The settings that were arrived at, each with the key that changes it."""
    side, train = schema.data.resolution, schema.train
    model, extractor = merged.values["model"], merged.values["extractor"]
    colour = "in colour" if schema.data.channels == 3 else "grey"
    network = f"a U-Net of {merged.value('model.channels')} channels (model.channels)" if model == "unet" else model
    scorer = "a small classifier that learns from these images" if extractor == "classifier" else extractor
    lines = [
        f"  Images:   {side} x {side} px (data.resolution), {colour} (data.channels)",
        f"  Network:  {network}",
        f"  Training: {train.steps:,} steps (train.steps) of {train.batch_size:,} images (train.batch_size)",
        f"  Samples:  {schema.num_samples:,} for each w (num_samples)",
        f"  Scoring:  {scorer} (extractor)",
        f"Later commands find this run with {shlex.quote(f'name={schema.name}')}",
    ]
    return "\n".join(lines)


def _levels(side: int) -> int:
    levels = 1
    while side % 2 == 0 and side >= 2 * SMALLEST_SIDE and levels < MOST_LEVELS:
        side, levels = side // 2, levels + 1
    return levels


def _budget(device: str) -> Budget:
    from joblib import cpu_count

    from cfg_guidance.runtime.device import choose_device

    # A job that is sent to a GPU from a machine with none must not be refused here.
    if device.startswith("cuda") or choose_device(device).type == "cuda":
        return GPU
    return LARGE_CPU if cpu_count(only_physical_cores=True) >= MANY_CORES else SMALL_CPU
