"""`cfg reproduce`"""

from functools import partial

import torch

from cfg_guidance.evaluation.reference import load_reference
from cfg_guidance.evaluation.sweep import sweep
from cfg_guidance.reporting.report import write_report
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.settings.own_data import OWN_DATA
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.cells import TableLayout
from cfg_guidance.training.run import Starts
from cfg_guidance.workflows.parts import announce
from cfg_guidance.workflows.planning.progress import TableProgress
from cfg_guidance.workflows.planning.stages import estimate
from cfg_guidance.workflows.planning.summary import duration
from cfg_guidance.workflows.progress import log_scores
from cfg_guidance.workflows.scorers import scorers_of
from cfg_guidance.workflows.train import by_data, scoring_while_training, starts_of, train, training_hardware
from cfg_guidance.workflows.workers import helped_by, worker_count


def run(runs: list[Settings]) -> None:
    first = runs[0]
    if first.checkpoint:
        with scorers_of(runs) as scorers:
            sweep(scorers)
    else:
        _train_and_sweep(runs)
    if ranks.FIRST:
        for folder in dict.fromkeys(each.folder for each in runs):
            print()
            write_report([folder], TableLayout(**dict(first.table)))


def check(runs: list[Settings]) -> None:
    """For a later job of a command, whose faults should not wait for the end of the first."""
    if not runs[0].checkpoint:
        starts_of(runs)


def _train_and_sweep(runs: list[Settings]) -> None:
    hardware = training_hardware(runs)
    announce(runs[0], hardware)
    starts = starts_of(runs)
    count = ranks.from_first(lambda: min(_check(*alike, hardware) for alike in by_data(runs, starts)))
    if count > 1:
        say(f"This network is too small for several threads, so {count} processes of one share the work")
    fill = partial(_fill_table, runs, wait=count > 1)
    cores = torch.get_num_threads()  # A process beyond those is there to train a run, and would only slow the sweep.
    with helped_by([partial(fill, and_sweep=worker < cores) for worker in range(1, count)]):
        fill(starts, and_sweep=True)


@ranks.alone()
def _check(runs: list[Settings], starts: Starts, hardware: Hardware) -> int:
    """What would stop the sweep should stop the command now, and not after the training. Gives the processes to use."""
    table, first = TableProgress(runs, starts, hardware), runs[0]
    scoring = scoring_while_training(runs, starts, hardware)
    table.check_memory()
    table.check_disk()
    if first.reference:  # Some faults in its images show only when all are read.
        load_reference(first.reference, first.data, table.extractor, first.cache, resize=first.resize)
    if first.experiment == OWN_DATA and table.cells_left:
        say("Timing this machine, which takes a moment")
        _start, *stages = estimate(table, scoring)
        say(f"The table will take about {duration(sum(stage.seconds for stage in stages), digits=0)}")
    return worker_count(table) if table.cells_left else 1


def _fill_table(runs: list[Settings], starts: Starts | None = None, *, wait: bool, and_sweep: bool) -> None:
    train(runs, starts or starts_of(runs), training_hardware(runs), wait=wait)
    if and_sweep:
        models = [each for each in runs if each.kind == "unet"]
        steps = [each.model_copy(update={"step": step}) for each in models for step in [*_earlier_steps(each), None]]
        with scorers_of(steps, announced=True) as scorers:
            sweep(scorers)
        for each in models:
            log_scores(each.run)


def _earlier_steps(settings: Settings) -> list[int]:
    kept = [step for step in settings.train.keep_at or [] if settings.run.checkpoint_path(step).exists()]
    return [step for step in kept if step < settings.train.steps]
