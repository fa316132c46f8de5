"""`cfg train`"""

from cfg_guidance.planning.needs import check_training
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.settings import Settings
from cfg_guidance.training.runs import find_starts, train_all


def run(settings: Settings) -> None:
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)
    starts = ranks.from_first(lambda: find_starts(settings))
    ranks.from_first(lambda: check_training(settings, hardware, starts))
    train_all(settings, hardware, starts)
