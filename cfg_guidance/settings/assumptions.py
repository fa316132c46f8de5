"""What a verb assumes unless its own command says otherwise. A run's w and N, for one, are meant for its table."""

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.runtime.spelling import flatten
from cfg_guidance.settings.layers import Merged, Tier
from cfg_guidance.settings.lone import NO_TRAINING
from cfg_guidance.settings.remembered import data_keys
from cfg_guidance.settings.request import Request
from cfg_guidance.store.records import PAPERS_RECIPE, CheckpointRecord

GRID = {"num_samples": 64, "class_shares": "even"}
STUDIED_W = [0, 0.3, 1, 2, 4]
OTHER_NETWORKS_WIDTH = 64
"""Any network but the U-Net gets the learning rate of a U-Net as wide as this."""


def assumed(request: Request, merged: Merged, checkpoint: CheckpointRecord | None) -> Keys:
    verb, own = request.verb, _rates_for_the_width(merged) if request.trains else {}
    if checkpoint and not request.trains:  # A trained model is what it is.
        train = checkpoint.recipe.train.model_dump() | {"steps": checkpoint.step}
        own |= data_keys(checkpoint) | flatten(train, "train.")
    if request.checkpoint:
        own |= checkpoint.model_dump(include={"experiment", "T", "v"}) if checkpoint else NO_TRAINING
    if request.checkpoint and merged.value("table.columns") != "T":  # One model has no columns of p_uncond.
        own |= {"table.columns": "T", "table.values": "${T}"}
    elif verb in ("reproduce", "plan") and merged.value("table.columns") == "T" and merged.tiers["T"] < Tier.COMMAND:
        own["T"] = "${table.values}"
    if verb == "sample":
        is_grid = not str(merged.value("out")).lower().endswith(".npz")
        own |= {"w": 0 if merged.value("compose") else 1} | (GRID if is_grid else {})
    if verb == "analyze":
        own |= {"w": [0] if merged.values["table.w"] == [0] else STUDIED_W, "class_shares": "even"}
    if verb == "table" and merged.values["data.resolution"] == "???":  # Only the model's file says, and none is opened.
        own["data.resolution"] = 1
    if verb == "eval" and not request.has_experiment:
        # The digits' grey and their small classifier say nothing of these images.
        own |= {"data.channels": 3, "extractor": "inception", "reference": "${data.path}"}
    return own


def _rates_for_the_width(merged: Merged) -> Keys:
    """Adam's rate must fall as a network widens. A rate that the user or a recipe gives is taken as it is."""
    is_default = merged.tiers["train.learning_rate"] == Tier.DEFAULTS and merged.values["recipe"] == PAPERS_RECIPE
    if not (is_default and (tuned := merged.value("tuned_width"))):
        return {}
    widths = {"train": merged.value("model.channels") if merged.values["model"] == "unet" else OTHER_NETWORKS_WIDTH}
    if merged.tiers["classifier.learning_rate"] == Tier.DEFAULTS:
        widths["classifier"] = merged.value("classifier.channels")
    return {
        f"{section}.learning_rate": merged.value("train.learning_rate") * tuned / max(width, tuned)
        for section, width in widths.items()
        if isinstance(width, int)
    }
