"""A verb and its keys, whether they come from the command line or from Python."""

import difflib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.components.component import GROUPS
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import flatten, is_under, spell
from cfg_guidance.settings.layers import group_of, has_parameter, layer_of, takes_any_parameter
from cfg_guidance.settings.schema import DESCRIPTIONS
from cfg_guidance.settings.verbs import VERBS

AXES = {"w", "p_uncond", "T", "seed", "study"}
"""A list on one of these is one job's list, so that a sweep loads each model once."""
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


def jobs_of(verb: str, choices: dict[str, list[Any]], catalogue: Catalogue) -> list[Keys]:
    """One for each combination of the keys' values. A parameter goes to those of the listed components that have it."""
    if verb == "table":
        choices = _as_one_table(choices)
    if math.prod(map(len, choices.values())) > LONGEST_LIST:
        keys = " and ".join(key for key, values in choices.items() if len(values) > 1)
        raise UserError(f"the lists of {keys} would repeat the command more than {LONGEST_LIST} times. Give fewer")
    jobs: list[Keys] = []
    for values in product(*choices.values()):
        job = layer_of(flatten(dict(zip(choices, values, strict=True))), catalogue)
        for key in list(job):
            refuse_unused(verb, key, job[key])
            if (group := group_of(key)) and len(
                names := [each["_name_"] if isinstance(each, dict) else each for each in choices.get(group, [])]
            ) > 1:
                owners = [name for name in names if has_parameter(catalogue, group, name, key)]
                owners = owners or [name for name in names if takes_any_parameter(catalogue, group, name, key)]
                if owners and job[group] not in owners:
                    del job[key]
        jobs += [] if job in jobs else [job]
    return jobs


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
