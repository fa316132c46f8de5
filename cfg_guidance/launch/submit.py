"""`hydra/launcher=submitit_slurm`: a command as a job array, with a job for each model or each cell."""

import shlex
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from cfg_guidance.config import Launcher, one_command_each
from cfg_guidance.errors import UserError
from cfg_guidance.launch.pieces import split
from cfg_guidance.outcome import BY_SIGNAL, Outcome
from cfg_guidance.runtime.console import say
from cfg_guidance.settings import Settings

try:
    from submitit.core.utils import UncompletedJobError

    from cfg_guidance.launch.task import run_task
except ModuleNotFoundError:
    raise UserError('a launcher needs the slurm extra. In a clone of cfg, run `pip install ".[slurm]"`') from None

REQUEUES = 1000
# Slurm may send its warning this much earlier than it was asked to.
EARLY_SECONDS = 60


def submit(verb: str, arguments: list[str], jobs: list[Settings], overrides: list[str]) -> Outcome:
    if verb in ("train", "reproduce") and len({(each.runs_dir, each.name) for each in jobs}) < len(jobs):
        raise UserError(
            "that list would send jobs that train the same run at once. Train it once, and give the list to `cfg sweep`"
        )
    logs = jobs[0].runs_dir / jobs[0].name / "jobs"
    launcher = Launcher(overrides, arguments, logs, _defaults(jobs[0]))
    _refuse_no_time_to_work(launcher.options)
    commands, pins = [], set()
    for own, settings in zip(one_command_each(arguments), jobs, strict=True):
        pieces, needed = split(verb, settings, at_once=launcher.options.get("array_parallelism", 1))
        commands += [[verb, *_narrowed(own, piece)] for piece in pieces]
        pins |= needed
    say(f"Sending {len(commands)} job{'s' * (len(commands) > 1)}, with logs in {logs}")
    for number, command in enumerate(commands):
        say(f"  {number}: {shlex.join(['cfg', *command])}")
    say("Waiting for them. They go on if this command is stopped.")

    def job(number: int) -> None:
        if (outcome := run_task(commands[number])).status:
            raise UserError(f"job {number} failed: {outcome.message}")

    for pin in pins:
        pin.mkdir(parents=True, exist_ok=True)
    try:
        launcher.launch(job, len(commands))
    except KeyboardInterrupt as stop:
        return Outcome(BY_SIGNAL + stop.args[0], "Stopped waiting. The jobs that were sent go on; scancel ends them.")
    except UncompletedJobError as error:
        if not isinstance(error.__cause__, subprocess.CalledProcessError):
            raise UserError(f"a job did not finish: {error}") from None
        _release(pins)
        raise UserError(f"the scheduler refused the jobs: {error}") from None
    _release(pins)
    say("Every job has finished.")
    return Outcome()


def _release(pins: set[Path]) -> None:
    for pin in pins:
        with suppress(OSError):
            pin.rmdir()
            pin.parent.rmdir()


def _narrowed(arguments: list[str], overrides: list[str]) -> list[str]:
    keys = tuple(f"{override.partition('=')[0]}=" for override in overrides)
    return [*overrides, *(argument for argument in arguments if not argument.lstrip("+").startswith(keys))]


def _defaults(settings: Settings) -> dict[str, dict[str, Any]]:
    """In place of the launchers' own, which ask for no GPU and give up at the time limit."""
    gpus = None if settings.device == "cpu" else settings.devices
    shared = {"name": f"cfg-{settings.name}", "tasks_per_node": settings.devices}
    return {
        "submitit_local": shared | {"gpus_per_node": gpus or 0, "timeout_min": 10**6},
        "submitit_slurm": shared
        | {"gpus_per_node": gpus if _cluster_has_gpus() else None, "max_num_timeout": REQUEUES},
    }


def _cluster_has_gpus() -> bool:
    return "gpu:" in subprocess.getoutput("sinfo --noheader --format=%G")


def _refuse_no_time_to_work(options: dict[str, Any]) -> None:
    if "signal_delay_s" in options and 60 * options["timeout_min"] <= options["signal_delay_s"] + EARLY_SECONDS:
        raise UserError(
            f"with hydra.launcher.timeout_min={options['timeout_min']}, a job could be told to save as it starts, and "
            f"be requeued for ever: Slurm warns {options['signal_delay_s']} s before the limit, or up to a minute "
            "sooner. Raise the limit, or lower hydra.launcher.signal_delay_s"
        )
