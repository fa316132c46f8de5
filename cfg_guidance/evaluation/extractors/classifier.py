"""The classifier extractor: trained once for a data set, then kept in the cache."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from joblib import cpu_count
from torch import Tensor

from cfg_guidance.data.batches import batch_rows
from cfg_guidance.data.cache import Dataset
from cfg_guidance.evaluation.extractor import Extractor, ExtractorContext, Features
from cfg_guidance.networks.classifier import FEATURES, Classifier
from cfg_guidance.runtime.console import counted, progress, warn
from cfg_guidance.runtime.device import threads
from cfg_guidance.store.cells import ExtractorSummary
from cfg_guidance.store.records import DataSummary
from cfg_guidance.store.tensor_files import cached_tensors, digest_tensors

FORMAT = VERSION = 1
BATCH_SIZE, EPOCHS, MOST_STEPS = 128, 20, 2000
FEWEST_STEPS = 150
"""The epochs of a small set would be a handful of steps, which leave the network nearly untrained."""
MOST_HELD_OUT = 5000


def classifier(context: ExtractorContext) -> Extractor:
    dataset, (channels, resolution, _) = context.labelled(), context.image_shape
    if dataset and (not context.planned_classes or classifier_path(context.cache, dataset.summary).exists()):
        return load_classifier(dataset, context.cache, context.device)
    network = Classifier(resolution=resolution, image_channels=channels, num_classes=context.planned_classes or 1)
    return _as_extractor(network, "the small classifier, not trained yet", "", context.device)


def classifier_path(cache: Path, data: DataSummary) -> Path:
    return cache / "classifiers" / f"v{FORMAT}-{data.digest[:16]}.safetensors"


def load_classifier(dataset: Dataset, cache: Path, device: torch.device) -> Extractor:
    data = dataset.summary
    torch.manual_seed(0)
    network = Classifier(resolution=data.resolution, image_channels=data.channels, num_classes=data.classes)
    weights = cached_tensors(classifier_path(cache, data), lambda: _fit(network.to(device), dataset, device))
    network.load_state_dict(weights)
    digest = digest_tensors(weights)
    return _as_extractor(network, f"small classifier {digest[:8]}", digest, device)


def steps_for(images: int) -> int:
    return min(MOST_STEPS, max(FEWEST_STEPS, math.ceil(EPOCHS * (images - _held_out(images)) / BATCH_SIZE)))


def split_rows(images: int) -> list[np.ndarray]:
    """The rows that the classifier never sees, and those that it learns from."""
    return np.split(batch_rows(0, batch_size=images, images=images, seed=0), [_held_out(images)])


def updater(network: Classifier, steps: int) -> Callable[[Tensor, Tensor], None]:
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def update(pixels: Tensor, labels: Tensor) -> None:
        F.cross_entropy(network(pixels)[1], labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    return update


def _as_extractor(network: Classifier, name: str, digest: str, device: torch.device) -> Extractor:
    network.to(device).eval()
    summary = ExtractorSummary(name=name, digest=digest, standard=False)
    return Extractor(lambda pixels: Features(*network(pixels)), summary, FEATURES, device, batch_size=256)


def _held_out(images: int) -> int:
    return min(math.ceil(images / 10), MOST_HELD_OUT)


def _fit(network: Classifier, dataset: Dataset, device: torch.device) -> dict[str, Tensor]:
    def batch(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(dataset.images(rows)).to(device), torch.from_numpy(dataset.labels[rows]).to(device)

    dataset.verify()
    count = len(dataset.labels)
    held_out, kept = split_rows(count)
    batch_size = min(BATCH_SIZE, max(2, len(kept)))
    update = updater(network, steps := steps_for(count))
    # On every core, even in one rank of several: another number of threads would give another network.
    with (
        threads(cpu_count(only_physical_cores=True)),
        torch.enable_grad(),
        progress("Classifier", steps, "step") as bar,
    ):
        for step in counted(range(steps), bar):
            update(*batch(kept[batch_rows(step, batch_size=batch_size, images=len(kept), seed=0)]))

    network.eval()
    with torch.no_grad():
        parts = map(batch, np.array_split(held_out, math.ceil(len(held_out) / BATCH_SIZE)))
        right = sum(int((network(pixels)[1].argmax(dim=1) == labels).sum()) for pixels, labels in parts)
    warn(f"Trained the scoring classifier: {right / len(held_out):.1%} right on {len(held_out):,} held-out images")
    return network.state_dict()
