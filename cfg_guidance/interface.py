"""The Python interface. Its keys are the command line's, and what a user can put right is raised as UserError.

A key with a dot is given as a dict, as in train={"steps": 100}, or unpacked, as in **{"guidance.power": 2}. A list
repeats the work for each value, as on the command line, and a tuple is one value. `config_dir` is --config-dir.
"""

import inspect
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfg_guidance.components.catalogue import PACKAGED, Catalogue, Keys
from cfg_guidance.components.component import GROUPS
from cfg_guidance.errors import UserError
from cfg_guidance.launch.dispatch import execute
from cfg_guidance.runtime import ranks, stopping
from cfg_guidance.runtime.fields import absolute
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.settings.arguments import arguments_of
from cfg_guidance.settings.claimed import folders_claimed
from cfg_guidance.settings.command import AXES, Command, combinations_in, jobs_of
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.settings.runs import settings_of
from cfg_guidance.store.folders import Run

if TYPE_CHECKING:
    from cfg_guidance.workflows.load import LoadedModel

ONE_LIST = {
    *AXES,
    "interval",
    "classes",
    "compose",
    "data.range",
    "model.multipliers",
    "model.attention",
    "table.values",
    "table.w",
}
"""The keys whose one value is a list."""
Functions = dict[tuple[str, str], Callable[..., Any]]
_handed: Functions = {}
"""The functions of earlier calls, so that what was given to `train` need not be given again."""


def train(**keys: Any) -> None:
    """As `cfg train`. `model`, `objective` and `optimizer` take a name, a class or a function."""
    _execute(_command("train", keys))


def sweep(**keys: Any) -> None:
    """As `cfg sweep`. `guidance`, `sampler`, `extractor` and `metrics` take a name or a function."""
    _execute(_command("sweep", keys))


def table(**keys: Any) -> None:
    """As `cfg table`."""
    _execute(_command("table", keys))


def results(folder: str | Path, *others: str | Path) -> list[dict[str, Any]]:
    """A dict for each cell of one folder of runs or more, such as runs/digits, with the columns of table.csv."""
    from cfg_guidance.reporting.results import read_results, rows_of

    folders = list(dict.fromkeys(map(absolute, [folder, *others])))
    for each in folders:
        if not Run.scored_in(each):
            raise UserError(f"{each} holds no runs. Name an experiment's folder, such as runs/digits")
    return rows_of(*read_results(*folders))


def load(checkpoint: str | Path, **keys: Any) -> "LoadedModel":
    """A model from anything that checkpoint= takes, with the keys of `cfg sample`."""
    from cfg_guidance.workflows.load import LoadedModel

    opened: dict[str, Any] = {}

    def settings(more: Keys) -> Settings:
        command = _command("sample", keys | more | {"checkpoint": checkpoint})
        if len(command.jobs) > 1 or "out" in command.jobs[0]:
            raise UserError("a loaded model takes one value of each key, and no out=")
        return settings_of("sample", command.jobs[0], command.catalogue, opened)[0]

    return LoadedModel(settings)


def _command(verb: str, given: Keys) -> Command:
    keys = flatten(given)
    folders = [absolute(each) for each in _alternatives(keys.pop("config_dir", []))]
    launcher = [f"{key}={spell(keys.pop(key))}" for key in list(keys) if key.startswith(("hydra/", "hydra."))]
    choices, listed, functions = {}, [], Functions()
    for key, value in keys.items():
        value = value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, range) else value
        is_one = key in ONE_LIST and not (isinstance(value, list) and value and isinstance(value[0], list | tuple))
        if not (values := [value] if is_one else _alternatives(value)):
            raise UserError(f"{key}=[] has no value. Give it one, or leave it out")
        if isinstance(value, list) and not is_one:
            listed.append(key)
        choices[key] = [
            _named(key, each, folders, functions) if callable(each) else _plain(key, each) for each in values
        ]
    catalogue = Catalogue.around(folders)
    # One from an earlier call gives way to a file of its name, which may have been edited since.
    earlier = {(group, name): each for (group, name), each in _handed.items() if name not in catalogue.names(group)}
    catalogue = replace(catalogue, functions=earlier | functions)
    _handed.update(functions)
    return Command(verb, jobs_of(verb, choices, catalogue, listed), catalogue, launcher)


def _alternatives(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain(key: str, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(key, each) for each in value]
    if not isinstance(value, Path | bool | int | float | str | None):
        raise UserError(f"{key} is a {type(value).__name__}. A key takes numbers, text, paths and lists of them")
    return str(value) if isinstance(value, Path) else value


def _named(group: str, function: Any, folders: list[Path], functions: Functions) -> Keys:
    """A function stands for the component of its name. Its YAML file is used too, if it has one beside it."""
    parameters = {}
    if isinstance(function, partial) and not function.args:
        function, parameters = function.func, {key: _plain(key, value) for key, value in function.keywords.items()}
    name = getattr(function, "__name__", "")
    if group not in GROUPS:
        raise UserError(f"{group} takes no function. Those that do are {', '.join(GROUPS)}")
    if not name.isidentifier():
        raise UserError(f"{group} needs a name for its rows, which a lambda or an object lacks. Write it with def")
    if functions.setdefault((group, name), function) is not function:
        raise UserError(
            f"two functions in {group} are named {name}. Rename one, or make what differs a keyword argument"
        )
    if PACKAGED.is_packaged(group, name):
        raise UserError(f"{group}={name} is one of cfg's own. Give that name as text, or rename the function")
    if (file := getattr(inspect.getmodule(function), "__file__", None)) and Path(file).with_name(group).joinpath(
        f"{name}.yaml"
    ).is_file():
        folders.append(Path(file).parent)
    return {"_name_": name} | parameters


def _execute(command: Command) -> None:
    if command.launcher or any((job.get("devices") or 1) != 1 for job in command.jobs):
        return _in_other_processes(command)
    is_main = threading.current_thread() is threading.main_thread()
    with stopping.handled() if is_main else nullcontext(), ranks.one_command(), folders_claimed(command):
        if (outcome := execute(command)) and outcome.status:
            raise UserError(outcome.message or "the ranks ended with the error above")
    return None


def _in_other_processes(command: Command) -> None:
    for job in command.jobs:
        for keys in combinations_in(job, command.catalogue):
            _refuse_code_without_a_file(keys, command.catalogue)
        words = [command.verb, *arguments_of(job, command.catalogue), *command.launcher]
        if subprocess.run([sys.executable, "-P", "-m", "cfg_guidance", *words]).returncode:
            raise UserError(f"`cfg {shlex.join(words)}` ended with the error above")


def _refuse_code_without_a_file(keys: Keys, catalogue: Catalogue) -> None:
    in_files = replace(catalogue, functions={})
    for group in (group for group in GROUPS if (group, keys.get(group)) in catalogue.functions):
        name = keys[group]
        if (
            name not in in_files.names(group)
            or in_files.component(group, name).record.code != catalogue.component(group, name).record.code
        ):
            raise UserError(f"other processes must import {group}={name}. Give it a YAML file, and save it as it is")
