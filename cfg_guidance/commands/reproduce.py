"""`cfg reproduce`"""

from cfg_guidance.evaluation.reference import load_reference
from cfg_guidance.evaluation.sweep import sweep
from cfg_guidance.planning.survey import Survey, whole_table
from cfg_guidance.reporting.report import write_report
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import Hardware, announce, choose_hardware
from cfg_guidance.settings import Settings
from cfg_guidance.training.runs import Starts, train_all
from cfg_guidance.training.trained import trained_runs


def run(settings: Settings) -> None:
    settings = whole_table(settings)
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)
    starts = ranks.from_first(lambda: _check(settings, hardware))
    train_all(settings, hardware, starts, forget=True)  # A quick try at small N must not shape the real table.
    sweep(trained_runs(settings))
    if ranks.FIRST:
        print()
        write_report(settings.runs_dir / settings.name, settings.table)


def _check(settings: Settings, hardware: Hardware) -> Starts:
    """What would stop the sweep should stop the command now, and not after the training."""
    survey = Survey(settings, hardware)
    survey.check()
    if settings.reference:  # Some faults in its images show only when all are read.
        load_reference(settings.reference, settings.data, survey.extractor, settings)
    return survey.starts
