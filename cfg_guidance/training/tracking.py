"""`train.wandb`: a run's curves, pictures and scores in Weights & Biases."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL.Image import Image

from cfg_guidance.errors import UserError
from cfg_guidance.runtime import ranks
from cfg_guidance.store.folders import Run, content_key
from cfg_guidance.store.records import Recipe


class Tracker:
    def __init__(self, wandb_run: Any = None):
        """Without a run, it logs nothing."""
        self._wandb_run = wandb_run

    def log(self, step: int, values: dict[str, float | Image]) -> None:
        if self._wandb_run:
            import wandb

            logged = {name: wandb.Image(each) if isinstance(each, Image) else each for name, each in values.items()}
            # As a value, since W&B drops a step of its own that it has seen, and a resumed run repeats some.
            self._wandb_run.log(logged | {"step": step})


def require_wandb() -> None:
    if not importlib.util.find_spec("wandb"):
        raise UserError('train.wandb needs the wandb extra. In a clone of cfg, run `pip install ".[wandb]"`')


@contextmanager
def tracked(project: str | None, run: Run, recipe: Recipe) -> Iterator[Tracker]:
    if not project or not ranks.FIRST:
        yield Tracker()
        return
    import wandb

    group, config = run.folder.parent.name, recipe.as_keys()
    try:
        wandb_run = wandb.init(
            project=project,
            group=group,
            name=run.label,
            id=content_key(group, config),  # The same after every interruption, and on every machine.
            resume="allow",
            config=config,
            dir=run.folder,
            settings=wandb.Settings(console="off", quiet=True, save_code=False, disable_git=True),
        )
    except (wandb.Error, ValueError) as error:
        raise UserError(
            f"Weights & Biases did not start: {error}\nRun `wandb login`, set WANDB_MODE=offline, or leave out "
            "train.wandb"
        ) from None
    with wandb_run:
        wandb_run.define_metric("*", step_metric="step")
        yield Tracker(wandb_run)
