"""A verb and its keys, whether they come from the command line or from Python."""

import difflib
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.components.component import GROUPS
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import flatten, is_under, spell
from cfg_guidance.settings.layers import expanded, group_of, has_parameter, layer_of, takes_any_parameter
from cfg_guidance.settings.schema import DESCRIPTIONS, Steps
from cfg_guidance.settings.verbs import VERBS
from cfg_guidance.store.records import Optimisation

AXES = {"w", "p_uncond", "T", "seed", "study", "train.keep_at", "train.score_w"}
"""A list on one of these is one job's list, so that a sweep loads each model once."""
TRAINING_VERBS = ("train", "reproduce", "plan")
DECIDE_THE_WEIGHTS = ["data", "recipe", "model", "objective", "optimizer", "init"]
DECIDE_THE_WEIGHTS += [f"train.{key}" for key in Optimisation.model_fields]
SCALE_KEYS = {"guidance_scale", "cfg_scale", "scale"}
LONGEST_LIST = 1000


@dataclass(frozen=True)
class Command:
    verb: str
    jobs: list[Keys]
    """The keys of each repetition."""
    catalogue: Catalogue
    launcher: Sequence[str] = ()
    """The overrides that choose and set up one of Hydra's launchers."""
    show: bool = False
    """Whether to print the settings and do nothing."""


@dataclass(frozen=True)
class Varied:
    """The list on a training key. It stays within one job, which has a run for each combination."""

    values: list[Any]


def jobs_of(verb: str, choices: dict[str, list[Any]], catalogue: Catalogue, listed: Collection[str] = ()) -> list[Keys]:
    """One for each combination of the keys' values. `listed` are the keys that were given a list, even of one."""
    if math.prod(map(len, choices.values())) > LONGEST_LIST:
        keys = " and ".join(key for key, values in choices.items() if len(values) > 1)
        raise UserError(f"the lists of {keys} would repeat the command more than {LONGEST_LIST} times. Give fewer")
    for key, values in choices.items():
        for value in values:
            for name, each in expanded(flatten({key: value}), catalogue).items():
                refuse_unused(verb, name, each)
    if verb == "table":
        choices = _as_one_table(choices)
    if verb in TRAINING_VERBS:
        choices = _as_one_ablation(choices, listed)
    return _combinations(choices, catalogue)


def combinations_in(job: Keys, catalogue: Catalogue) -> list[Keys]:
    """The job's keys, once for each combination of its lists on training keys."""
    if not any(isinstance(value, Varied) for value in job.values()):
        return [job]
    choices = {key: each.values if isinstance(each, Varied) else [each] for key, each in job.items()}
    return _combinations(choices, catalogue)


def _combinations(choices: dict[str, list[Any]], catalogue: Catalogue) -> list[Keys]:
    """A parameter goes to those of the listed components that have it."""
    jobs: list[Keys] = []
    for values in product(*choices.values()):
        job = layer_of(flatten(dict(zip(choices, values, strict=True))), catalogue)
        for key in list(job):
            if (group := group_of(key)) and len(choices.get(group, [])) > 1:
                names = [each["_name_"] if isinstance(each, dict) else each for each in choices[group]]
                owners = [name for name in names if has_parameter(catalogue, group, name, key)]
                owners = owners or [name for name in names if takes_any_parameter(catalogue, group, name, key)]
                if owners and job[group] not in owners:
                    del job[key]
        if job not in jobs:
            jobs.append(job)
    return jobs


def _as_one_ablation(choices: dict[str, list[Any]], listed: Collection[str]) -> dict[str, list[Any]]:
    changed: dict[str, list[Any]] = {}
    for key, values in choices.items():
        if len(values) > 1 and key == "precision":
            raise UserError("precision takes one value here. To compare two, write train.precision=bf16,fp32")
        if len(values) > 1 and key == "train.precision" and "auto" in values:
            raise UserError("auto is one of the others, depending on the machine. Write train.precision=bf16,fp32")
        if len(values) > 1 and is_under(key, ["classifier"]):
            raise UserError(f"a folder has one classifier, so {key} takes one value. Train another under another name=")
        if len(values) > 1 and is_under(key, ["student"]):
            raise UserError(f"a model has one student, so {key} takes one value")
        if len(values) > 1 and key == "train.steps":  # The shorter trainings are the start of the longest.
            *earlier, last = sorted(Steps.checked({"steps": values}, "train.").steps)
            changed |= {key: [last], "train.keep_at": [[*earlier, *_as_list(choices.get("train.keep_at", [[]])[0])]]}
        elif (len(values) > 1 or key in listed) and is_under(key, DECIDE_THE_WEIGHTS):
            changed[key] = [Varied(values)]
    return choices | changed


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_one_table(choices: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Lists of these keys say what goes into one table, and do not repeat the command."""
    lists = {key: [choices[key]] for key in ("guidance", "metrics") if key in choices}
    return choices | lists | ({"name": [",".join(map(str, choices["name"]))]} if "name" in choices else {})


def refuse_unused(verb: str, key: str, value: Any) -> None:
    if key in SCALE_KEYS:
        advice = "use w, which is one less"
        with suppress(ValueError, TypeError):
            advice = f"use w={spell(float(value) - 1)}"
        raise UserError(f"{key} is not a setting. The guidance scale of other tools is 1 + w: {advice}")
    if key not in DESCRIPTIONS and not is_under(key, GROUPS):
        close = [known for known in DESCRIPTIONS if known.lower() == key.lower() or known.endswith(f".{key}")]
        close += difflib.get_close_matches(key, DESCRIPTIONS)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"{key} is not a setting.{guess} `cfg {verb} --help` lists them")
    if not VERBS[verb].takes(key):
        owners = ", ".join(f"`cfg {name}`" for name in VERBS if VERBS[name].takes(key))
        raise UserError(f"`cfg {verb}` does not take {key}=, which is for {owners}. Leave it out")
