"""The implicit classifier p(c|x) ∝ p(x|c) p(c): how well it classifies, and where it points."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cfg_guidance.diffusion.bound import denoising_errors
from cfg_guidance.diffusion.context import Context, Model
from cfg_guidance.diffusion.guidance.classifier_gradient import log_probability_gradient
from cfg_guidance.diffusion.noise import Noise
from cfg_guidance.evaluation.extractors.classifier import load_classifier
from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.sampling.guides import Guide
from cfg_guidance.store.studies import Sheet, SheetEntry, StudyResult
from cfg_guidance.studies import heldout
from cfg_guidance.studies.gradient import LEVELS
from cfg_guidance.studies.studied_model import StudiedModel, mean_of, percent_of

BETWEEN, NOISE_LEVELS = (-8.0, 8.0), 16
PAIRS, FEWEST_IMAGES, ANGLE_IMAGES = 5000, 100, 100
"""Each image is denoised once for every class, so the images are as many as make that many pairs."""
NEEDS_IMAGES = "needs labelled images that the model was not trained on. Add heldout=<a test or validation split>"


def lacks(studied: StudiedModel) -> str | None:
    if not studied.definition.classes:
        return "needs classes, and this model is unconditional"
    return None if studied.heldout or heldout.twin_is_cheap(studied) else NEEDS_IMAGES


def inputs(studied: StudiedModel) -> object:
    held_out, noisy = studied.load.held_out(), studied.load.noisy_classifier()
    if held_out:
        heldout.model_labels(studied, held_out)  # Refused now, even if a result is stored.
    given = [held_out and held_out.summary.digest, noisy and noisy.summary.digest]
    return *given, _count(studied), studied.seed, studied.hardware.precision


def measure(studied: StudiedModel) -> tuple[StudyResult, None]:
    held_out, device, classes = studied.load.held_out(), studied.hardware.device, studied.classes
    images = (
        heldout.from_set(studied, held_out, _count(studied))
        if held_out
        else heldout.from_twin(studied, _count(studied))
    )
    sizes = studied.dataset.class_sizes if studied.dataset else studied.model.class_sizes or [1] * classes
    log_prior, between = torch.from_numpy(np.log(sizes)).to(device), studied.definition.spacing.narrowed(*BETWEEN)
    parts = torch.arange(len(images.labels)).split(max(1, studied.batch_size // classes))
    with progress("Classifying", len(parts), "batch") as bar:
        logits = [
            class_logits(images.model, studied.encoded(images.pixels[part]), studied.noise(part), log_prior, between)
            for part in counted(parts, bar)
        ]
    found = dict(
        zip(
            ["Implicit, by the bound", "Implicit, weighted as in training"], torch.cat(logits, dim=1).cpu(), strict=True
        )
    )
    if studied.dataset:
        scorer = load_classifier(studied.dataset, studied.cache, device)
        found[scorer.summary.name] = cast(Tensor, scorer.measure([images.pixels]).logits)
    rows: list[list[SheetEntry]] = [
        [name, percent_of(each.argmax(dim=1) == images.labels)] for name, each in found.items()
    ]
    sheets = [Sheet(title="Accuracy on unseen images", header=["Classifier", "Right, %"], rows=rows)]
    notes = [
        f"On {images.description}.",
        f"Each image is noised at {NOISE_LEVELS} levels, with λ from {between[0]:.3g} to {between[1]:.3g}, and "
        f"denoised once for each class. Guessing would get {100 / classes:.3g}% right.",
    ]
    if noisy := studied.load.noisy_classifier():
        sheets.append(_angles(studied, noisy))
        notes.append(
            f"The angle is to the gradient of {noisy.summary.name}, at noised {studied.typical_name}. "
            "With exact scores it is 0; unrelated directions give 90."
        )
    else:
        notes.append(
            "The angle to a real classifier's gradient is left out. It needs a model with p_uncond above 0, and the "
            "classifier that `cfg train network=classifier` trains."
        )
    return StudyResult(title="The implicit classifier", sheets=sheets, notes=notes), None


def class_logits(
    model: Model, x: Tensor, noise: Noise, log_prior: Tensor, between: tuple[float, float] = BETWEEN
) -> Tensor:
    """log p(x|c) + log p(c) up to a constant, as 2 × images × classes: by the bound, and by the training loss."""
    labels = torch.arange(len(log_prior), device=x.device).expand(len(x), -1)
    errors, logsnr = denoising_errors(model, x, labels, noise, between=between, levels=NOISE_LEVELS)
    weights = torch.stack([torch.ones_like(logsnr), 1 / torch.cosh(logsnr / 2)])  # Training's p(λ) is that sech.
    return log_prior - (between[1] - between[0]) * (weights[..., None] * errors).mean(dim=2) / 2


def angle(context: Context, z: Tensor, logsnr: Tensor) -> Tensor:
    """In degrees, between the directions in which the paper's rule and a classifier would guide each image."""
    cond, uncond = context.pair(z, logsnr)
    by_classifier = -log_probability_gradient(context, z, logsnr)
    return (
        F.cosine_similarity((cond - uncond).flatten(1), by_classifier.flatten(1), eps=1e-30)
        .clamp(-1, 1)
        .acos()
        .rad2deg()
    )


def _angles(studied: StudiedModel, noisy: Guide) -> Sheet:
    rows: list[list[SheetEntry]] = []
    for logsnr in studied.within_range(LEVELS):
        batches = studied.for_gradients(logsnr, studied.at_most(ANGLE_IMAGES), noisy)
        rows.append([float(logsnr), mean_of(torch.cat([angle(context, z, logsnr) for z, context in batches]))])
    return Sheet(title="Angle between the two guidance directions", header=["λ", "Degrees"], rows=rows, plot="apart")


def _count(studied: StudiedModel) -> int:
    return studied.at_most(max(FEWEST_IMAGES, PAIRS // studied.classes))
