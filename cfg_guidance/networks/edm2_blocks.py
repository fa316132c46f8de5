"""The magnitude-preserving layers of EDM2 (Karras et al. 2024).

Each constant that keeps a magnitude at one is part of the gain of the layer next to it, where there is one.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.networks.architecture import BlockShape
from cfg_guidance.networks.blocks import Dropout, Upsample, attend, narrow_conv, upsampling_kernel

SILU_GAIN = 1 / 0.596
BALANCE = 0.3
"""A branch's share in its sum with the main path."""
MAIN_GAIN, BRANCH_GAIN = (share / math.hypot(1 - BALANCE, BALANCE) for share in (1 - BALANCE, BALANCE))
CLIP = 256


def normalise(x: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """To a root mean square of one."""
    length = torch.linalg.vector_norm(x, dim=dim, keepdim=True, dtype=torch.float32)
    return (x / (1e-4 + length * (length.numel() / x.numel()) ** 0.5)).to(x.dtype)


def gaussian(*shape: int) -> Tensor:
    values = torch.empty(shape)
    return values if values.is_meta else values.normal_()  # There, drawing would import torch's compiler.


class Layer(nn.Module):
    """Without a bias, and with each output's weights normalised. `gain` is fixed, and a learned one starts at zero."""

    frozen: Tensor | None

    def __init__(self, *shape: int, gain: float = 1, learns_gain: bool = False):
        super().__init__()
        self.scale = gain / math.sqrt(math.prod(shape[1:]))
        self.weight = nn.Parameter(gaussian(*shape))
        self.gain = nn.Parameter(torch.zeros(())) if learns_gain else None
        self.register_buffer("frozen", None, persistent=False)

    def unit_weight(self) -> Tensor:
        return normalise(self.weight, tuple(range(1, self.weight.ndim)))

    def effective_weight(self) -> Tensor:
        return self.unit_weight() * (self.scale if self.gain is None else self.scale * self.gain)

    def kernel(self, dtype: torch.dtype) -> Tensor:
        return self.effective_weight().to(dtype) if self.frozen is None else self.frozen

    def freeze(self, dtype: torch.dtype) -> None:
        if self.frozen is None:
            self.frozen = self.kernel(dtype)
            del self.weight  # It would take twice the memory of its rounded form.


class Linear(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.kernel(x.dtype))


class Conv(Layer):
    def __init__(self, inputs: int, outputs: int, side: int, *, gain: float = 1, learns_gain: bool = False):
        super().__init__(outputs, inputs, side, side, gain=gain, learns_gain=learns_gain)
        self.padding = side // 2

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel(x.dtype), padding=self.padding)


class UpsampledConv(Conv):
    """Of x upsampled by two, as a transposed convolution of x itself."""

    def effective_weight(self) -> Tensor:
        return upsampling_kernel(super().effective_weight())

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.kernel(x.dtype), stride=2, padding=1)


class Head(Conv):
    """The output layer, always in fp32."""

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel(torch.float32)
        return narrow_conv(x.float(), kernel, kernel.new_zeros(()))


class Attention(nn.Module):
    """The branch alone. The rows of `qkv` are ordered as (q/k/v, head, channel)."""

    def __init__(self, channels: int, heads: int):
        super().__init__()
        self.heads = heads
        self.qkv = Conv(channels, 3 * channels, 1)
        self.out = Conv(channels, channels, 1, gain=BRANCH_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        qkv = self.qkv(x).permute(0, 2, 3, 1).reshape(batch, height * width, 3, self.heads, -1)
        q, k, v = normalise(qkv, -1).permute(2, 0, 3, 1, 4)
        mixed = attend(q, k, v).transpose(1, 2).reshape(batch, height, width, channels)
        return self.out(mixed.permute(0, 3, 1, 2))


class Block(nn.Module):
    def __init__(self, shape: BlockShape, embedding: int, heads: int, dropout: float, *, encodes: bool):
        super().__init__()
        self.shape, self.encodes = shape, encodes
        inputs, outputs = shape.inputs + shape.skip, shape.outputs
        self.resample = {"down": nn.AvgPool2d(2), "up": Upsample(), None: nn.Identity()}[shape.resample]
        self.shortcut = nn.Identity() if inputs == outputs else Conv(inputs, outputs, 1)
        first = UpsampledConv if shape.resample == "up" else Conv
        self.conv1 = first(outputs if encodes else inputs, outputs, 3, gain=SILU_GAIN)
        self.modulation = Linear(outputs, embedding, learns_gain=True)
        self.dropout = Dropout(dropout)
        self.conv2 = Conv(outputs, outputs, 3, gain=SILU_GAIN * BRANCH_GAIN)
        self.attention = Attention(outputs, heads) if shape.attention else None

    def forward(self, x: Tensor, embedding: Tensor, skip: Tensor | None = None) -> Tensor:
        if skip is not None:
            half = (self.shape.inputs + self.shape.skip) / 2
            x = torch.cat([x * math.sqrt(half / self.shape.inputs), skip * math.sqrt(half / self.shape.skip)], dim=1)
        main = self.shortcut(self.resample(x))
        if self.encodes:
            x = main = normalise(main, 1)
        h = self.conv1(F.silu(x))
        h = F.silu(h * (1 + self.modulation(embedding))[:, :, None, None].to(h.dtype))
        h = self.conv2(self.dropout(h)).add_(main, alpha=MAIN_GAIN)
        if self.attention:
            h = self.attention(h).add_(h, alpha=MAIN_GAIN)
        return h.clamp(-CLIP, CLIP)
