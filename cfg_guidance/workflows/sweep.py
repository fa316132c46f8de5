"""`cfg sweep`"""

from cfg_guidance.evaluation.sweep import sweep
from cfg_guidance.runtime.console import say
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.workflows.parts import guide_of, models_of, sampling_hardware
from cfg_guidance.workflows.progress import log_scores
from cfg_guidance.workflows.scorers import rehearsed_jobs, scorers_of


def run(runs: list[Settings]) -> None:
    with scorers_of(runs) as scorers:
        sweep(scorers)
    for each in dict.fromkeys(settings.run for settings in runs if not settings.checkpoint):
        log_scores(each)
    say("`cfg table` puts these scores in a table and a report.")


def check(runs: list[Settings]) -> None:
    """For a later job of a command, whose faults should not wait for the end of the first."""
    for settings, model in zip(runs, models_of(runs), strict=True):
        rehearsed_jobs(settings, model, guide_of(settings, model), sampling_hardware(settings, model).device)
