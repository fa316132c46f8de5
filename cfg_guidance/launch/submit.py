"""`hydra/launcher=submitit_slurm`: a command as a job array, with a job for each model or each cell."""

import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from cfg_guidance.errors import UserError
from cfg_guidance.launch.array_jobs import split
from cfg_guidance.launch.hydra_launcher import Launcher
from cfg_guidance.launch.outcome import BY_SIGNAL, Outcome
from cfg_guidance.launch.resources import WITHOUT_A_GPU, Resources, resources_for
from cfg_guidance.runtime.console import say
from cfg_guidance.settings.arguments import arguments_of
from cfg_guidance.settings.command import Command
from cfg_guidance.settings.resolved import Settings

try:
    from submitit.core.utils import UncompletedJobError

    from cfg_guidance.launch.task import run_task
except ModuleNotFoundError:
    raise UserError('a launcher needs the slurm extra. In a clone of cfg, run `pip install ".[slurm]"`') from None

REQUEUES = 1000
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# Slurm may send its warning this much earlier than it was asked to.
EARLY_SECONDS = 60


def submit(command: Command, each_job: list[list[Settings]]) -> Outcome:
    verb, jobs, overrides = command.verb, [runs[0] for runs in each_job], list(command.launcher)
    folders = command.catalogue.folders
    if verb in ("train", "reproduce") and len({(each.runs_dir, each.name) for each in jobs}) < len(jobs):
        raise UserError(
            "that list would send jobs that train the same run at once. Train it once, and give the list to `cfg sweep`"
        )
    logs = jobs[0].runs_dir / jobs[0].name / "jobs"
    as_given = Launcher(overrides, folders, logs, _defaults(jobs[0], Resources(0, None, has_gpus=False))).options
    _refuse_no_time_to_work(as_given)
    request, is_slurm = resources_for(verb, jobs[0], as_given), "Slurm" in as_given["_target_"]
    if any(resources_for(verb, each, as_given) != request for each in jobs[1:]):
        raise UserError("the jobs of an array all ask for the same devices. Give one value of device")
    launcher = Launcher(overrides, folders, logs, _defaults(jobs[0], request))
    commands, pins = [], set()
    for own, runs in zip(command.jobs, each_job, strict=True):
        pieces, needed = split(verb, own, runs, at_once=launcher.options.get("array_parallelism", 1))
        device = {"device": "cuda"} if request.has_gpus and runs[0].device == "auto" else {}  # So never the CPU.
        commands += [[verb, *arguments_of(piece | device, command.catalogue)] for piece in pieces]
        pins |= needed
    say(f"Sending {len(commands)} job{'s' * (len(commands) > 1)}, with logs in {logs}")
    for number, words in enumerate(commands):
        say(f"  {number}: {shlex.join(['cfg', *words])}")
    if is_slurm and not request.has_gpus and jobs[0].device != "cpu" and verb not in WITHOUT_A_GPU:
        say("They ask for no GPU, since sinfo shows none or the launcher's options say so.")
    say("Waiting for them. They go on if this command is stopped.")

    visible_gpus = os.environ.get(VISIBLE_GPUS)

    def job(number: int) -> None:
        if not is_slurm:  # submitit has replaced the user's choice with the first GPUs of the machine.
            del os.environ[VISIBLE_GPUS]
            os.environ.update({} if visible_gpus is None else {VISIBLE_GPUS: visible_gpus})
        if (outcome := run_task(commands[number])).status:
            raise UserError(f"job {number} failed: {outcome.message}")

    for pin in pins:
        pin.mkdir(parents=True, exist_ok=True)
    try:
        # Since Slurm 22.05, srun does not take the job's cpus_per_task unless this says so.
        cpus = launcher.options["cpus_per_task"]
        with patch.dict(os.environ, {"SRUN_CPUS_PER_TASK": str(cpus)} if cpus else {}):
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


def _defaults(settings: Settings, request: Resources) -> dict[str, dict[str, Any]]:
    """In place of the launchers' own, which ask for no GPU and give up at the time limit."""
    shared = {"name": f"cfg-{settings.name}", "tasks_per_node": request.tasks_per_node}
    return {
        "submitit_local": shared | {"timeout_min": 10**6},
        "submitit_slurm": shared | {"gpus_per_node": request.gpus_per_node, "max_num_timeout": REQUEUES},
    }


def _refuse_no_time_to_work(options: dict[str, Any]) -> None:
    if "signal_delay_s" in options and 60 * options["timeout_min"] <= options["signal_delay_s"] + EARLY_SECONDS:
        raise UserError(
            f"with hydra.launcher.timeout_min={options['timeout_min']}, a job could be told to save as it starts, and "
            f"be requeued for ever: Slurm warns {options['signal_delay_s']} s before the limit, or up to a minute "
            "sooner. Raise the limit, or lower hydra.launcher.signal_delay_s"
        )
