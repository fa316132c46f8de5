"""Labelled images that a model was not trained on, with that model."""

from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.data.batches import batch_rows
from cfg_guidance.data.cache import Dataset
from cfg_guidance.diffusion.context import Model
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractors.classifier import split_rows
from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.store.classes import pair_classes
from cfg_guidance.store.records import Recipe
from cfg_guidance.studies.studied_model import StudiedModel
from cfg_guidance.training.loop import build_trainer

CHEAP_TRAINING = 5e9
"""Activations times images: about two minutes on a CPU."""


class HeldOut(NamedTuple):
    model: Model
    pixels: Tensor
    labels: Tensor
    description: str


def twin_is_cheap(studied: StudiedModel) -> bool:
    if not (recipe := studied.recipe) or recipe.init:
        return False
    return studied.weights.step * recipe.train.batch_size * studied.definition.footprint.activations <= CHEAP_TRAINING


def model_labels(studied: StudiedModel, dataset: Dataset) -> np.ndarray:
    """The model's number for each class of the held-out set."""
    what = f"heldout={studied.heldout}"
    places = pair_classes(dataset.classes, studied.model.classes, what)
    if None in places:
        raise UserError(
            f"{what} has classes that cannot be paired with the model's, such as "
            f"{dataset.class_names[places.index(None)]}. Name them as the model does: "
            f"{', '.join(studied.model.names[:3])} and so on"
        )
    return np.array(places)


def from_set(studied: StudiedModel, dataset: Dataset, count: int) -> HeldOut:
    """Any that is also a training image is left out."""
    numbers = model_labels(studied, dataset)
    order = batch_rows(0, batch_size=len(dataset.labels), images=len(dataset.labels), seed=studied.seed)
    if studied.dataset:
        is_trained_on = np.isin(dataset.hashes[dataset.rows[order]], studied.dataset.hashes)
        order = order[~is_trained_on]
    rows = order[:count]
    if len(rows) < 2:
        raise UserError(
            f"heldout={studied.heldout} holds the training images. Give images that the model has not seen, such as a "
            "test split"
        )
    pixels, labels = torch.from_numpy(dataset.images(rows)), torch.from_numpy(numbers[dataset.labels[rows]])
    return HeldOut(
        studied.eps,
        pixels,
        labels,
        f"{len(rows):,} images of {dataset.summary.source}"
        + " that are not in the training data" * bool(studied.dataset),
    )


def from_twin(studied: StudiedModel, count: int) -> HeldOut:
    """The run saw every image, so its recipe is trained again without those that the scoring classifier never saw."""
    recipe, dataset, steps = cast(Recipe, studied.recipe), cast(Dataset, studied.dataset), studied.weights.step
    held_out, kept = split_rows(len(dataset.labels))
    definition, hardware = studied.model.definition, studied.hardware.at(recipe.train.precision)
    trainer = build_trainer(
        recipe, definition, studied.load.optimizer(), hardware, steps, recipe.train.batch_size, None
    )

    def batch(rows: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(each) for each in (dataset.images(rows), dataset.labels[rows])]

    with progress("Training a twin", steps, "step") as bar, torch.enable_grad():
        for step in counted(range(steps), bar):
            rows = kept[batch_rows(step, batch_size=recipe.train.batch_size, images=len(kept), seed=recipe.train.seed)]
            trainer.update(*(each.to(trainer.device) for each in batch(rows)))
    pixels, labels = batch(held_out[:count])
    description = (
        f"{len(labels):,} of the data's images, by a twin of the model that was trained in the same way but without "
        f"{len(held_out):,} images, these among them. To score the run itself, add "
        "heldout=<images that it has not seen>"
    )
    trainer.ema.freeze()
    return HeldOut(studied.in_batches(trainer.averaged), pixels, labels, description)
