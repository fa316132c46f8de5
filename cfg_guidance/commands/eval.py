"""`cfg eval`"""

import json

import torch

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.choice import load_extractor
from cfg_guidance.evaluation.extractor import batched
from cfg_guidance.evaluation.reference import RealImages, load_reference
from cfg_guidance.evaluation.sample_set import SampleSet
from cfg_guidance.evaluation.scoring import score
from cfg_guidance.evaluation.statistics_file import holds_statistics
from cfg_guidance.reporting.notes import score_notes
from cfg_guidance.reporting.table import score_lines
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import choose_hardware
from cfg_guidance.runtime.files import write_text
from cfg_guidance.runtime.store import cache_folder
from cfg_guidance.settings import Settings

FORMAT = 1


def run(settings: Settings) -> None:
    if not (path := settings.samples):
        raise UserError("there is nothing to score. Add samples=<a folder, archive or .npz of images>")
    if not (settings.reference or settings.was_typed("experiment")):
        raise UserError("there is nothing to score against. Add reference=<real images or an .npz>, or experiment=")
    if settings.out and settings.out.suffix.lower() != ".json":
        raise UserError(f"out={settings.out} should end in .json")
    if not settings.was_typed("experiment"):  # The default experiment's grey digits say nothing of these samples.
        settings = _for_photographs(settings)
    hardware = choose_hardware(settings, "fp32")
    say(f"Scoring {path.name} on {hardware.name}")
    samples = SampleSet(path, settings.data, resize=settings.was_typed("data.resolution"))

    def real_images() -> Dataset:
        if settings.reference and holds_statistics(settings.reference):
            raise UserError(f"the small classifier learns from labelled images, not from {settings.reference}")
        data = samples.data.model_copy(update={"path": settings.reference}) if settings.reference else settings.data
        if data.resolution != samples.data.resolution:
            raise UserError(
                f"the samples have {samples.data.resolution} px, and experiment={settings.experiment} has "
                f"{data.resolution}. Name their experiment, or give a reference="
            )
        return prepare(data, cache_folder(settings), need_labels=settings.extractor.network == "classifier")

    extractor = load_extractor(settings, hardware.device, real_images)
    if settings.reference:
        reference = load_reference(settings.reference, samples.data, extractor, settings)
    else:
        reference = RealImages(real_images(), extractor, cache_folder(settings))
    measured = extractor.measure(batched(samples.images(), extractor.batch_size))
    scores, _ = score(measured, torch.tensor(samples.labels), reference, hardware.device, any_order=True)

    notes = score_notes(scores, extractor.summary, reference.summary)
    notes += [f"The reference's resize recipe is {reference.summary.recipe}."]
    notes += [f"Skipped {problem}" for problem in samples.problems]
    say(f"{len(samples.labels):,} samples of {samples.data.resolution} px, by {extractor.summary.name}")
    say("\n".join([*score_lines(scores), *notes]))
    if settings.out:
        result = {"format": FORMAT, **scores.columns(), "num_samples": len(samples.labels)} | {
            "samples": path.name,
            "resolution": samples.data.resolution,
            "extractor": extractor.summary.name,
            "extractor_digest": extractor.summary.digest,
            "reference": reference.summary.model_dump(),
            "notes": notes,
        }
        write_text(settings.out, json.dumps(result, indent=2) + "\n")


def _for_photographs(settings: Settings) -> Settings:
    data = settings.data.model_dump() | ({} if settings.was_typed("data.channels") else {"channels": 3})
    network = settings.extractor.network if "extractor" in settings.typed else "inception"
    return settings.with_typed({"data": data, "extractor": {"network": network, "weights": settings.extractor.weights}})
