"""`cfg table`"""

from cfg_guidance.errors import UserError
from cfg_guidance.reporting.report import write_report
from cfg_guidance.settings import Settings


def run(settings: Settings) -> None:
    chosen = settings.was_typed("experiment") or settings.was_typed("name")
    folders = [settings.runs_dir / settings.name] if chosen else sorted(settings.runs_dir.glob("*/"))
    layout = settings.table if settings.was_typed("table") else None
    if not sum(write_report(folder, settings, layout) for folder in folders):
        where = folders[0] if chosen else settings.runs_dir
        raise UserError(f"{where} has no results yet. Run `cfg reproduce`, or `cfg train` and then `cfg sweep`")
