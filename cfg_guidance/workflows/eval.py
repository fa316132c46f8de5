"""`cfg eval`"""

import json
from typing import cast

import torch

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.selection import load_data
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.reference import RealImages, Reference, load_reference
from cfg_guidance.evaluation.sample_set import SampleSet
from cfg_guidance.evaluation.scoring import Comparison
from cfg_guidance.reporting.notes import recipe_notes, score_notes
from cfg_guidance.reporting.results import with_more_scores
from cfg_guidance.reporting.table import score_lines
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.files import MARK
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.outputs import check_out, written_out
from cfg_guidance.workflows.parts import hardware_for
from cfg_guidance.workflows.scorers import extractor_for, further_metric

FORMAT = 1


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    if not (path := settings.samples):
        raise UserError("there is nothing to score. Add samples=<a folder, archive or .npz of images>")
    if settings.out and settings.out.suffix.lower() != ".json":
        raise UserError(f"out={settings.out} should end in .json")
    if settings.out:
        check_out(settings.out, settings.keys)
    hardware = hardware_for(settings, "fp32")
    say(f"Scoring {path.name} on {hardware.name}")
    own, metric = ranks.first_ahead(lambda: _experiments_data(settings)), further_metric(settings)
    samples = SampleSet(path, settings.other_images, resize=settings.resize)
    say("\n".join(samples.account))
    data = settings.data.model_copy(update={"resolution": samples.data.resolution})
    extractor, reference = ranks.first_ahead(lambda: _extractor_and_reference(settings, data, own, hardware.device))
    _ = reference.measured  # Now, so that every rank takes a share of it.
    measured = samples.measure(extractor)
    if not measured:
        return
    comparison = Comparison(measured, torch.tensor(samples.labels), reference)
    scores, more = comparison.standard()[0], {metric.name: comparison.more(metric)[0]} if metric else {}

    notes = score_notes(scores, extractor.summary, reference.summary)
    if samples.scale:
        notes.append(f"The samples' values were scaled to 8 bits from the range {samples.scale}.")
    if samples.resized:
        notes.append(f"The samples were cropped and resized to {samples.data.resolution} px ({samples.data.resize}).")
    notes += recipe_notes(reference.summary, own.summary.resizing) if own else [_recipe_unknown(reference)]
    notes += [f"Skipped {problem}" for problem in samples.problems]
    say(f"{len(samples.labels):,} samples of {samples.data.resolution} px, by {extractor.summary.name}")
    say("\n".join([*score_lines(scores, more), *notes]))
    if settings.out:
        protocol = {
            "samples": path.name,
            "num_samples": len(samples.labels),
            **samples.data.model_dump(include={"resolution", "channels", "resize", "upright", "alpha"}),
            "samples_range": samples.scale or None,
            "samples_resized": samples.resized,
            "extractor": extractor.summary.name,
            "extractor_digest": extractor.summary.digest,
            "reference": reference.summary.model_dump(),
        }
        result = {"written_by": MARK, "format": FORMAT, **scores.columns(), **protocol, "notes": notes}
        with written_out(settings.out) as file:
            file.write_text(json.dumps(with_more_scores(result, more), indent=2) + "\n", encoding="utf-8")


def _experiments_data(settings: Settings) -> Dataset | None:
    """As a sweep of the experiment would have it."""
    record = settings.run.newest_record() if settings.has_experiment else None
    has_data = record or settings.data.path or settings.data.public or not settings.reference
    return (
        load_data(settings.data_choice, record, settings.run.folder) if settings.has_experiment and has_data else None
    )


def _extractor_and_reference(
    settings: Settings, data: DataOptions, own: Dataset | None, device: torch.device
) -> tuple[Extractor, Reference]:
    """`data` is the shape of the samples, and `own` the experiment's data if one was named."""
    cache, path = settings.cache, settings.reference
    if own and own.summary.resolution != data.resolution:
        raise UserError(
            f"the samples have {data.resolution} px, and {settings.name} has {own.summary.resolution}. "
            "Name their own experiment, or none and a reference="
        )
    if not path and not own:
        raise UserError("there is nothing to score against. Add reference=<real images or an .npz>, or experiment=")
    extractor = extractor_for(settings, device, (data.channels, data.resolution, data.resolution), own)
    if path:
        return extractor, load_reference(path, data, extractor, cache, resize=settings.resize)
    return extractor, RealImages(cast(Dataset, own), extractor, cache)


def _recipe_unknown(reference: Reference) -> str:
    return f"The reference's resize recipe is {reference.summary.recipe}: a model trained on another departs from it."
