"""`cfg reproduce`"""

from cfg_guidance.commands.train import train_all
from cfg_guidance.data.prepare import prepare
from cfg_guidance.evaluation.choice import load_extractor
from cfg_guidance.evaluation.reference import load_reference
from cfg_guidance.evaluation.sweep import scoring_jobs, sweep
from cfg_guidance.reporting.report import write_report
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.runtime.store import cache_folder
from cfg_guidance.settings import Settings
from cfg_guidance.training.trained import trained_runs


def run(settings: Settings) -> None:
    columns = {} if settings.was_typed(settings.table.columns) else {settings.table.columns: settings.table.values}
    settings = settings.with_typed({"p_uncond": settings.p_uncond} | columns)
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)

    # What would stop the sweep should stop the command now, and not after the training.
    scoring_jobs(settings, hardware, min(settings.p_uncond))
    if settings.extractor.network != "classifier" or settings.extractor.weights or settings.reference:
        extractor = load_extractor(settings, hardware.device, lambda: prepare(settings.data, cache_folder(settings)))
        if settings.reference:
            load_reference(settings.reference, settings.data, extractor, settings)

    train_all(settings, hardware, forget=True)  # A quick try at small N must not shape the real table.
    sweep(trained_runs(settings))
    print()
    write_report(settings.runs_dir / settings.name, settings.table)
