"""The labels of samples. FID compares two whole sets, so unless their classes have like shares it measures that."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.errors import UserError

NEARLY_EVEN = 0.025
"""The share of the images that would have to change class for all to be equal. MNIST's is 0.02."""


def choose_shares(wanted: str, class_sizes: Sequence[int] | None) -> Literal["even", "data"]:
    """`wanted` is class_shares=, and `class_sizes` are the training data's, where they are known."""
    if not class_sizes:
        if wanted == "data":
            raise UserError(
                "class_shares=data needs the sizes of the classes, and this model does not record them. Use "
                "class_shares=even"
            )
        return "even"
    if wanted == "even" or len(set(class_sizes)) == 1:
        return "even"
    return "data" if wanted == "data" or is_uneven(class_sizes) else "even"


def is_uneven(class_sizes: Sequence[int]) -> bool:
    total = sum(class_sizes)
    return sum(abs(size / total - 1 / len(class_sizes)) for size in class_sizes) / 2 > NEARLY_EVEN


def shares_of(chosen: str, classes: int, class_sizes: Sequence[int] | None) -> list[int]:
    """How often each class is sampled, in proportion."""
    return list(class_sizes or ()) if chosen == "data" else [1] * classes


def sample_labels(num_samples: int, shares: Sequence[int], seed: int) -> Tensor:
    """Each class comes round at its own steady rate, from a start that the seed picks.

    So any first n labels have the shares as nearly as n allows, and equal shares give the classes in turn.
    """
    rates = torch.tensor(shares, dtype=torch.float64) / sum(shares)
    starts = Noise(seed, Purpose.LABELS, torch.arange(len(shares))).uniform()
    turns = ((num_samples + len(shares)) * rates).ceil().long()
    labels = torch.arange(len(shares)).repeat_interleave(turns)
    turn = torch.arange(len(labels)) - (turns.cumsum(0) - turns)[labels]
    return labels[((turn + starts[labels]) / rates[labels]).argsort(stable=True)[:num_samples]]
