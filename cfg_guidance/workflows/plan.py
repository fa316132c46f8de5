"""`cfg plan`"""

from cfg_guidance.settings.resolved import Settings
from cfg_guidance.workflows.parts import announce, hardware_for
from cfg_guidance.workflows.planning.progress import TableProgress
from cfg_guidance.workflows.planning.stages import estimate
from cfg_guidance.workflows.planning.summary import print_inputs, print_stages
from cfg_guidance.workflows.train import by_data, scoring_while_training, starts_of, training_hardware


def run(runs: list[Settings]) -> None:
    is_lone = bool(runs[0].checkpoint)
    hardware = hardware_for(runs[0], runs[0].precision) if is_lone else training_hardware(runs)
    announce(runs[0], hardware)
    for alike, starts in [(runs, {})] if is_lone else by_data(runs, starts_of(runs)):
        table = TableProgress(alike, starts, hardware)
        scoring = scoring_while_training(alike, starts, hardware) if starts else None
        table.check_inputs()
        print_inputs(table)
        table.check_memory()
        print_stages(table, estimate(table, scoring))
        table.check_disk()  # Last, so that a disk that is too small still gets its price.
