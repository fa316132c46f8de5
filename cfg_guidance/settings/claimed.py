"""The folders that a command will work in, which it claims before it reads anything in them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.fields import absolute
from cfg_guidance.settings.command import Command, combinations_in
from cfg_guidance.settings.experiment import DEFAULT_EXPERIMENT, Experiment
from cfg_guidance.settings.layers import Merged, Tier
from cfg_guidance.settings.own_data import OWN_DATA, folder_name_for
from cfg_guidance.settings.verbs import NEED_A_MODEL, PLACE, VERBS
from cfg_guidance.store.claims import claimed
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import RunRecord


@contextmanager
def folders_claimed(command: Command) -> Iterator[None]:
    """Within it, `cfg status` shows the command as running, and `cfg clean` leaves its folders alone."""
    places: dict[Path, set[str | None]] = {}
    if ranks.FIRST and not command.show:
        jobs = [{key: job[key] for key in (*PLACE, "checkpoint") if key in job} for job in command.jobs]
        for keys in {repr(job): job for job in jobs}.values():
            runs_dir, name = _place_of(keys, command.catalogue)
            if command.verb in NEED_A_MODEL and not keys.keys() - {"runs_dir"} and not Run.all_in(runs_dir / str(name)):
                name = None  # It may find the folder of the user's own images.
            # A verb that only writes out= may need no runs folder, and a new one could lie among the images it reads.
            if os.path.lexists(runs_dir) or "out" not in VERBS[command.verb].keys:
                places.setdefault(runs_dir, set()).add(None if command.verb == "table" else name)
                if "name" not in keys:
                    places[runs_dir].update(_own_data_names(command))
    with ExitStack() as held:
        for runs_dir, names in places.items():
            held.enter_context(claimed(runs_dir, command.verb, None if None in names else set(filter(None, names))))
        yield


def _own_data_names(command: Command) -> set[str]:
    """The folders that the images themselves may lead to."""
    jobs = (job for job in command.jobs if job.get("experiment", OWN_DATA) == OWN_DATA and "data.path" in job)
    paths = (keys["data.path"] for job in jobs for keys in combinations_in(job, command.catalogue))
    return {folder_name_for(absolute(path)) for path in paths if path}


def _place_of(keys: Keys, catalogue: Catalogue) -> tuple[Path, str | None]:
    """The name is None where only the full settings would tell it."""
    experiment = Experiment.read(keys.get("experiment", DEFAULT_EXPERIMENT), catalogue)
    merged = Merged([*experiment.layers(RunRecord()), (Tier.COMMAND, keys)], catalogue)
    runs_dir, name = absolute(str(merged.value("runs_dir"))), str(merged.values["name"])
    if merged.tiers["name"] == Tier.DEFAULTS:
        is_elsewhere = experiment.files is None and not (runs_dir / experiment.name).exists()
        return runs_dir, None if "checkpoint" in keys or is_elsewhere else experiment.name
    return runs_dir, None if "${" in name else name
