"""`cfg analyze`"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, cast, get_args

import torch
from PIL.Image import Image

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.errors import UserError
from cfg_guidance.reporting.studies import study_tables
from cfg_guidance.reporting.terminal import print_table
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.files import atomic
from cfg_guidance.runtime.locks import locked
from cfg_guidance.sampling.generator import SampleGenerator
from cfg_guidance.sampling.guides import Guide, load_guide
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.folders import content_key, studies_folder
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.studies import Study, StudyRecord, StudyResult
from cfg_guidance.studies import gradient, implicit, likelihood, price, tilt
from cfg_guidance.studies.studied_model import StudiedModel, StudyInputs
from cfg_guidance.workflows.parts import (
    announce,
    data_of,
    guide_of,
    models_of,
    opener_of,
    refuse_unknown_null,
    sampling_hardware,
    sampling_jobs,
)
from cfg_guidance.workflows.scorers import extractor_for

OF_A_MODEL = {"gradient": gradient, "implicit": implicit, "likelihood": likelihood, "price": price}
SAMPLES, SAMPLES_A_CLASS = 500, 10
Measure = Callable[[], tuple[StudyResult, Image | None]]


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    names = settings.study or list(get_args(Study))
    studied = _studied(settings) if OF_A_MODEL.keys() & set(names) else None
    if studied:
        announce(settings, studied.hardware)
        for name in [name for name in names if name in OF_A_MODEL]:
            if reason := OF_A_MODEL[name].lacks(studied):
                if settings.study:
                    raise UserError(f"study={name} {reason}")
                say(f"Leaving out study={name}, which {reason}")
                names.remove(name)
    folder = studies_folder(settings.folder)
    # Two commands take turns, since they share the samples.
    with locked(folder / ".lock"), studied.held() if studied else nullcontext():
        # All that can be refused is refused before the first study.
        work = {name: _work(name, settings, studied) for name in names}
        for name, (key, measure) in work.items():
            path = folder / f"{name}_{key}.json"
            if not (done := path.exists()):
                _measure(name, path, measure, studied if name in OF_A_MODEL else None)
            record = StudyRecord.read(path)
            say(f"\n{record.findings.title} ({'done before' if done else f'{record.seconds:.0f} s'})")
            for table in study_tables(record):
                print()
                print_table(table)
    say("\n`cfg table` puts them in report.html, with their figures.")


def _studied(settings: Settings) -> StudiedModel:
    (model,) = models_of([settings])
    refuse_unknown_null(model)
    hardware, rule = sampling_hardware(settings, model), settings.components["guidance"]
    usual = min(settings.num_samples, max(SAMPLES, SAMPLES_A_CLASS * model.definition.labels))
    settings = settings.model_copy(update={"num_samples": settings.study_samples or usual, "w": sorted(settings.w)})
    if settings.num_samples < 2 or len(settings.T) > 1 or len(settings.seed) > 1:
        raise UserError("the studies take one T, one seed, and num_samples of 2 or more. Name them")

    def dataset() -> Dataset | None:
        if found := data_of(settings, model):
            found.verify()
        return found

    def generator() -> SampleGenerator:
        guide = guide_of(settings, model)
        jobs = sampling_jobs(settings, hardware.precision, model.definition, guide, None)
        return SampleGenerator(model, guide, hardware, jobs, settings.sample_batch)

    def noisy_classifier() -> Guide | None:
        given = settings.guide if rule.traits.get("_guide_") == "classifier" else None
        beside = [] if settings.checkpoint else settings.run.classifier.checkpoints()
        if not (path := given or next(iter(beside), None)) or not model.has_null_class:
            return None
        return load_guide(
            PACKAGED.component("guidance", "classifier"), path, opener_of(settings), model.definition, model
        )

    def held_out() -> Dataset | None:
        return (
            prepare(settings.data.model_copy(update={"path": settings.heldout}), settings.cache)
            if settings.heldout
            else None
        )

    inputs = StudyInputs(
        dataset=(loaded := cache(dataset)),
        generator=cache(generator),
        extractor=cache(lambda: extractor_for(settings, hardware.device, model.definition.image_shape, loaded())),
        noisy_classifier=cache(noisy_classifier),
        held_out=cache(held_out),
        optimizer=lambda: settings.catalogue.recorded(
            "optimizer", cast(CheckpointRecord, model.record).recipe.optimizer
        ),
    )
    options: dict[str, Any] = {
        key: getattr(settings, key) for key in ("run", "cache", "heldout", "sample_batch", "keep_samples")
    }
    options |= {
        "ws": settings.w,
        "seed": settings.seed[0],
        "count": settings.num_samples,
        "sized": bool(settings.study_samples),
    }
    guide = guide_of(settings, model) if settings.guide and "_guide_" not in rule.traits else None
    return StudiedModel(model, guide if guide and guide.summary.gives_null else None, hardware, inputs, **options)


def _work(name: str, settings: Settings, studied: StudiedModel | None) -> tuple[str, Measure]:
    """The key of a study's result, and how to get that."""
    if studied and (study := OF_A_MODEL.get(name)):
        return content_key(studied.model.key, study.inputs(studied), *studied.inputs()), partial(study.measure, studied)
    ws, seed = sorted(settings.w), settings.seed[0]
    return content_key(ws, seed), partial(tilt.measure, ws, seed)


def _measure(name: Study, path: Path, measure: Measure, studied: StudiedModel | None) -> None:
    started = time.monotonic()
    with torch.no_grad():
        findings, picture = measure()
    if picture:
        with atomic(path.with_suffix(".png")) as partial_file:
            picture.save(partial_file)
    StudyRecord(
        study=name,
        findings=findings,
        model=studied.weights.recipe.label if studied else None,
        step=studied.weights.step if studied and studied.recipe else None,
        weights_digest=studied.model.key if studied else None,
        device=studied.hardware.name if studied else "cpu",
        seconds=time.monotonic() - started,
        finished=datetime.now(UTC),
    ).write(path)
