"""`cfg plan`"""

from cfg_guidance.planning.pace import price
from cfg_guidance.planning.summary import print_inputs, print_stages
from cfg_guidance.planning.survey import Survey, whole_table
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.settings import Settings


def run(settings: Settings) -> None:
    settings = whole_table(settings)
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)
    survey = Survey(settings, hardware)
    print_inputs(survey)
    survey.check_memory()
    print_stages(survey, price(survey))
    survey.check()  # Last, so that a disk that is too small still gets its price.
