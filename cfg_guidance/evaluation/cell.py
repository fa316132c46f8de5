"""Scoring one cell of a table: its samples stream into features, and a few are kept to look at."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.components.component import Component
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.reference import Reference
from cfg_guidance.evaluation.scoring import Comparison, yardstick_of
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.reporting.grids import tile
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.files import atomic
from cfg_guidance.runtime.version import __version__
from cfg_guidance.sampling.class_shares import is_uneven, sample_labels, shares_of
from cfg_guidance.sampling.generator import SampleGenerator, SampleReader, samples_place
from cfg_guidance.sampling.guides import relative_cost
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.store.cells import PLAIN, Cell
from cfg_guidance.store.folders import LONE, Run, metric_path
from cfg_guidance.store.records import LoneModel, Recipe
from cfg_guidance.store.shards import Shards

PREVIEW_COLUMNS, PREVIEW_ROWS, PREVIEW_HEIGHT = 10, 4, 128


class ScoredWeights(NamedTuple):
    """As a cell records them."""

    recipe: Recipe | LoneModel
    step: int
    weights_digest: str

    @classmethod
    def of(cls, run: Run, model: Pretrained) -> "ScoredWeights":
        if model.record and run.label != LONE:
            return cls(model.record.recipe, model.record.step, model.key)
        return cls(model.as_lone(), 0, model.key)

    @property
    def image_values(self) -> int:
        return math.prod(self.recipe.image_shape)


@dataclass(frozen=True)
class Scorer:
    """What the cells of one set of weights share."""

    run: Run
    weights: ScoredWeights
    generator: SampleGenerator
    extractor: Extractor
    reference: Reference
    metric: Component | None
    """Beside the standard ones."""
    class_sizes: list[int]
    keep_samples: bool
    about: dict[str, Any]
    """The fields of a cell that only the command knows."""

    def shares(self, job: SamplingJob) -> list[int]:
        return shares_of(job.sampling.class_shares, len(self.class_sizes), self.class_sizes)

    def results(self, job: SamplingJob) -> list[Path]:
        return results_of(self.run, job, self.weights, yardstick_of(self.extractor, self.reference), self.metric)

    def workplace(self, job: SamplingJob) -> Path:
        return workplace_of(self.run, self.weights.step, self.results(job))

    def labels(self, job: SamplingJob) -> Callable[[int], Tensor]:
        return partial(sample_labels, shares=self.shares(job), seed=job.sampling.seed)

    def samples(self, job: SamplingJob) -> Shards:
        folder = cells_samples(self.run, job, self.weights, self.results(job), keep=self.keep_samples)
        return self.generator.shards(folder, job, self.labels(job))

    def announce(self) -> None:
        job = max((job.sampling for job in self.generator.jobs), key=lambda job: abs(job.w))
        recipe, step, _ = self.weights
        model = f"{self.run.label} at step {step:,}" if isinstance(recipe, Recipe) else recipe.label
        method = "" if job.method == PLAIN else f", {job.method}"
        say(f"{model}{method}, {job.sampler_label} sampler, scored by {self.extractor.summary.name}")


def results_of(
    run: Run, job: SamplingJob, weights: ScoredWeights, yardstick: list[str], metric: Component | None
) -> list[Path]:
    """The cell's file, and that of its further metric. It is done when they are there."""
    cell = run.cell_path(job.sampling, weights.weights_digest, yardstick)
    return [cell, metric_path(cell, metric.record)] if metric else [cell]


def workplace_of(run: Run, step: int, results: list[Path]) -> Path:
    """A folder that is there while those results are unfinished."""
    return run.shards_of(step) / "+".join(path.stem for path in results)


def cells_samples(run: Run, job: SamplingJob, weights: ScoredWeights, results: list[Path], *, keep: bool) -> Path:
    own, kept = workplace_of(run, weights.step, results), run.samples_folder(job.sampling, weights.weights_digest)
    is_begun = any(own.glob("v*"))  # Before format 3, every cell was drawn there.
    return own if is_begun else samples_place(kept, own, job.sampling.num_samples, keep=keep)


def score_cell(scorer: Scorer, job: SamplingJob, shards: Shards) -> None:
    sampling, weights, generator = job.sampling, scorer.weights, scorer.generator
    labels, (path, *further) = scorer.labels(job)(sampling.num_samples), scorer.results(job)
    drawn, shown, kept = SampleReader(shards), _previewed(labels, weights.recipe.image_shape[1]), dict[int, Tensor]()

    def samples() -> Iterator[Tensor]:
        start = 0
        for pixels in drawn:
            kept.update(
                {i: pixels[i - start].clone() for i in shown.flatten().tolist() if 0 <= i - start < len(pixels)}
            )
            start += len(pixels)
            yield pixels

    started = time.monotonic()
    comparison = Comparison(scorer.extractor.measure(samples()), labels, scorer.reference, scorer.shares(job))
    if not path.exists():
        scores, residuals = comparison.standard()
        usage = drawn.usage if drawn.usage.images else generator.usage[job]
        ratio = relative_cost(generator.guide if sampling.guide else None, generator.model.definition)
        names = generator.model.names if generator.model.definition.classes else [""]
        with atomic(path.with_suffix(".png")) as partial_file:
            tile(torch.stack([kept[i] for i in shown.flatten().tolist()]).numpy(), shown.shape[1]).save(partial_file)
        _save_residuals(path, residuals)
        Cell(
            **scorer.about,
            **weights._asdict(),
            sampling=sampling,
            extractor=scorer.extractor.summary,
            reference=scorer.reference.summary,
            scores=scores,
            nfe=usage.nfe,
            cost=usage.cost(ratio),
            preview_classes=[names[label] for label in labels[shown[0]].tolist()],
            uneven_data=is_uneven(scorer.class_sizes),
            device=generator.hardware.name,
            software={"cfg": __version__, "torch": torch.__version__, "torch-fidelity": version("torch-fidelity")},
            seconds=drawn.seconds + time.monotonic() - started,
            finished=datetime.now(UTC),
        ).write(path)  # Last, because this file is what marks the cell as done.
    if scorer.metric:
        result, shares = comparison.more(scorer.metric)
        _save_residuals(further[0], {} if shares is None else {"value": shares})
        result.write(further[0])


def _save_residuals(record: Path, residuals: dict[str, np.ndarray]) -> None:
    with atomic(record.with_suffix(".npz")) as partial_file:
        np.savez(partial_file, allow_pickle=False, **residuals)


def _previewed(labels: Tensor, side: int) -> Tensor:
    """The numbers of the samples in a cell's picture, as rows in which each column keeps its class."""
    by_class = [each.tolist() for each in labels.argsort(stable=True).split(labels.bincount().tolist())]
    # The classes take turns, so that a rare one is seen too.
    turns = sorted((turn, number) for each in by_class for turn, number in enumerate(each[:PREVIEW_COLUMNS]))
    columns = sorted(int(labels[number]) for _, number in turns[:PREVIEW_COLUMNS])
    left, height = list(map(iter, by_class)), max(1, min(PREVIEW_ROWS, PREVIEW_HEIGHT // side))
    rows = [[next(left[label], None) for label in columns] for _ in range(height)]
    return torch.tensor([row for row in rows if None not in row])
