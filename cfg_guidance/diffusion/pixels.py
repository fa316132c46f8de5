"""Between 8-bit pixels and the model's range of −1 to 1."""

import torch
from torch import Tensor


def from_uint8(pixels: Tensor) -> Tensor:
    return pixels.float() / 127.5 - 1


def to_uint8(x: Tensor) -> Tensor:
    """Rounds: truncating would darken every image by half a level."""
    return ((x + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)
