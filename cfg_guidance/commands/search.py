"""`cfg search`"""

from cfg_guidance.evaluation.search import search
from cfg_guidance.evaluation.sweep import scoring_hardware
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import announce
from cfg_guidance.settings import Settings
from cfg_guidance.training.trained import trained_runs


def run(settings: Settings) -> None:
    trained = trained_runs(settings)
    announce(settings, scoring_hardware(trained[0].settings, trained[0].checkpoint.record.recipe.train.precision))
    search(trained)
    say("These FIDs are rough, and compare only at equal samples. `cfg sweep` scores the best w for the table.")
