"""`cfg sample`"""

import math
import os
import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from cfg_guidance.data.array_files import write_samples
from cfg_guidance.errors import UserError
from cfg_guidance.reporting.grids import labelled, side_by_side
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.files import MARK
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.generator import SampleReader, samples_place
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.classes import class_numbers
from cfg_guidance.store.folders import content_key
from cfg_guidance.store.outputs import check_out, written_out
from cfg_guidance.store.shards import Shards, items_saved
from cfg_guidance.workflows.parts import announce, models_of, sampling_hardware
from cfg_guidance.workflows.sample_request import SampleRequest

LARGEST_GRID = 10_000


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    out = settings.out or Path("samples.png").absolute()
    if out.suffix.lower() not in (".png", ".npz"):
        raise UserError(f"out={out} should end in .png or .npz")
    check_out(out, settings.keys)
    is_grid, model, count = out.suffix.lower() == ".png", models_of([settings])[0], settings.num_samples
    announce(settings, hardware := sampling_hardware(settings, model))
    request = SampleRequest(settings, model, hardware)
    jobs, scratch = request.jobs, out.with_name(f"{out.name}.shards")
    if is_grid and len(jobs) * count > LARGEST_GRID:
        raise UserError(f"a grid holds at most {LARGEST_GRID:,} images. Lower num_samples, or write an .npz")
    if not is_grid and len(jobs) > 1:
        raise UserError("an .npz holds one set of samples. Give one w, one T and one seed")
    folders = ranks.from_first(lambda: [_place(request, job, scratch, keep=not is_grid) for job in jobs])
    ranks.from_first(lambda: _check_room(scratch, folders, count, model.definition.image_shape))

    # Two commands that write one file take turns, since the first to finish removes the shards.
    with locked(scratch / ".lock") if ranks.FIRST else nullcontext():
        ranks.barrier()
        shards = [
            request.generator.shards(folder, job, partial(request.labels, job))
            for folder, job in zip(folders, jobs, strict=True)
        ]
        for each in shards:
            each.fill(wait=False)
        ranks.barrier()
        if not ranks.FIRST:
            return
        for each in shards:  # A sweep may be drawing the same ones.
            each.fill(wait=True)
        labels = [request.labels(job, count).view(count, -1)[:, 0] for job in jobs]
        with written_out(out, scratch) as file:
            if is_grid:
                (header := PngInfo()).add_text("Software", MARK)
                grids = [_grid(request, *each) for each in zip(jobs, shards, labels, strict=True)]
                side_by_side(grids).save(file, pnginfo=header)
            else:
                numbers = torch.tensor(class_numbers(model.names) or range(len(model.names)))
                batches = (pixels.numpy() for pixels in SampleReader(shards[0]))
                write_samples(file, batches, numbers[labels[0]].numpy(), model.definition.image_shape[1])
        shutil.rmtree(scratch, ignore_errors=True)
    composed = f"compose={spell(settings.compose).strip('[]')} " if request.weights else ""
    lists = " ".join(f"{key}={spell(getattr(request.settings, key)).strip('[]')}" for key in ("w", "T", "seed"))
    say(f"Wrote {out}: {model.summary.name}, {jobs[-1].sampling.method}, {composed}{lists}")


def _place(request: SampleRequest, job: SamplingJob, scratch: Path, *, keep: bool) -> Path:
    """The samples that a sweep would draw are the run's own. Any others lie beside the file until that is written."""
    settings, digest = request.settings, request.model.key
    labels = request.labels(job, settings.num_samples).tolist()
    own = scratch / content_key(job.sampling.identity(), digest, labels, request.weights)
    if len(request.classes):
        return own
    keep = keep and settings.keep_samples and not settings.checkpoint and os.access(settings.run.folder, os.W_OK)
    return samples_place(settings.run.samples_folder(job.sampling, digest), own, settings.num_samples, keep=keep)


def _check_room(scratch: Path, folders: list[Path], count: int, shape: tuple[int, int, int]) -> None:
    """For the shards that are missing, and the file. An .npz is always in colour."""
    if scratch.exists() and not (scratch / ".lock").exists() and any(scratch.iterdir()):
        raise UserError(f"{scratch} holds something else, and sampling needs that name. Move it, or give another out=")
    undrawn = sum(count - items_saved(folder, count) for folder in folders) * math.prod(shape)
    require_disk(folders[0], undrawn, "sampling")
    require_disk(scratch, undrawn + len(folders) * count * 3 * shape[1] * shape[2], "sampling")


def _grid(request: SampleRequest, job: SamplingJob, shards: Shards, labels: Tensor) -> Image:
    settings, sampling, order = request.settings, job.sampling, labels.argsort(stable=True)
    title = [f"compose = {spell(settings.compose).strip('[]')}" if request.weights else f"w = {spell(sampling.w)}"]
    title += [f"{key} = {getattr(sampling, key)}" for key in ("T", "seed") if len(getattr(settings, key)) > 1]
    has_one_class = request.model.definition.classes and not request.weights
    names = [request.model.names[label] if has_one_class else "" for label in labels[order].tolist()]
    pixels = torch.cat(list(SampleReader(shards)))[order].numpy()
    return labelled(pixels, math.ceil(math.sqrt(len(labels))), ", ".join(title), names)
