"""Scoring one cell of a table: samples go straight into features, and a few are kept to look at."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cfg_guidance import __version__
from cfg_guidance.diffusion.guidance import passes_per_step
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.generate import balanced_labels
from cfg_guidance.evaluation.reference import Reference
from cfg_guidance.evaluation.sampler import Sampler
from cfg_guidance.evaluation.scoring import score
from cfg_guidance.reporting.grids import tile
from cfg_guidance.runtime.files import atomic
from cfg_guidance.runtime.records import Cell, Sampling
from cfg_guidance.settings import Settings

PREVIEW_SAMPLES = 10


def score_cell(
    path: Path, sampler: Sampler, sampling: Sampling, extractor: Extractor, reference: Reference, settings: Settings
) -> Cell:
    record = sampler.record
    labels = balanced_labels(sampling.num_samples, record.recipe.data.classes, sampling.seed)
    first: list[Tensor] = []

    def samples() -> Iterator[Tensor]:
        for pixels in sampler.draw(sampling, labels):
            first.extend(pixels[: PREVIEW_SAMPLES - len(first)].cpu())
            yield pixels

    started = time.monotonic()
    scores, residuals = score(extractor.measure(samples()), labels, reference, extractor.device)
    by_class = labels[: len(first)].argsort(stable=True)
    cell = Cell(
        experiment=record.experiment,
        paper_table=settings.paper_table,
        layout=settings.table,
        recipe=record.recipe,
        step=record.step,
        weights_digest=record.weights_digest,
        sampling=sampling,
        extractor=extractor.summary,
        reference=reference.summary,
        scores=scores,
        nfe=sampling.T * passes_per_step(sampling.w),
        preview_classes=[record.class_names[label] for label in labels[by_class].tolist()],
        device=sampler.hardware.name,
        software={"cfg": __version__, "torch": torch.__version__, "torch-fidelity": version("torch-fidelity")},
        seconds=time.monotonic() - started,
        finished=datetime.now(UTC),
    )
    with atomic(path.with_suffix(".png")) as partial:
        tile(torch.stack(first)[by_class].numpy(), len(first)).save(partial)
    with atomic(path.with_suffix(".npz")) as partial:
        np.savez(partial, allow_pickle=False, **residuals)
    cell.write(path)  # Last, because this file is what marks the cell as done.
    return cell
