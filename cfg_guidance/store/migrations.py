"""Brings a record of an earlier format up to date, as it is read. The file itself is left as it is.

Format 2 only added fields, whose defaults are what format 1 meant. Format 3 describes each part as a component.
Format 4 has keys whose defaults are not what earlier runs did.
"""

from typing import Any

from cfg_guidance.runtime.spelling import flatten

RULE_TITLES = {"cfg": "classifier-free", "classifier": "classifier guidance", "auto": "autoguidance"}
BEFORE_FORMAT_4 = {"recipe": "paper", "train.decay": False, "tuned_width": None}


def to_format_3(record: dict[str, Any]) -> None:
    if recipe := record.get("recipe"):
        recipe["model"] = {"name": "unet", "parameters": recipe["model"]}
    if sampling := record.get("sampling") or record.get("best"):
        v = sampling.pop("v")
        sampling["sampler"] = {"name": sampling["sampler"], "parameters": {} if v is None else {"v": v}}
        sampling["guidance"] = {"name": sampling["guidance"], "title": RULE_TITLES[sampling["guidance"]]}
        (sampling.get("guide") or {}).pop("cost", None)  # The cell has the whole cost.
    if extractor := record.get("extractor"):
        words = {"small classifier": "classifier", "DINOv2": "dinov2"}
        extractor["choice"] = next(
            (words[start] for start in words if extractor["name"].startswith(start)), "inception"
        )
    if reason := record.get("scores", {}).get("no_margin_because"):
        record["scores"]["samples_for_margin"] = int(reason.split()[-2].replace(",", ""))
    if "typed" in record:
        keys = flatten(record.pop("typed"))
        if "extractor.network" in keys:
            keys["extractor"] = keys.pop("extractor.network")
        keys = {key: value for key, value in keys.items() if value is not None or key in ("interval", "threshold")}
        record["commands"] = [{"verb": "reproduce", "keys": keys}]  # Whose keys a later `reproduce` does not take.


def to_format_4(record: dict[str, Any]) -> None:
    if (recipe := record.get("recipe")) and recipe["model"]["name"] == "unet":
        recipe["model"]["parameters"]["groups"] = 32
    if defaults := record.get("defaults"):
        defaults |= BEFORE_FORMAT_4 | {"model.groups": 32}
