"""`cfg table`"""

from pathlib import Path

from cfg_guidance.errors import UserError
from cfg_guidance.reporting.report import write_report
from cfg_guidance.settings.refusals import refuse_other_than_a_folder_name
from cfg_guidance.settings.resolved import Settings


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    each_alone = [[folder] for folder in sorted(settings.runs_dir.glob("*/"))]
    reports = [_named(settings)] if settings.has_experiment else each_alone
    if not sum(write_report(folders, settings.layout, settings.selection) for folders in reports):
        where = settings.folder if settings.has_experiment else settings.runs_dir
        raise UserError(f"{where} has no results yet. Run `cfg reproduce`, or `cfg train` and then `cfg sweep`")


def _named(settings: Settings) -> list[Path]:
    """A comma separates the folders to compare, unless one folder has it in its name."""
    names = [settings.name] if settings.folder.exists() else list(dict.fromkeys(settings.name.split(",")))
    for name in names:
        refuse_other_than_a_folder_name(name)
    return [settings.runs_dir / name for name in names]
