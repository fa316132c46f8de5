"""Settings come in layers, and the later wins, key by key."""

import os
import re
from collections.abc import Collection, Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationKeyError, MissingMandatoryValue, OmegaConfBaseException

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.components.component import GROUPS, Component
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.fields import absolute, file_location, model_location
from cfg_guidance.runtime.spelling import nest, spell
from cfg_guidance.settings.schema import MODEL_KEYS, PATH_KEYS

PROTOCOL_KEYS = ("sampler", "T")


class Tier(IntEnum):
    DEFAULTS = 0
    FILE = 1
    RUN = 2
    VERB = 3
    COMMAND = 4


Layer = tuple[Tier, Keys]


def expanded(keys: Keys, catalogue: Catalogue) -> Keys:
    """In a form that needs no file of its table."""
    keys = {key.removesuffix("._name_"): value for key, value in keys.items()}
    if "table" not in keys:
        return keys
    return {f"table.{key}": value for key, value in catalogue.keys_of("table", keys.pop("table")).items()} | keys


def layer_of(keys: Keys, catalogue: Catalogue) -> Keys:
    """A user's keys, in a form that means the same from another folder."""
    keys = expanded(keys, catalogue)
    for key, value in keys.items():
        if isinstance(value, str):  # A stored layer does not read the environment, so that is done now.
            value = keys[key] = re.sub(
                r"\$\{oc\.env:[^{}]*\}", _from_environment, value.replace("${hydra:runtime.cwd}", str(Path.cwd()))
            )
        if isinstance(value, str) and "${" not in value:
            is_path = key in PATH_KEYS or (key == "extractor.weights" and os.path.lexists(absolute(value)))
            located = model_location if key in MODEL_KEYS else file_location if key == "reference" else absolute
            keys[key] = str(located(value)) if is_path else value
    return keys


def _from_environment(reference: re.Match[str]) -> str:
    return str(_resolved(OmegaConf.create({"environment": reference[0]}), "environment"))


def group_of(key: str) -> str | None:
    """The kind of component that the key is a parameter of. A guide belongs to its rule."""
    group, _, parameter = key.partition(".")
    return "guidance" if key == "guide" else group if parameter and group in GROUPS else None


def has_parameter(catalogue: Catalogue, group: str, name: Any, key: str) -> bool:
    if name not in catalogue.names(group):  # A user's, whose folder this command does not name.
        return True
    own = catalogue.keys_of(group, name)
    if key == "guide":
        return "_guide_" in own or (group, name) in catalogue.functions
    return key.partition(".")[2] in own and not key.startswith(f"{group}._")


def takes_any_parameter(catalogue: Catalogue, group: str, name: Any, key: str) -> bool:
    """As a component does that passes them on to a library."""
    is_parameter = key.startswith(f"{group}.") and not key.startswith(f"{group}._")
    return is_parameter and name in catalogue.names(group) and "_parameters_" in catalogue.keys_of(group, name)


def _with_recipe(layers: list[Layer], catalogue: Catalogue) -> list[Layer]:
    """The chosen recipe's keys replace the experiment's, but not those beside it in a file, nor any that were typed."""
    chosen = max(place for place, (_, keys) in enumerate(layers) if "recipe" in keys)
    place = sum(
        tier == Tier.DEFAULTS or (tier == Tier.FILE and number < chosen) for number, (tier, _) in enumerate(layers)
    )
    own = catalogue.keys_of("recipe", layers[chosen][1]["recipe"])
    return [*layers[:place], (Tier.DEFAULTS, own), *layers[place:]]


class Merged:
    def __init__(self, layers: Iterable[Layer], catalogue: Catalogue):
        self.catalogue = catalogue
        self.values: Keys = {}
        self.tiers: dict[str, Tier] = {}
        self._parameters: list[tuple[str | None, str, Any]] = []
        """Each with the component that it was given for, so that another choice does not inherit it."""
        experiments_own: dict[str, tuple[Tier, Any]] = {}
        for tier, keys in _with_recipe(list(layers), catalogue):
            if "protocol" in keys:  # It stands for its own keys, over the experiment's sampler and T.
                for key, (whose, value) in experiments_own.items():
                    self._set(whose, {key: value})
                self._set(tier, catalogue.keys_of("protocol", keys["protocol"]))
            self._set(tier, keys)
            experiments_own |= {key: (tier, keys[key]) for key in PROTOCOL_KEYS if key in keys and tier <= Tier.FILE}

    def _set(self, tier: Tier, keys: Keys) -> None:
        self.values |= {key: value for key, value in keys.items() if not group_of(key)}
        self.tiers |= dict.fromkeys(keys, tier)
        for key, value in keys.items():
            if group := group_of(key):
                place = self.catalogue, group, self.values[group], key
                owner = self.values[group] if has_parameter(*place) or takes_any_parameter(*place) else None
                self._parameters.append((owner, key, value))

    def given(self, group: str) -> Keys:
        """The parameters of the chosen component, with any that no component had when they were given."""
        owners = (None, self.values[group])
        return {key: value for owner, key, value in self._parameters if group_of(key) == group and owner in owners}

    def parameters(self, group: str) -> Keys:
        """With the defaults, if this command has the component's file. References are left as they are."""
        name = self.values[group]
        defaults = self.catalogue.keys_of(group, name) if name in self.catalogue.names(group) else {}
        return {f"{group}.{key}": value for key, value in defaults.items()} | self.given(group)

    def is_in_effect(self, key: str) -> bool:
        """A parameter is not, once another component has been chosen."""
        return not (group := group_of(key)) or key in self.given(group)

    def resolve(self, groups: Collection[str]) -> tuple[Keys, dict[str, Component]]:
        """The values with every ${reference} filled in, and the chosen component of each of these groups."""
        config = self._config(groups)
        values = {key: _resolved(config, key) for key in map(str, config) if key in groups or key not in GROUPS}
        parts = {group: self.catalogue.component(group, self.values[group], values.pop(group, {})) for group in groups}
        return {"guide": None} | values, parts

    def value(self, key: str) -> Any:
        value = self.values.get(key, "???")
        if isinstance(value, bool | int | float | str | None) and "${" not in str(value) and value != "???":
            return value  # Building the config takes milliseconds.
        return _resolved(self._config(()), key)

    def _config(self, groups: Collection[str]) -> DictConfig:
        keys = {key: value for key, value in self.values.items() if key not in GROUPS}
        for group in GROUPS:
            keys |= self._all_parameters(group) if group in groups else self.given(group)
        return OmegaConf.create(nest(keys))

    def _all_parameters(self, group: str) -> Keys:
        name, given = self.values[group], self.given(group)
        own = {f"{group}.{key}": value for key, value in self.catalogue.keys_of(group, name).items() if key[0] != "_"}
        for key, value in given.items():
            if key not in own and key != "guide" and not takes_any_parameter(self.catalogue, group, name, key):
                others = [
                    each for each in self.catalogue.names(group) if has_parameter(self.catalogue, group, each, key)
                ]
                advice = (
                    f"Add {group}={' or '.join(others)}"
                    if others
                    else f"Its YAML file lists {', '.join(own) or 'none'}"
                )
                raise UserError(f"{key} is not a parameter of {group}={name}. {advice}")
            if not self.catalogue.is_packaged(group, name):  # Ours check their own.
                given[key] = _like(own.get(key), value, key)
        for key, value in (own | given).items():
            if axis := re.search(r"\$\{(w|T|seed|p_uncond)\}", str(value)):
                raise UserError(
                    f"{key} refers to {axis[1]}, which differs from cell to cell. Take it from w or the levels"
                )
        return own | given


def _like(default: Any, value: Any, key: str) -> Any:
    """A value must be of its default's kind, since a user's function is unlikely to check."""
    if value is None or (isinstance(value, str) and "${" in value):
        return value
    for kind, words in [
        (bool, "true or false"),
        (int | float, "a number"),
        (list, "a list, as in [1,2], or in Python a tuple"),
    ]:
        if isinstance(default, kind):
            if not isinstance(value, kind) or isinstance(value, bool) != isinstance(default, bool):
                raise UserError(f"{key}={spell(value)} should be {words}, as its default {spell(default)} is")
            return float(cast(float, value)) if isinstance(default, float) else value
    return value


def _resolved(config: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(config, key, throw_on_missing=True)
        is_nested = OmegaConf.is_config(value)
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if is_nested else value
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is missing from the config. Give it a value") from None
    except InterpolationKeyError as error:
        raise UserError(f"{str(error).split(chr(39))[1]} is missing from the config") from None
    except (OmegaConfBaseException, RecursionError) as error:
        raise UserError(f"cannot make a value of {key}: {str(error).splitlines()[0]}") from None
