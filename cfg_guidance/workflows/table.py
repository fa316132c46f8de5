"""`cfg table`"""

import gc
from pathlib import Path

from cfg_guidance.errors import UserError
from cfg_guidance.reporting.choosing import NothingMatches
from cfg_guidance.reporting.report import write_report
from cfg_guidance.runtime.console import say
from cfg_guidance.settings.refusals import refuse_other_than_a_folder_name
from cfg_guidance.settings.resolved import Settings


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    if not settings.has_experiment:
        return _each_alone(settings)
    if not _write(_named(settings), settings):
        raise _no_results(settings.folder)
    return None


def _each_alone(settings: Settings) -> None:
    """A folder that lacks the chosen rows is passed over, as long as another has them."""
    written, unmatched = 0, []
    for folder in sorted(settings.runs_dir.glob("*/")):
        try:
            written += _write([folder], settings)
        except NothingMatches as error:
            unmatched.append(str(error))
    if not written:
        raise UserError(". ".join(unmatched)) if unmatched else _no_results(settings.runs_dir)
    for reason in unmatched:
        say(f"{reason}. Its tables were left as they were.")


def _write(folders: list[Path], settings: Settings) -> bool:
    # Thousands of cells stay in use to the end, and searching them for garbage took a tenth of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return write_report(folders, settings.layout, settings.selection)
    finally:
        if was_collecting:
            gc.enable()


def _no_results(folder: Path) -> UserError:
    return UserError(f"{folder} has no results yet. Run `cfg reproduce`, or `cfg train` and then `cfg sweep`")


def _named(settings: Settings) -> list[Path]:
    """A comma separates the folders to compare, unless one folder has it in its name."""
    names = [settings.name] if settings.folder.exists() else list(dict.fromkeys(settings.name.split(",")))
    for name in names:
        refuse_other_than_a_folder_name(name)
    return [settings.runs_dir / name for name in names]
