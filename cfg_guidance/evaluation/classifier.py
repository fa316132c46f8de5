"""The classifier extractor: trained once for a data set, then kept in the cache."""

import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.evaluation.extractor import Extractor, Features
from cfg_guidance.networks.classifier import FEATURES, Classifier
from cfg_guidance.runtime.console import progress, say
from cfg_guidance.runtime.records import ExtractorSummary
from cfg_guidance.runtime.tensor_files import cached_tensors, digest_tensors
from cfg_guidance.training.batches import batch_rows

FORMAT = 1
BATCH_SIZE, EPOCHS, MOST_STEPS = 128, 20, 2000
MOST_HELD_OUT = 5000


def load_classifier(dataset: Dataset, cache: Path, device: torch.device) -> Extractor:
    data = dataset.summary
    torch.manual_seed(0)
    network = Classifier(resolution=data.resolution, image_channels=data.channels, num_classes=data.classes)
    network.to(device)
    path = cache / "classifiers" / f"v{FORMAT}-{data.digest[:16]}.safetensors"
    weights = cached_tensors(path, lambda: _fit(network, dataset, device))
    network.load_state_dict(weights)
    digest = digest_tensors(weights)
    summary = ExtractorSummary(name=f"small classifier {digest[:8]}", digest=digest, standard=False)
    network.eval()
    return Extractor(lambda pixels: Features(*network(pixels)), summary, FEATURES, device, batch_size=256)


def _fit(network: Classifier, dataset: Dataset, device: torch.device) -> dict[str, Tensor]:
    def batch(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(dataset.images(rows)).to(device), torch.from_numpy(dataset.labels[rows]).to(device)

    count = len(dataset.labels)
    shuffled = batch_rows(0, batch_size=count, images=count, seed=0)
    held_out, kept = np.split(shuffled, [min(math.ceil(count / 10), MOST_HELD_OUT)])
    steps = min(MOST_STEPS, math.ceil(EPOCHS * len(kept) / BATCH_SIZE))
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with progress("Classifier", steps, "step") as bar:
        for step in range(steps):
            pixels, labels = batch(kept[batch_rows(step, batch_size=BATCH_SIZE, images=len(kept), seed=0)])
            F.cross_entropy(network(pixels)[1], labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            bar.update()

    network.eval()
    with torch.no_grad():
        parts = map(batch, np.array_split(held_out, math.ceil(len(held_out) / BATCH_SIZE)))
        right = sum(int((network(pixels)[1].argmax(dim=1) == labels).sum()) for pixels, labels in parts)
    say(f"Trained the scoring classifier: {right / len(held_out):.1%} right on {len(held_out):,} held-out images")
    return network.state_dict()
