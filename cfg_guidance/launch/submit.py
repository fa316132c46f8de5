"""`hydra/launcher=submitit_slurm`: a command as a job array, with a job for each model or each cell."""

import shlex
import subprocess
from itertools import product
from typing import Any

from cfg_guidance.config import Launcher, one_command_each
from cfg_guidance.errors import UserError
from cfg_guidance.outcome import BY_SIGNAL, Outcome
from cfg_guidance.runtime.console import say
from cfg_guidance.settings import Settings, spell

try:
    from submitit.core.utils import UncompletedJobError

    from cfg_guidance.launch.task import run_task
except ModuleNotFoundError:
    raise UserError('a launcher needs the slurm extra. In a clone of cfg, run `pip install ".[slurm]"`') from None

REQUEUES = 1000
# Slurm may send its warning this much earlier than it was asked to.
EARLY_SECONDS = 60


def submit(verb: str, arguments: list[str], jobs: list[Settings], overrides: list[str]) -> Outcome:
    settings, logs = jobs[0], jobs[0].runs_dir / jobs[0].name / "jobs"
    launcher = Launcher(overrides, arguments, logs, _defaults(settings))
    _refuse_no_time_to_work(launcher.options)
    pairs = zip(one_command_each(arguments), jobs, strict=True)
    commands = [[verb, *_narrowed(own, piece)] for own, each in pairs for piece in _pieces(verb, each)]
    say(f"Sending {len(commands)} job{'s' * (len(commands) > 1)}, with logs in {logs}")
    for number, command in enumerate(commands):
        say(f"  {number}: {shlex.join(['cfg', *command])}")
    say("Waiting for them. They go on if this command is stopped.")

    def job(number: int) -> None:
        if (outcome := run_task(commands[number])).status:
            raise UserError(f"job {number} failed: {outcome.message}")

    try:
        launcher.launch(job, len(commands))
    except KeyboardInterrupt as stop:
        return Outcome(BY_SIGNAL + stop.args[0], "Stopped waiting. The jobs that were sent go on; scancel ends them.")
    except UncompletedJobError as error:
        reason = error.__cause__ if isinstance(error.__cause__, subprocess.CalledProcessError) else None
        raise UserError(f"{'the scheduler refused the jobs' if reason else 'a job did not finish'}: {error}") from None
    say("Every job has finished.")
    return Outcome()


def _pieces(verb: str, settings: Settings) -> list[list[str]]:
    """The overrides that narrow a command down to each of its jobs."""
    if verb == "train":
        from cfg_guidance.training.runs import find_starts

        find_starts(settings)  # What it refuses should not wait in the queue first.
        return [[f"p_uncond={spell(p_uncond)}"] for p_uncond in settings.p_uncond]
    if verb != "sweep":
        return [[]]
    from cfg_guidance.training.trained import trained_runs

    pieces = []
    for trained in trained_runs(settings):
        record, asked = trained.checkpoint.record, trained.settings
        trained.run.pin(record.step)  # The jobs may wait for days, while the training goes on.
        for seed, T, w in product(asked.seed, asked.T, asked.w):
            cell = {"p_uncond": record.recipe.p_uncond, "train.steps": record.step, "w": w, "T": T, "seed": seed}
            pieces.append([f"{key}={spell(value)}" for key, value in cell.items()])
    return pieces


def _narrowed(arguments: list[str], overrides: list[str]) -> list[str]:
    keys = tuple(f"{override.partition('=')[0]}=" for override in overrides)
    return [*overrides, *(argument for argument in arguments if not argument.startswith(keys))]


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
