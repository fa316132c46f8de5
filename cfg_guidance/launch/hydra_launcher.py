"""Hydra's submitit launcher, set up by the user's `hydra.launcher.*` keys."""

import argparse
import io
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from cfg_guidance.errors import UserError
from cfg_guidance.settings.arguments import quote


class Launcher:
    """`defaults` are, for each kind, values that the user's overrides and files beat."""

    def __init__(self, overrides: list[str], folders: Sequence[Path], logs: Path, defaults: dict[str, dict[str, Any]]):
        Plugins.instance()  # Finding the plugins stores their own defaults, so it comes first.
        from hydra_plugins.hydra_submitit_launcher.config import LocalQueueConf, SlurmQueueConf

        for name, schema in [("submitit_local", LocalQueueConf), ("submitit_slurm", SlurmQueueConf)]:
            node = schema(submitit_folder="${hydra.sweep.dir}/%j", **defaults[name])
            ConfigStore.instance().store(name, node, group="hydra/launcher")
        search_path = ",".join(quote(f"file://{folder}") for folder in folders)
        self.arguments, self.logs = [*overrides, f"hydra.searchpath=[{search_path}]"], logs
        self.options: dict[str, Any] = {}
        try:
            with tempfile.TemporaryDirectory() as scratch:  # Hydra wants a folder that we have no use for.
                _run_hydra(lambda _: self.options.update(_values(HydraConfig.get().launcher)), self.arguments, scratch)
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
            reason = " ".join(str(error).split("Config search path")[0].split())
            raise UserError(f"cannot make a launcher of `{' '.join(overrides)}`: {reason}") from None
        if "submitit" not in self.options["_target_"]:
            raise UserError("cfg sends jobs through submitit alone. Add hydra/launcher=submitit_slurm")

    def launch(self, job: Callable[[int], None], count: int) -> None:
        """Waits for job(0), job(1) and so on, each run wherever the launcher puts it."""
        at_once = count if "Slurm" in self.options["_target_"] else 1  # Local jobs would all share one machine.
        array = [f"+job=range({count})", f"hydra.sweeper.max_batch_size={at_once}", "hydra.sweep.subdir=."]
        _run_hydra(lambda config: job(config.job), [*array, *self.arguments, "--multirun"], str(self.logs))


def _run_hydra(task: Callable[[DictConfig], None], arguments: list[str], folder: str) -> None:
    main = hydra.main(config_path="pkg://cfg_guidance.cfg", config_name="launcher", version_base="1.3")(task)
    folders = [f"hydra.{mode}.dir={quote(folder)}" for mode in ("run", "sweep")]
    # Hydra reads sys.argv, and reports errors itself as well as raising them.
    with (
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        patch.object(sys, "argv", ["cfg", *folders, *arguments]),
        # argparse rejects the help of one of Hydra's flags, which is not a string. We never show it.
        patch.object(argparse.ArgumentParser, "_check_help", create=True),
        redirect_stderr(io.StringIO()) as said,
    ):
        try:
            main()
        except SystemExit:  # From its parser of flags.
            raise UserError(said.getvalue().strip().rpartition("error: ")[2]) from None


def _values(config: Any) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
