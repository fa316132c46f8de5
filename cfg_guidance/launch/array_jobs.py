"""A command as the jobs of an array: one for each model, or for each cell. What they would refuse is refused now."""

from pathlib import Path

import torch

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.evaluation.cell import ScoredWeights
from cfg_guidance.evaluation.sweep import KEEPING, cell_bytes
from cfg_guidance.models.fetching import fetched
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.spelling import flatten
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.folders import Run, step_of
from cfg_guidance.store.shards import items_saved
from cfg_guidance.training.runs import reserve
from cfg_guidance.workflows.parts import guide_of, models_of
from cfg_guidance.workflows.scorers import rehearsed_jobs
from cfg_guidance.workflows.train import starts_of


def split(verb: str, keys: Keys, runs: list[Settings], *, at_once: int) -> tuple[list[Keys], set[Path]]:
    """The command's keys, narrowed down to each job, and folders that keep their checkpoints from pruning."""
    has_ablation = any(run.varied for run in Run.all_in(runs[0].folder))
    if verb == "train":
        starts = starts_of(runs)
        if has_ablation:  # The command's keys may not name them all.
            reserve(starts)
        has_both = len({each.kind for each in runs}) > 1  # With `network` named, a job trains that alone.
        # Alone, the classifier would take the command's train.* keys for its own.
        own = flatten(dict(runs[-1].classifier), "classifier.")
        of_model, of_classifier = ({"network": "unet"}, {"init": None} | own) if has_both else ({}, {})
        return [
            _narrowed(each.own_keys, {"p_uncond": each.run.p_uncond} | of_model)
            if each.kind == "unet"
            else _narrowed(each.own_keys, {"network": "classifier"} | of_classifier)
            for each in runs
        ], set()
    if runs[0].checkpoint:  # Here, since the nodes of a cluster often have no network.
        for source in filter(None, [runs[0].checkpoint, runs[0].guide, runs[0].reference]):
            fetched(source)
        _ = models_of(runs)[0].definition.codec
    if verb != "sweep":
        return [keys], set()
    pieces, pins, undrawn = [], set(), []
    for settings, model in zip(runs, models_of(runs), strict=True):
        run, weights, guide = settings.run, ScoredWeights.of(settings.run, model), guide_of(settings, model)
        same: Keys = {"guide": str(guide.path)} if guide else {}
        if not settings.checkpoint:
            pins.add(run.shards_of(weights.step) / "queued")  # The jobs may wait for days, while the training goes on.
            same |= {"p_uncond": run.p_uncond, "train.steps": weights.step}
            if has_ablation:
                same["run"] = run.folder.name
        if guide and isinstance(path := guide.path, Path) and path in Run(path.parent.parent).checkpoints():
            pins.add(Run(path.parent.parent).shards_of(step_of(path)) / "queued")
        scored = [
            cell.sampling.identity() for cell in run.cells().values() if cell.weights_digest == weights.weights_digest
        ]
        jobs = rehearsed_jobs(settings, model, guide, torch.device("cpu"))
        for job in (job.sampling for job in jobs):
            pieces.append(_narrowed(keys, same | {"w": job.w, "T": job.T, "seed": job.seed}))
            if job.identity() not in scored:
                undrawn.append(
                    job.num_samples - items_saved(run.samples_folder(job, weights.weights_digest), job.num_samples)
                )
    held = None if settings.keep_samples else at_once
    needed = cell_bytes(undrawn, settings.num_samples, weights.image_values, at_once=held)
    what = f"scoring {min(len(undrawn), at_once)} cells at once (array_parallelism)" if held else f"the sweep{KEEPING}"
    require_disk(settings.runs_dir, needed, what)
    return pieces, pins


def _narrowed(keys: Keys, own: Keys) -> Keys:
    """With the job's own keys first, where they are easy to see."""
    return own | keys | own
