"""What a lone model's file says in place of an experiment: the size of its images, and how it is sampled."""

from typing import TYPE_CHECKING, Any

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.errors import UserError
from cfg_guidance.models.reading import FileKeys, Reading
from cfg_guidance.runtime.fields import model_location
from cfg_guidance.runtime.spelling import flatten, is_under, spell
from cfg_guidance.settings.layers import Merged, Tier
from cfg_guidance.settings.request import Request

if TYPE_CHECKING:
    from cfg_guidance.models.pretrained import Pretrained

NO_TRAINING = {"train.steps": 0, "train.batch_size": 1, "train.learning_rate": 1, "train.warmup": 0}
"""Nothing uses these. They only fill the keys that an experiment must have."""
OF_TRAINING = ["recipe", "model", "objective", "optimizer", "train", "init", "classifier", "student"]
ONLY_UNGUIDED = (
    "This model has no null class, so its table is the row w = 0. For more, add guidance=auto with guide=<a weaker "
    "model>. A model with classes can also take guide=<an unconditional network>"
)


def reading_of(merged: Merged) -> Reading:
    """An experiment's own model.heads is that of its U-Net."""
    has_heads = merged.tiers.get("model.heads", Tier.DEFAULTS) > Tier.DEFAULTS
    resolution = None if merged.values["data.resolution"] == "???" else merged.value("data.resolution")
    values = {key: merged.value(key) for key in FileKeys.model_fields}
    return Reading.checked(
        values | {"resolution": resolution, "heads": merged.value("model.heads") if has_heads else None}
    )


def lone_model(request: Request, merged: Merged) -> "Pretrained":
    from cfg_guidance.models.opening import Opener  # It needs torch, which the settings of a run do not.

    for key in request.keys:
        if is_under(key, OF_TRAINING) and key != "model.heads":
            raise UserError(f"{key}= is about training, and checkpoint= is used as its file describes it. Leave it out")
    opener = Opener(request.catalogue, reading_of(merged), request.opened, downloads=False)
    return opener.open("checkpoint", model_location(str(merged.value("checkpoint"))), "unet")


def models_defaults(model: "Pretrained", request: Request, merged: Merged) -> Keys:
    """An experiment that is about training has a sampler of its own, and so keeps it."""
    keys = dict(model.own_sampler) if request.experiment.checkpoint else {}
    has_guide = merged.given("guidance").get("guide") or merged.values["guidance"] != "cfg"
    return keys | ({} if model.has_null_class or has_guide else {"table.w": [0]})


def models_shape(model: "Pretrained", keys: Keys) -> Keys:
    channels, side, _ = model.definition.image_shape
    shape: dict[str, Any] = flatten({"data": {"channels": channels, "resolution": side}})
    for key, value in shape.items():
        if keys.get(key, value) != value:
            raise UserError(f"{model.summary.name} makes images with {key}={value}, not {spell(keys[key])}")
    return shape
