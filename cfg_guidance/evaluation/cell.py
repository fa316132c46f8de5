"""Scoring one cell of a table: its shards stream into features, and a few are kept to look at."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cfg_guidance import __version__
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.method import cost_each, passes_each
from cfg_guidance.evaluation.reference import Reference
from cfg_guidance.evaluation.scoring import score
from cfg_guidance.reporting.grids import tile
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.files import atomic
from cfg_guidance.runtime.records import Cell, CheckpointRecord, Sampling
from cfg_guidance.runtime.shards import Shards
from cfg_guidance.settings import Settings

PREVIEW_SAMPLES = 10


@dataclass(frozen=True)
class Scorer:
    """What the cells of one checkpoint share."""

    record: CheckpointRecord
    settings: Settings
    hardware: Hardware
    extractor: Extractor
    reference: Reference


def score_cell(path: Path, shards: Shards, sampling: Sampling, labels: Tensor, scorer: Scorer) -> None:
    record, settings, extractor, reference = scorer.record, scorer.settings, scorer.extractor, scorer.reference
    first: list[Tensor] = []
    seconds: list[float] = []

    def samples() -> Iterator[Tensor]:
        for shard in shards:
            first.extend(shard["pixels"][: PREVIEW_SAMPLES - len(first)].clone())
            seconds.append(float(shard["seconds"]))
            yield shard["pixels"]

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
        nfe=passes_each(sampling),
        cost=cost_each(sampling),
        preview_classes=[record.class_names[label] for label in labels[by_class].tolist()],
        device=scorer.hardware.name,
        software={"cfg": __version__, "torch": torch.__version__, "torch-fidelity": version("torch-fidelity")},
        seconds=sum(seconds) + time.monotonic() - started,
        finished=datetime.now(UTC),
    )
    with atomic(path.with_suffix(".png")) as partial:
        tile(torch.stack(first)[by_class].numpy(), len(first)).save(partial)
    with atomic(path.with_suffix(".npz")) as partial:
        np.savez(partial, allow_pickle=False, **residuals)
    cell.write(path)  # Last, because this file is what marks the cell as done.
