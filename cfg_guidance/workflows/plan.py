"""`cfg plan`"""

from cfg_guidance.settings.resolved import Settings
from cfg_guidance.workflows.parts import announce, hardware_for
from cfg_guidance.workflows.planning.progress import TableProgress
from cfg_guidance.workflows.planning.stages import estimate
from cfg_guidance.workflows.planning.summary import print_inputs, print_stages
from cfg_guidance.workflows.train import scoring_while_training, starts_of


def run(runs: list[Settings]) -> None:
    is_lone = bool(runs[0].checkpoint)
    hardware = hardware_for(runs[0], runs[0].precision if is_lone else runs[0].train.precision)
    announce(runs[0], hardware)
    table = TableProgress(runs, {} if is_lone else starts_of(runs), hardware)
    table.check_inputs()
    print_inputs(table)
    table.check_memory()
    print_stages(table, estimate(table, None if is_lone else scoring_while_training(runs, table.starts, hardware)))
    table.check_disk()  # Last, so that a disk that is too small still gets its price.
