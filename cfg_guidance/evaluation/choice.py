"""The extractor that the settings name."""

from collections.abc import Callable
from pathlib import Path

import torch

from cfg_guidance.data.cache import Dataset
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.classifier import load_classifier
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.runtime.store import cache_folder
from cfg_guidance.settings import Settings


def load_extractor(settings: Settings, device: torch.device, labelled: Callable[[], Dataset]) -> Extractor:
    """`labelled` gives the data that the small classifier learns from."""
    network, weights = settings.extractor.network, settings.extractor.weights
    if network == "classifier":
        if weights:
            raise UserError("the small classifier takes no extractor.weights. Add extractor=inception or dinov2")
        return load_classifier(labelled(), cache_folder(settings), device)
    # transformers and torch-fidelity take seconds to import.
    if network == "dinov2":
        from cfg_guidance.evaluation.dinov2 import load_dinov2

        return load_dinov2(weights, device)
    from cfg_guidance.evaluation.inception import load_inception

    return load_inception(Path(weights) if weights else None, device)
