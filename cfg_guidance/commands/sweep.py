"""`cfg sweep`"""

from cfg_guidance.evaluation.sweep import sweep
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.settings import Settings
from cfg_guidance.training.trained import trained_runs


def run(settings: Settings) -> None:
    trained = trained_runs(settings)
    announce(settings, choose_hardware(settings, trained[0].settings.precision))
    sweep(trained)
    say("`make table` or `cfg table` renders the results.")
