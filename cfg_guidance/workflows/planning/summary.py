"""What `cfg plan` prints."""

import rich.box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cfg_guidance.reporting.terminal import USUAL_WIDTH, terminal_width
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.disk import free_disk, gigabytes
from cfg_guidance.runtime.fields import name_of
from cfg_guidance.runtime.memory import free_memory
from cfg_guidance.workflows.planning.progress import TableProgress
from cfg_guidance.workflows.planning.stages import Stage


def print_inputs(table: TableProgress) -> None:
    data, settings = table.data, table.settings
    if settings.checkpoint:
        model = table.definition
        size = f"{model.footprint.weights / 1e6:,.1f}M parameters, {model.operations / 1e9:,.3g} GFLOP a pass"
        say(f"Model: {name_of(settings.checkpoint)} ({size})")
    if data:
        state = "in the cache, and intact" if data.dataset else "not prepared yet"
        say(f"Data: {data.name} ({data.count:,} images, {data.classes:,} classes), {state}")
    say(f"Extractor: {table.extractor.summary.name}")
    say(f"Reference: {settings.reference or 'the training data'}")
    say(f"Memory: {gigabytes(free_memory(table.hardware.device))} free on {table.hardware.device}")
    say(f"Disk: {gigabytes(free_disk(settings.runs_dir))} free for {settings.runs_dir}")


def print_stages(table: TableProgress, stages: list[Stage]) -> None:
    passes, seconds, disk = (sum(getattr(stage, key) for stage in stages) for key in ("passes", "seconds", "disk"))
    columns = [Column(each, justify="right", no_wrap=True) for each in ("Done", "Left", "Passes", "Time", "Disk")]
    grid = Table(Column("Stage", overflow="fold"), *columns, box=rich.box.HORIZONTALS, padding=(0, 0, 0, 1))
    grid.show_edge = False
    for stage in [*stages, Stage("Total", "", "", passes, seconds, disk)]:
        costs = [f"{stage.passes:,}", duration(stage.seconds), gigabytes(stage.disk)]
        shown = [stage.passes, stage.seconds, stage.disk]
        row = [stage.name, stage.done, stage.left, *(cost * bool(n) for cost, n in zip(costs, shown, strict=True))]
        grid.add_row(*map(Text, row), end_section=stage is stages[-1])
    Console(width=max(terminal_width(), USUAL_WIDTH)).print("", grid, "", sep="\n")
    if not table.cells_left:
        say("The table is complete.")
    elif (count := table.settings.ranks) > 1 and table.hardware.device.type == "cuda":
        say(f"The times are for {count} devices like this one, and leave out their exchange of gradients.")


def duration(seconds: float, digits: int = 1) -> str:
    units = [("days", 86400), ("h", 3600), ("min", 60)]
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:,.{digits}f} {unit}"
