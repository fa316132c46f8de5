"""The blocks of the ADM U-Net (Dhariwal & Nichol 2021)."""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.networks.architecture import BlockShape
from cfg_guidance.networks.norm import Norm

SCORES_IN_CACHE = 2**22


def zeroed[Layer: nn.Module](layer: Layer) -> Layer:
    """A last layer that starts at zero, so that its block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and self.training and self.p):
            return super().forward(x)
        # torch's CPU generator is serial and gives each value 64 bits. Here they go to four, with p in 65,536ths.
        bits = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        kept = bits.as_strided(x.shape, torch.empty_like(x).stride()).ge_(dropped - 2**15)
        return x * kept.to(x.dtype) * (2**16 / (2**16 - dropped))


class Upsample(nn.Module):
    """Nearest, by two. As a broadcast its gradient is a sum, where nn.Upsample compiles to a slow scatter."""

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        copies = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
        return copies.reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


def upsampling_kernel(weight: Tensor) -> Tensor:
    """Each pixel is copied to a 2x2 square, so it meets the sum of the 3x3 kernel at those four shifts."""
    padded = F.pad(weight.flip(2, 3), (1, 1, 1, 1))
    rows = padded[:, :, 1:] + padded[:, :, :-1]
    return (rows[..., 1:] + rows[..., :-1]).transpose(0, 1).contiguous(memory_format=torch.channels_last)


class UpsampledConv(nn.Conv2d):
    """A 3x3 convolution of x upsampled by two, as a transposed 4x4 convolution of x itself: 4/9 of the work."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs, 3, padding=1)
        self.frozen: Tensor | None = None

    def kernel(self) -> Tensor:
        return upsampling_kernel(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel() if self.frozen is None else self.frozen
        return F.conv_transpose2d(x, kernel, self.bias, stride=2, padding=1)


class Residual(nn.Module):
    def __init__(self, shape: BlockShape, embedding: int, groups: int, dropout: float):
        super().__init__()
        inputs, outputs = shape.inputs + shape.skip, shape.outputs
        self.norm1 = Norm(inputs, groups, silu=True)
        self.resample = {"down": nn.AvgPool2d(2), "up": Upsample(), None: nn.Identity()}[shape.resample]
        self.upsamples = shape.resample == "up"
        self.conv1 = UpsampledConv(inputs, outputs) if self.upsamples else nn.Conv2d(inputs, outputs, 3, padding=1)
        self.modulation = nn.Linear(embedding, 2 * outputs)
        self.norm2 = Norm(outputs, groups, silu=True)
        self.dropout = Dropout(dropout)
        self.conv2 = zeroed(nn.Conv2d(outputs, outputs, 3, padding=1))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor, skip: Tensor | None) -> Tensor:
        if skip is not None:
            x = torch.cat([x, skip], dim=1)
        h = self.norm1(x)
        h = self.conv1(h if self.upsamples else self.resample(h))
        h = self.norm2(h, self.modulation(embedding))
        return self.conv2(self.dropout(h)).add_(self.shortcut(self.resample(x)))


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q kᵀ / √d) v, for batch × heads × tokens × d."""
    if not q.is_cpu or q.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(q, k, v)
    # torch's fused CPU kernel is no faster in bf16 than in fp32, and plain products are, if their scores stay in cache.
    _, heads, tokens, width = q.shape
    parts = (each.split(max(1, SCORES_IN_CACHE // (heads * tokens**2))) for each in (q * width**-0.5, k, v))
    return torch.cat([(q @ k.mT).softmax(dim=-1) @ v for q, k, v in zip(*parts, strict=True)])


class Projection(nn.Linear):
    """Of batch × height × width × channels."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32:
            return super().forward(x)
        # In fp32, oneDNN's 1x1 convolution can be twice as fast as MKL's matrix product.
        return F.conv2d(x.permute(0, 3, 1, 2), self.weight[:, :, None, None], self.bias).permute(0, 2, 3, 1)


class Attention(nn.Module):
    def __init__(self, channels: int, heads: int, groups: int):
        super().__init__()
        self.heads = heads
        self.norm = Norm(channels, groups, silu=False)
        self.qkv = Projection(channels, 3 * channels)
        self.out = zeroed(Projection(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        tokens = self.norm(x).permute(0, 2, 3, 1)  # No copy, in channels-last memory.
        q, k, v = self.qkv(tokens).reshape(batch, height * width, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = attend(q, k, v).transpose(1, 2).reshape(batch, height, width, channels)
        return x + self.out(mixed).permute(0, 3, 1, 2)


def narrow_conv(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 3x3 convolution as one matrix product and nine shifts: fp32 kernels are slow with so few outputs."""
    height, width = h.shape[2:]
    taps = F.linear(h.permute(0, 2, 3, 1), weight.permute(2, 3, 0, 1).flatten(0, 2))
    taps = F.pad(taps, (0, 0, 1, 1, 1, 1)).unflatten(3, (3, 3, -1))
    shifted = (taps[:, i : i + height, j : j + width, i, j] for i in range(3) for j in range(3))
    return sum(shifted, bias).permute(0, 3, 1, 2)


class Head(nn.Module):
    """The output layer, always in fp32: at λ = −20 the sampler multiplies its error by 22,026."""

    def __init__(self, channels: int, image_channels: int, groups: int):
        super().__init__()
        self.norm = Norm(channels, groups, silu=True)
        self.conv = zeroed(nn.Conv2d(channels, image_channels, 3, padding=1))

    def forward(self, h: Tensor) -> Tensor:
        return narrow_conv(self.norm(h.float()), self.conv.weight, cast(Tensor, self.conv.bias))


class AttentionPool(nn.Module):
    """The noisy classifier's output layer, in fp32: the mean of the tokens attends to all of them."""

    def __init__(self, channels: int, side: int, heads: int, groups: int, classes: int):
        super().__init__()
        self.heads = heads
        self.norm = Norm(channels, groups, silu=True)
        self.positions = nn.Parameter(torch.empty(channels, side**2 + 1))
        if not self.positions.is_meta:
            nn.init.normal_(self.positions, std=channels**-0.5)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, classes)

    def forward(self, h: Tensor) -> Tensor:
        tokens = self.norm(h.float()).flatten(2).mT
        tokens = torch.cat([tokens.mean(dim=1, keepdim=True), tokens], dim=1) + self.positions.T
        q, k, v = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(attend(q[:, :, :1], k, v).flatten(1))
