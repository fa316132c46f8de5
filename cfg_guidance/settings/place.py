"""The keys of `cfg status` and `cfg clean`. They only name folders, so they are read without Hydra, which is slow."""

import difflib
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from cfg_guidance.errors import UserError
from cfg_guidance.settings.verbs import HOUSEKEEPING
from cfg_guidance.store.folders import Run
from cfg_guidance.store.inventory import folders_in

USUAL_RUNS_DIR = Path("runs")


@dataclass(frozen=True)
class Place:
    runs_dir: Path = USUAL_RUNS_DIR
    """As it was typed, so that the paths that are printed are short."""
    names: tuple[str, ...] = ()
    experiments: tuple[str, ...] = ()

    @classmethod
    def of(cls, keys: dict[str, str]) -> "Place":
        names, experiments = (tuple(keys[key].split(",")) if key in keys else () for key in ("name", "experiment"))
        runs_dir = Path(os.path.expanduser(keys.get("runs_dir", USUAL_RUNS_DIR)))  # noqa: PTH111 (as in `absolute`)
        if not runs_dir.is_dir() and ("runs_dir" in keys or runs_dir.exists()):
            raise UserError(f"runs_dir={runs_dir} is not a folder. Name the one that holds your experiments' folders")
        if names and keys["name"] in [folder.name for folder in folders_in(runs_dir)]:
            names = (keys["name"],)  # Its name has a comma in it.
        return cls(runs_dir, names, experiments)

    @property
    def is_whole(self) -> bool:
        return not self.names and not self.experiments

    def folders(self) -> list[Path]:
        """As for the other verbs, name= says which folder, and experiment= does so where there is no name=."""
        there = {folder.name: folder for folder in folders_in(self.runs_dir)}
        if self.is_whole:
            return list(there.values())
        chosen = []
        for name in self.names or self.experiments:
            found = [there[name]] if name in there else []
            if not found and not self.names:  # An experiment's file may give its folder another name.
                found = [folder for folder in there.values() if _experiment_in(folder) == name]
            if not found:
                close = difflib.get_close_matches(name, there, 1)
                guess = "".join(f" Did you mean {shlex.quote(f'name={each}')}?" for each in close)
                raise UserError(f"{self.runs_dir} has no folder of runs named '{name}'.{guess} `cfg status` lists them")
            chosen += found
        return list(dict.fromkeys(chosen))

    def keys_of(self, folder: Path) -> list[str]:
        """Those that name it in a command."""
        keys = [f"name={folder.name}"]
        return keys if self.runs_dir == USUAL_RUNS_DIR else [*keys, f"runs_dir={self.runs_dir}"]


def read_keys(verb: str, arguments: list[str]) -> tuple[dict[str, str], set[str]]:
    """The keys that were given, and the options."""
    known, options = HOUSEKEEPING[verb].keys, HOUSEKEEPING[verb].options
    keys = {}
    for argument in (each for each in arguments if each not in options):
        key, has_value, value = argument.partition("=")
        if not has_value or key not in known:
            choices = ", ".join([*(f"{each}=" for each in known), *options])
            raise UserError(f"`cfg {verb}` does not take '{argument}'. It takes {choices}")
        if not value:
            raise UserError(f"{key}= has no value. Give it one, or leave it out")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        keys[key] = value[1:-1] if is_quoted else value
    return keys, set(arguments) & set(options)


def _experiment_in(folder: Path) -> str | None:
    for run in Run.all_in(folder):
        try:
            return run.recall().experiment
        except (UserError, OSError):
            continue
    return None
