"""Where a command runs: here, as several ranks, or through a launcher. Imports are late, since torch is slow."""

import importlib
from contextlib import nullcontext
from typing import Any

import yaml

from cfg_guidance.errors import UserError
from cfg_guidance.launch.outcome import Outcome
from cfg_guidance.runtime import ranks
from cfg_guidance.settings.arguments import arguments_of
from cfg_guidance.settings.command import Command
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.settings.runs import settings_of
from cfg_guidance.settings.verbs import VERBS


def execute(command: Command) -> Outcome | None:
    """Every job's settings are checked before the first job starts."""
    verb, shares_work = command.verb, VERBS[command.verb].on_every_rank
    if len(command.jobs) > 1 and "out" in VERBS[verb].keys:
        raise UserError(f"`cfg {verb}` writes one file, which each value of that list would replace. Give one")
    if len(command.jobs) > 1 and command.show:
        raise UserError("--cfg prints the settings of one job. Give one value of each key but w, p_uncond, T and seed")
    opened: dict[str, Any] = {}
    jobs = [settings_of(verb, keys, command.catalogue, opened) for keys in command.jobs]
    ranks.barrier()  # No rank changes a run before all have read it.
    if command.show:
        _show(jobs[0])
        return None
    if shares_work and len({runs[0].devices or 1 for runs in jobs}) > 1:
        raise UserError(f"`cfg {verb}` takes one value of devices. Give one")
    if command.launcher and verb != "table":
        from cfg_guidance.launch.submit import submit

        return submit(command, jobs)
    first = jobs[0][0]
    if shares_work and first.devices not in (None, ranks.LOCAL_COUNT):
        if ranks.LAUNCHED:
            raise UserError(
                f"devices={first.devices}, but LOCAL_RANK is set, which says that a launcher has already started "
                f"{ranks.LOCAL_COUNT} on this machine. Leave devices= out, or else unset LOCAL_RANK"
            )
        from cfg_guidance.launch.torchrun import start_ranks

        ended = (start_ranks([verb, *arguments_of(keys, command.catalogue)], first) for keys in command.jobs)
        return next((outcome for outcome in ended if outcome.status), None)
    if ranks.FIRST or shares_work:
        with nullcontext() if shares_work else ranks.alone():
            workflow = importlib.import_module(f"cfg_guidance.workflows.{verb}")
            for runs in jobs[1:] if hasattr(workflow, "check") else ():
                workflow.check(runs)
            for runs in jobs:
                workflow.run(runs)
    return None


def _show(runs: list[Settings]) -> None:
    """A YAML document for each set of runs that have the same settings."""
    documents: list[dict[str, Any]] = []
    for shown in (each.shown for each in runs):
        if documents and documents[-1] | {"p_uncond": shown["p_uncond"]} == shown:
            last = documents[-1]["p_uncond"]
            documents[-1]["p_uncond"] = [*(last if isinstance(last, list) else [last]), shown["p_uncond"]]
        else:
            documents.append(dict(shown))
    print(yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True), end="")
