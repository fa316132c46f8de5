"""The blocks of the ADM U-Net (Dhariwal & Nichol 2021)."""

import math
from typing import TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.networks.plan import BlockShape

Layer = TypeVar("Layer", bound=nn.Module)


def zeroed(layer: Layer) -> Layer:
    """A last layer that starts at zero, so that its block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Norm(nn.GroupNorm):
    """GroupNorm(x) · (1 + scale) + shift, in 32 groups or in as many of those as divide the channels.

    Written out, because torch's own kernels transpose channels-last memory or crawl over it. Summing each
    channel first reads memory in order, and leaves one multiply-add for each value.
    """

    def __init__(self, channels: int):
        super().__init__(math.gcd(32, channels), channels)

    def forward(self, x: Tensor, modulation: Tensor | None = None) -> Tensor:
        def group_mean(values: Tensor) -> Tensor:
            groups = values.sum(dim=(2, 3)).view(len(x), self.num_groups, -1)
            return groups.mean(dim=2, keepdim=True).expand_as(groups).flatten(1) / math.prod(x.shape[2:])

        values = x.float()
        mean = group_mean(values)
        variance = (group_mean(values * values) - mean * mean).clamp(min=0)
        gain = self.weight * torch.rsqrt(variance + self.eps)
        offset = self.bias - mean * gain
        if modulation is not None:
            scale, shift = modulation.float().chunk(2, dim=1)
            gain, offset = gain * (1 + scale), offset * (1 + scale) + shift
        return torch.addcmul(offset[:, :, None, None], values, gain[:, :, None, None]).to(x.dtype)


class Upsample(nn.Module):
    """Nearest, by two. As a broadcast its gradient is a sum, where nn.Upsample compiles to a slow scatter."""

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        copies = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
        return copies.reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


class Residual(nn.Module):
    def __init__(self, shape: BlockShape, embedding: int, dropout: float):
        super().__init__()
        inputs, outputs = shape.inputs + shape.skip, shape.outputs
        self.norm1 = Norm(inputs)
        self.resample = {"down": nn.AvgPool2d(2), "up": Upsample(), None: nn.Identity()}[shape.resample]
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.modulation = nn.Linear(embedding, 2 * outputs)
        self.norm2 = Norm(outputs)
        self.dropout = nn.Dropout(dropout)
        self.conv2 = zeroed(nn.Conv2d(outputs, outputs, 3, padding=1))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor, skip: Tensor | None) -> Tensor:
        if skip is not None:
            x = torch.cat([x, skip], dim=1)
        h = self.conv1(self.resample(F.silu(self.norm1(x))))
        h = F.silu(self.norm2(h, self.modulation(embedding)))
        return self.shortcut(self.resample(x)) + self.conv2(self.dropout(h))


class Attention(nn.Module):
    def __init__(self, channels: int, heads: int):
        super().__init__()
        self.heads = heads
        self.norm = Norm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = zeroed(nn.Linear(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        tokens = self.norm(x).permute(0, 2, 3, 1)  # No copy, in channels-last memory.
        q, k, v = self.qkv(tokens).view(batch, height * width, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, height, width, channels)
        return x + self.out(mixed).permute(0, 3, 1, 2)


class Head(nn.Module):
    """The output layer, always in fp32: at λ = −20 the sampler multiplies its error by 22,026."""

    def __init__(self, channels: int, image_channels: int):
        super().__init__()
        self.norm = Norm(channels)
        self.conv = zeroed(nn.Conv2d(channels, image_channels, 3, padding=1))

    def forward(self, h: Tensor) -> Tensor:
        # The 3x3 convolution as one matrix product and nine shifts: fp32 kernels are slow with so few outputs.
        height, width = h.shape[2:]
        h = F.silu(self.norm(h.float())).permute(0, 2, 3, 1)
        taps = F.linear(h, self.conv.weight.permute(2, 3, 0, 1).flatten(0, 2))
        taps = F.pad(taps, (0, 0, 1, 1, 1, 1)).unflatten(3, (3, 3, -1))
        shifted = (taps[:, i : i + height, j : j + width, i, j] for i in range(3) for j in range(3))
        return sum(shifted, cast(Tensor, self.conv.bias)).permute(0, 3, 1, 2)
