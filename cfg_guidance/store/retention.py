"""Which checkpoints of a run are spare. Training and `cfg clean` delete no others."""

from pathlib import Path

from cfg_guidance.store.folders import Run, step_of


def spare_checkpoints(run: Run, *, newest: int) -> list[Path]:
    """All but the `newest`, those that the run was told to keep, and those that a cell was or is being scored from.

    Raises UserError if a record cannot be read, since any checkpoint may be that record's.
    """
    # Shards are looked at before cells, because a cell's shards go only after it is written.
    unpinned = [path for path in run.checkpoints()[newest:] if not run.shards_of(step_of(path)).exists()]
    wanted = {cell.step for cell in run.cells().values()} | set(run.recall().final_steps or [])
    return [path for path in unpinned if step_of(path) not in wanted]
