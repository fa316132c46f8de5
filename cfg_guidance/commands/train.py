"""`cfg train`"""

from cfg_guidance.planning.needs import check_training
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.settings import Settings
from cfg_guidance.training.runs import find_trainings, train_all


def run(settings: Settings) -> None:
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)
    trainings = ranks.from_first(lambda: find_trainings(settings))
    ranks.from_first(lambda: check_training(trainings, hardware))
    for each, starts in trainings:
        train_all(each, hardware, starts)
