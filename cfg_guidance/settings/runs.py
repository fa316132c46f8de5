"""The runs that a job is about, each with its own settings."""

from typing import Any

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.settings.layers import Tier
from cfg_guidance.settings.request import Request
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.settings.rule import RunSettings
from cfg_guidance.store.folders import Run


def settings_of(verb: str, keys: Keys, catalogue: Catalogue, opened: dict[str, Any] | None = None) -> list[Settings]:
    """Jobs that are given the same `opened` read each model from elsewhere only once."""
    request = Request(verb, keys, catalogue, {} if opened is None else opened)
    if not request.trains:
        return [RunSettings(request, run).resolved() for run in _runs_to_use(request)]
    classifier = request.named_runs[0].classifier
    if request.merged.value("network") == "classifier":
        return [RunSettings(request, classifier).resolved()]
    found = [RunSettings(request, run).resolved() for run in _runs_to_train(request)]
    rules = (each.components["guidance"] for each in found if not each.guide and not each.network)
    needs_classifier = any(rule.traits.get("_guide_") == "classifier" for rule in rules)
    return [*found, RunSettings(request, classifier).resolved()] if needs_classifier else found


def _runs_to_train(request: Request) -> list[Run]:
    """Where nobody has asked for the default p_uncond, `cfg train` goes on with the runs that are there."""
    is_unasked = (
        request.verb == "train" and request.merged.tiers["p_uncond"] == Tier.DEFAULTS and "init" not in request.keys
    )
    return (
        request.runs
        if is_unasked and request.runs and request.named_runs[0] not in request.runs
        else request.named_runs
    )


def _runs_to_use(request: Request) -> list[Run]:
    named, trained = request.named_runs, [run for run in request.runs if run.checkpoints()]
    takes_all, is_named = request.verb in ("sweep", "search"), "p_uncond" in request.keys
    if is_named and len(named) > 1 and not takes_all:
        raise UserError("this command takes one model. Give one p_uncond")
    if is_named or not trained:
        return named if takes_all else named[:1]
    return trained if takes_all else [next((run for run in named if run in trained), trained[0])]
