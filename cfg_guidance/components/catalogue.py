"""The YAML files that a command can choose from: ours, those in `cfg/` here, and those in the folders that it names."""

import copy
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.default_element import GroupDefault
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.version import setbase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from cfg_guidance.components.component import GROUPS, TRAIT_VALUES, TRAITS, Component
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import flatten, nest, spell
from cfg_guidance.store.records import ComponentRecord

PACKAGED_FOLDER = Path(str(files("cfg_guidance.cfg")))
Keys = dict[str, Any]
"""Values under dotted keys."""


class ConfigFile(NamedTuple):
    path: str
    keys: Keys
    """With what its defaults list chooses from each group."""
    is_packaged: bool


@dataclass(frozen=True, eq=False)
class Catalogue:
    folders: tuple[Path, ...] = ()
    functions: dict[tuple[str, str], Callable[..., Any]] = field(default_factory=dict)
    """By group and name, those that were handed to the Python interface."""

    @classmethod
    def around(cls, named: Sequence[Path]) -> Self:
        for folder in named:
            if not folder.is_dir():
                raise UserError(f"--config-dir {folder} is not a folder")
        folders = dict.fromkeys(folder.resolve() for folder in [*named, Path("cfg")] if folder.is_dir())
        return cls(tuple(folder for folder in folders if folder != PACKAGED_FOLDER.resolve()))

    def names(self, group: str) -> list[str]:
        in_files = {
            path.stem for folder in (PACKAGED_FOLDER, *self.folders) for path in folder.glob(f"{group}/[!.]*.yaml")
        }
        return sorted(in_files | {name for own, name in self.functions if own == group})

    def require(self, group: str, name: object) -> None:
        if name not in (names := self.names(group)):
            strays = [path for folder in self.folders for depth in ("", "*/") for path in folder.glob(f"{depth}*.y*ml")]
            stray = next(
                (path for path in strays if path.stem == name and path.parent.name not in {*CHOICES} - {group}), None
            )
            advice = f"move {stray} to {group}/{name}.yaml" if stray else "add the --config-dir that holds it"
            raise UserError(f"{group}={spell(name)} does not exist. Choose from {', '.join(names)}, or {advice}")

    def read(self, config: str, *overrides: str) -> list[ConfigFile]:
        """The file and all that its defaults list brings in, in Hydra's order."""
        if (config, overrides) not in self._composed:
            self._composed[config, overrides] = self._compose(config, overrides)
        return copy.deepcopy(self._composed[config, overrides])

    def keys_of(self, group: str, name: Any) -> Keys:
        """What choosing that file from that group sets, without the group's name before each key."""
        self.require(group, name)
        found = self.read(f"{group}/{name}") if self._copies(f"{group}/{name}") else []
        keys = {key.removeprefix(f"{group}."): value for file in found for key, value in file.keys.items()}
        return _defaults_in(self.functions[group, name], group) | keys if (group, name) in self.functions else keys

    def component(self, group: str, name: str, parameters: dict[str, Any] | None = None) -> Component:
        """Its code is always that of the file that this command finds, whatever a stored record says."""
        keys, given = self.keys_of(group, name), self.functions.get((group, name))
        traits = {key: keys.pop(key) for key in list(keys) if key.startswith("_")}
        known = ["_target_", "_title_", *TRAITS.get(group, [])]
        for trait, value in traits.items():
            if trait not in known:
                raise UserError(
                    f"{group}/{name}.yaml has {trait}, which cfg does not know. The only keys in that file that may "
                    f"start with an underscore are {', '.join(known)}"
                )
            if not isinstance(value, str) or value not in TRAIT_VALUES.get(trait, [value]):
                raise UserError(
                    f"{trait} in {group}/{name}.yaml should be {' or '.join(TRAIT_VALUES.get(trait, ['text']))}"
                )
        if not given and "_target_" not in traits:
            raise UserError(f"{group}/{name}.yaml needs a line like `_target_: file.function`")
        own = nest(keys) if parameters is None else parameters
        return Component(group, name, own, traits, self.folders, self.is_packaged(group, name), given)

    def recorded(self, group: str, record: ComponentRecord) -> Component:
        return self.component(group, record.name, record.parameters)

    def is_packaged(self, group: str, name: str) -> bool:
        return (PACKAGED_FOLDER / group / f"{name}.yaml").is_file()

    def __getstate__(self) -> dict[str, Any]:
        return {"folders": self.folders, "functions": self.functions}

    @cached_property
    def _composed(self) -> dict[tuple[str, tuple[str, ...]], list[ConfigFile]]:
        """A command asks for the same file many times, and Hydra takes milliseconds over each."""
        return {}

    def _compose(self, config: str, overrides: tuple[str, ...]) -> list[ConfigFile]:
        try:
            parsed = OverridesParser.create().parse_overrides(list(overrides)) if overrides else []
            with warnings.catch_warnings(action="ignore"):  # That `_self_` is left out, and so comes last.
                listed = create_defaults_list(self._repository, config, parsed, prepend_hydra=False, skip_missing=False)
            return [self._file(str(each.config_path), each.package) for each in listed.defaults]
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError, RecursionError) as error:
            reason = " ".join(str(error).split("Config search path")[0].split())
            raise UserError(f"cannot read the config {' '.join(overrides) or config}: {reason}") from None

    @cached_property
    def _repository(self) -> CachingConfigRepository:
        setbase("1.3")
        Plugins.instance()  # Which teaches Hydra to read files.
        search_path = ConfigSearchPathImpl()
        for folder in (PACKAGED_FOLDER, *self.folders):
            search_path.append(str(folder), f"file://{folder}")
        return CachingConfigRepository(ConfigRepository(search_path))

    def _copies(self, config: str) -> list[Path]:
        name = f"{config.removesuffix('.yaml')}.yaml"
        return [folder / name for folder in (PACKAGED_FOLDER, *self.folders) if (folder / name).is_file()]

    def _file(self, config: str, package: str | None) -> ConfigFile:
        first, *others = self._copies(config)
        # Any other project may have a cfg/config.yaml.
        if config != "config" and (hidden := [path for path in others if path.read_bytes() != first.read_bytes()]):
            owner = "one of cfg's own" if first.is_relative_to(PACKAGED_FOLDER) else first
            raise UserError(f"{hidden[0]} has the name of {owner}, and would be ignored. Give your file another name")
        loaded: Any = self._repository.load_config(config)
        if not isinstance(values := OmegaConf.to_container(loaded.config), dict):
            raise UserError(f"{first} should hold lines of `key: value`")
        choices = {
            str(each.group).lstrip("/"): each.value for each in loaded.defaults_list if isinstance(each, GroupDefault)
        }
        keys = flatten(cast(Keys, values), f"{package}." if package else "")
        return ConfigFile(
            config,
            {group: choices[group] for group in choices if group in CHOICES} | keys,
            first.is_relative_to(PACKAGED_FOLDER),
        )


CHOICES = (*GROUPS, "table", "protocol", "recipe")
PACKAGED = Catalogue()


def _defaults_in(function: Callable[..., Any], group: str) -> Keys:
    """Its keyword arguments, but for those that we give it."""
    keys: Keys = {}
    for name, each in list(inspect.signature(function).parameters.items())[GROUPS[group] :]:
        if (group, name) == ("optimizer", "lr"):
            continue
        if isinstance(each.default, bool | int | float | str | None):
            keys[name] = each.default
        elif each.kind is each.KEYWORD_ONLY and each.default is each.empty:
            keys[name] = "???"
    return keys
