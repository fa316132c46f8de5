"""All that scoring the cells of trained runs needs. Whatever can be refused is refused here, before the first cell."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import cast

import torch

from cfg_guidance.components.component import Component
from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.data.selection import class_sizes_of
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.cell import ScoredWeights, Scorer
from cfg_guidance.evaluation.extractor import Extractor, ExtractorContext
from cfg_guidance.evaluation.extractors.loading import load_extractor
from cfg_guidance.evaluation.reference import RealImages, Reference, holds_statistics, load_reference
from cfg_guidance.evaluation.scoring import STANDARD
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.fetching import fetched
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.generator import SampleGenerator, rehearse_all
from cfg_guidance.sampling.guides import Guide
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.workflows.parts import (
    announce,
    data_of,
    guide_of,
    models_of,
    refuse_unknown_null,
    sampling_hardware,
    sampling_jobs,
    scoring_precision,
)

Yardsticks = dict[str, tuple[Extractor, Reference]]
"""The runs of an ablation share these, which would otherwise fill the memory."""


@contextmanager
def scorers_of(runs: list[Settings], *, announced: bool = False) -> Iterator[list[Scorer]]:
    """The checkpoints are kept from pruning meanwhile."""
    models = models_of(runs)
    if not announced:
        announce(runs[0], sampling_hardware(runs[0], models[0]))
    with ExitStack() as pins:
        for settings, model in zip(runs, models, strict=True):
            pins.enter_context(
                settings.run.pinned(model.record.step) if model.record and not settings.checkpoint else nullcontext()
            )
        yardsticks: Yardsticks = {}
        yield ranks.first_ahead(lambda: [_scorer(*each, yardsticks) for each in zip(runs, models, strict=True)])


def scoring_jobs(
    settings: Settings, precision: str, model: Definition, guide: Guide | None, class_sizes: list[int] | None
) -> list[SamplingJob]:
    if settings.num_samples < 2:
        raise UserError("num_samples=1 has no covariance, and so no FID. Use 2 or more; the paper uses 50000")
    return sampling_jobs(settings, precision, model, guide, class_sizes)


def rehearsed_jobs(
    settings: Settings, model: Pretrained, guide: Guide | None, device: torch.device
) -> list[SamplingJob]:
    """Those of a sweep that is to run later, or elsewhere, so that its faults show now."""
    precision = scoring_precision(settings, model.record.recipe.train.precision if model.record else "auto")
    sizes = class_sizes_of(model.record, settings.cache) if model.record else model.class_sizes
    refuse_unscorable(settings, model)
    jobs = scoring_jobs(settings, precision, model.definition, guide, sizes)
    rehearse_all(jobs, model.definition, device, has_null=model.has_null_class)
    further_metric(settings)
    return jobs


def refuse_unscorable(settings: Settings, model: Pretrained) -> None:
    if settings.checkpoint and not (settings.reference or settings.data.path or settings.data.public):
        raise UserError(
            f"there is nothing to score {model.summary.name} against. Add reference=<real images, ADM's .npz or "
            "EDM2's .pkl>"
        )
    refuse_unknown_null(model)


def extractor_for(
    settings: Settings, device: torch.device, image_shape: tuple[int, int, int], dataset: Dataset | None
) -> Extractor:
    """With no data set, an extractor that learns from labelled images takes those of the reference."""

    def labelled() -> Dataset:
        if dataset:
            return dataset
        if not settings.reference or holds_statistics(path := fetched(settings.reference)):
            raise UserError(
                "the small classifier learns from labelled images. Give them as data.path=, or in a sweep as reference="
            )
        return prepare(settings.data.model_copy(update={"path": path, "resolution": image_shape[1]}), settings.cache)

    context = ExtractorContext(device, image_shape, labelled, settings.cache)
    return load_extractor(settings.components["extractor"], context)


def further_metric(settings: Settings) -> Component | None:
    metric = settings.components.get("metrics")
    return metric if metric and metric.name not in STANDARD and metric.record else None  # The record imports it now.


def _yardstick(
    settings: Settings, device: torch.device, shape: tuple[int, int, int], dataset: Dataset | None, known: Yardsticks
) -> tuple[Extractor, Reference]:
    component = settings.components["extractor"]
    images = dataset and dataset.summary.digest, settings.reference, settings.reference and settings.data
    if (key := spell([component.name, component.parameters, shape, *images])) not in known:
        extractor = extractor_for(settings, device, shape, dataset)
        reference: Reference
        if source := settings.reference:
            reference = load_reference(source, settings.data, extractor, settings.cache, resize=settings.resize)
        else:
            reference = RealImages(cast(Dataset, dataset), extractor, settings.cache)
        known[key] = extractor, reference
    return known[key]


def _scorer(settings: Settings, model: Pretrained, yardsticks: Yardsticks) -> Scorer:
    refuse_unscorable(settings, model)
    hardware, guide, definition = sampling_hardware(settings, model), guide_of(settings, model), model.definition
    dataset, metric = data_of(settings, model), further_metric(settings)
    sizes = dataset.class_sizes if dataset and definition.classes else model.class_sizes
    jobs = scoring_jobs(settings, hardware.precision, definition, guide, sizes)
    generator = SampleGenerator(model, guide, hardware, jobs, settings.sample_batch)
    extractor, reference = _yardstick(settings, hardware.device, definition.image_shape, dataset, yardsticks)
    about = {
        "experiment": model.record.experiment if model.record else settings.experiment,
        "paper_table": None if settings.checkpoint else settings.paper_table,
        "layout": dict(settings.table),
        "command": settings.command,
    }
    weights, sizes = ScoredWeights.of(settings.run, model), sizes or [1] * definition.labels
    return Scorer(settings.run, weights, generator, extractor, reference, metric, sizes, settings.keep_samples, about)
