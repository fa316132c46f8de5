"""`cfg sample`"""

import math
import shutil
from contextlib import nullcontext
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor

from cfg_guidance.data.npz import write_samples
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.generate import balanced_labels
from cfg_guidance.evaluation.sampler import Sampler, count_passes, sampling_jobs
from cfg_guidance.reporting.grids import side_by_side, tile
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.files import atomic
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.records import DataSummary, Sampling
from cfg_guidance.runtime.shards import Shards, items_saved
from cfg_guidance.runtime.store import content_key
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.checkpoint import Checkpoint
from cfg_guidance.training.recipe import refuse_typed_changes
from cfg_guidance.training.trained import trained_runs

LARGEST_GRID = 10_000


def run(settings: Settings) -> None:
    out = settings.out or Path("samples.png").absolute()
    if out.suffix.lower() not in (".png", ".npz"):
        raise UserError(f"out={out} should end in .png or .npz")
    is_grid = out.suffix.lower() == ".png"
    # An experiment's own w, and for a grid its num_samples, are meant for its table.
    defaults = {"w": 1, "num_samples": 64} if is_grid else {"w": 1}
    defaults = {key: value for key, value in defaults.items() if not settings.was_typed(key)}
    checkpoint, settings = _choose_checkpoint(settings)
    settings, record = settings.with_typed(defaults), checkpoint.record
    hardware = choose_hardware(settings, settings.precision)
    announce(settings, hardware)
    jobs = sampling_jobs(settings, hardware, record.recipe.p_uncond)
    if is_grid and len(jobs) * settings.num_samples > LARGEST_GRID:
        raise UserError(f"a grid holds at most {LARGEST_GRID:,} images. Lower num_samples, or write an .npz")
    if not is_grid and len(jobs) > 1:
        raise UserError("an .npz holds one set of samples. Give one w, one T and one seed")
    chosen = torch.tensor([_class_number(str(wanted), record.class_names) for wanted in settings.classes or []])

    def labels_of(job: Sampling) -> Tensor:
        if len(chosen):
            return chosen[torch.arange(job.num_samples) % len(chosen)]
        return balanced_labels(job.num_samples, len(record.class_names), job.seed)

    folder = out.with_name(f"{out.name}.shards")
    ranks.from_first(lambda: _check_room(folder, len(jobs) * settings.num_samples, record.recipe.data))
    sampler = Sampler(checkpoint.network(), record.recipe.plan, settings, hardware, count_passes(jobs))
    labels = [labels_of(job) for job in jobs]
    # Two commands that write one file take turns, since the first to finish removes the shards.
    with locked(folder / ".lock") if ranks.FIRST else nullcontext():
        ranks.barrier()
        shards = [
            sampler.shards(folder / content_key(job.model_dump(), record.weights_digest, c.tolist()), job, c)
            for job, c in zip(jobs, labels, strict=True)
        ]
        for each in shards:
            each.fill(wait=False)
        ranks.barrier()
        if not ranks.FIRST:
            return
        with atomic(out, folder) as partial:
            if is_grid:
                side_by_side(list(map(_grid, shards, labels))).save(partial)
            else:
                batches = (shard["pixels"].numpy() for shard in shards[0])
                write_samples(partial, batches, labels[0].numpy(), record.recipe.data.resolution)
        shutil.rmtree(folder, ignore_errors=True)
    say(
        f"Wrote {out}: p_uncond={spell(record.recipe.p_uncond)} at step {record.step:,}, "
        + " ".join(f"{key}={spell(getattr(settings, key)).strip('[]')}" for key in ("w", "T", "seed"))
    )


def _check_room(folder: Path, images: int, data: DataSummary) -> None:
    """For the shards that are missing, and the file. An .npz is always in colour."""
    saved = sum(map(items_saved, folder.glob("*/")))
    require_disk(folder, ((images - saved) * data.channels + images * 3) * data.resolution**2, "sampling")


def _grid(shards: Shards, labels: Tensor) -> Image:
    pixels = torch.cat([shard["pixels"] for shard in shards])
    return tile(pixels[labels.argsort(stable=True)].numpy(), math.ceil(math.sqrt(len(labels))))


def _choose_checkpoint(settings: Settings) -> tuple[Checkpoint, Settings]:
    if settings.checkpoint:
        checkpoint = Checkpoint.open(settings.checkpoint)
        record = checkpoint.record
        if settings.was_typed("p_uncond"):
            raise UserError("checkpoint= and p_uncond= both name a model. Leave one out")
        own = {"experiment": record.experiment, "T": record.T, "v": record.v}
        settings = settings.with_typed({key: own[key] for key in own if key not in settings.typed})
        refuse_typed_changes(checkpoint.path, settings, record)
        return checkpoint, settings
    if len(settings.p_uncond) > 1:
        raise UserError("cfg sample draws from one model. Give one p_uncond")
    runs = trained_runs(settings)
    chosen = next((run for run in runs if run.checkpoint.record.recipe.p_uncond in settings.p_uncond), runs[0])
    return chosen.checkpoint, chosen.settings


def _class_number(wanted: str, names: list[str]) -> int:
    if len(matches := [number for number, name in enumerate(names) if name == wanted]) > 1:
        raise UserError(f"classes={wanted} could be any of {spell(matches)}. Give the number")
    if matches:
        return matches[0]
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    raise UserError(
        f"classes={wanted} is no class of this model. Use 0 to {len(names) - 1}, or a name such as {names[0]}"
    )
