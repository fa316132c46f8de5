"""`cfg reproduce`"""

from cfg_guidance.commands.train import train_all
from cfg_guidance.evaluation.inception import load_inception
from cfg_guidance.evaluation.sweep import scoring_jobs, sweep
from cfg_guidance.reporting.report import write_report
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.settings import Settings
from cfg_guidance.training.trained import trained_runs


def run(settings: Settings) -> None:
    columns = {} if settings.was_typed(settings.table.columns) else {settings.table.columns: settings.table.values}
    settings = settings.with_typed({"p_uncond": settings.p_uncond} | columns)
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)

    # What would stop the sweep should stop the command now, and not after the training.
    scoring_jobs(settings, hardware, min(settings.p_uncond))
    if settings.extractor.network == "inception":
        load_inception(settings.extractor.weights, hardware.device)

    train_all(settings, hardware)
    sweep(trained_runs(settings))
    print()
    write_report(settings.runs_dir / settings.name)
