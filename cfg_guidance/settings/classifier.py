"""The noisy classifier is trained as a run of its own. Its settings are the models', but for `classifier.*`."""

import math
from dataclasses import replace

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.components.component import Component
from cfg_guidance.networks.architecture import Architecture
from cfg_guidance.settings.schema import Schema
from cfg_guidance.training.options import CLASSIFIERS_OWN


def classifiers_keys(keys: Keys) -> Keys:
    """Of a command's keys, what they mean for the classifier."""
    if keys.get("network") != "classifier":  # It is trained beside the models, and their init= is not a classifier.
        return {key: value for key, value in keys.items() if key != "init"}
    own = {
        f"classifier.{name}": keys[key]
        for name in CLASSIFIERS_OWN
        for key in keys
        if key in (f"train.{name}", f"model.{name}")
    }
    return own | keys


def as_classifier(schema: Schema, model: Component) -> tuple[Schema, Component]:
    own, unet = schema.classifier.model_dump(), Architecture.checked(model.parameters, "model.")
    sizes = {key: own.pop(key) or getattr(unet, key) for key in ("channels", "blocks")}
    sizes |= {"head_channels": math.gcd(unet.head_channels, sizes["channels"]), "heads": None, "dropout": 0.0}
    train = schema.train.model_copy(update=own | {"preview_every": 0, "score_every": 0, "keep_at": None})
    return schema.model_copy(update={"network": "classifier", "train": train}), replace(
        model, parameters=unet.model_dump() | sizes
    )
