"""Scoring a run as it trains, and the curves of its scores in TensorBoard."""

import shutil
import tempfile
from pathlib import Path

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.evaluation.sweep import sweep
from cfg_guidance.reporting.progress import progress_curves
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.files import PARTIAL
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.settings.schema import ApgKeys
from cfg_guidance.store.cells import PLAIN, Cell
from cfg_guidance.store.folders import Run
from cfg_guidance.workflows.scorers import scorers_of

USUAL_SAMPLES = 10_000
NO_VARIANT = {"interval": None, "apg": ApgKeys(), "rescale": 0, "threshold": None, "guided_channels": None}


def progress_settings(settings: Settings, step: int | None = None) -> Settings:
    """The run's own sampler and scoring, with the paper's rule, which needs no other network."""
    train = settings.train
    components = {group: each for group, each in settings.components.items() if group != "metrics"}
    update = {
        "step": step,
        "w": train.score_w,
        "num_samples": train.score_samples or min(settings.num_samples, USUAL_SAMPLES),
        "T": settings.T[:1],
        "seed": settings.seed[:1],
        "components": components | {"guidance": PACKAGED.component("guidance", "cfg")},
        "guide": None,
        **NO_VARIANT,
        # Those of the last step may be the table's own.
        "keep_samples": settings.keep_samples and step == train.steps,
    }
    return settings.model_copy(update=update)


def score_step(settings: Settings, step: int) -> dict[str, float]:
    """Gives the scores under their names."""
    with scorers_of([progress_settings(settings, step)], announced=True) as (scorer,):
        sweep([scorer])
    if not ranks.FIRST:
        return {}
    log_scores(settings.run)
    values: dict[str, float] = {}
    for cell in (Cell.read(scorer.results(job)[0]) for job in scorer.generator.jobs):
        scores = {"FID": cell.scores.fid, "IS": cell.scores.inception_score}
        values |= {f"{name}/{_tag(cell)}": value for name, value in scores.items() if value is not None}
    if (seconds := settings.run.training_seconds().get(step)) is not None:
        values["device_hours"] = seconds / 3600
    return values


def log_scores(run: Run) -> None:
    """They are written afresh, because checkpoints are scored in any order and TensorBoard wants its steps to rise."""
    if not ranks.FIRST or not (curves := progress_curves(run.cells())):
        return
    from torch.utils.tensorboard import SummaryWriter  # Late, since most sweeps have no curve to write.

    folder = run.folder / "tensorboard" / "scores"
    with (
        locked(folder.with_name(".scores.lock")),
        tempfile.TemporaryDirectory(prefix=PARTIAL, dir=run.folder) as scratch,
    ):
        with SummaryWriter(written := str(Path(scratch, folder.name))) as writer:
            for curve in curves:
                for step, hours, fid, score in curve.points:
                    for name, estimate in {"FID": fid, "IS": score}.items():
                        if estimate:
                            writer.add_scalar(f"{name}/{_tag(curve.last)}", estimate.mean, step)
                        if estimate and hours is not None:
                            tag = f"{name} by device-seconds/{_tag(curve.last)}"
                            writer.add_scalar(tag, estimate.mean, round(3600 * hours))
        shutil.rmtree(folder, ignore_errors=True)
        Path(written).rename(folder)


def _tag(cell: Cell) -> str:
    job = cell.sampling
    method = "" if job.method == PLAIN else f"{job.method}, "
    return f"{method}w={spell(job.w)}, {job.sampler_label}, T={job.T}, N={job.num_samples}, {cell.extractor.name}"
