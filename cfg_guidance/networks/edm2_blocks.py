"""The magnitude-preserving layers of EDM2 (Karras et al. 2024).

Each constant that keeps a magnitude at one is part of the gain of the layer next to it, where there is one.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.networks.architecture import BlockShape
from cfg_guidance.networks.blocks import Dropout, Upsample, attend, narrow_conv, upsampling_kernel
from cfg_guidance.networks.compiling import for_any_shape

SILU_GAIN = 1 / 0.596
BALANCE = 0.3
"""A branch's share in its sum with the main path."""
MAIN_GAIN, BRANCH_GAIN = (share / math.hypot(1 - BALANCE, BALANCE) for share in (1 - BALANCE, BALANCE))
CLIP = 256
WINOGRAD_CHANNELS = 128
"""With fewer, its transforms cost more than they save."""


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


class WinogradConv(nn.Module):
    """A frozen 3x3 convolution with 16 products for each 2x2 tile, in place of 36 (Lavin & Gray 2016).

    For CPUs, where the plain one already multiplies as fast as they can. The image's sides must be even.
    """

    kernel: Tensor

    def __init__(self, kernel: Tensor):
        super().__init__()
        taps = torch.tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
        matrices = torch.kron(taps, taps) @ kernel.permute(3, 2, 1, 0).reshape(9, -1).float()
        self.register_buffer("kernel", matrices.to(kernel.dtype).view(16, -1, len(kernel)), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        tiles = for_any_shape(_to_tiles)(padded.reshape(batch, height // 2 + 1, 2, width // 2 + 1, 2, channels))
        products = (tiles.view(16, -1, channels) @ self.kernel).view(16, batch, height // 2, width // 2, -1)
        return for_any_shape(_from_tiles)(products).view(batch, height, width, -1).permute(0, 3, 1, 2)


def _to_tiles(x: Tensor) -> Tensor:
    """From batch × rows × 2 × columns × 2 × channels, the 16 terms of each 4x4 patch. Patches overlap by half."""

    def terms(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, ...]:
        return a - c, b + c, c - b, b - d

    rows, columns = x.shape[1] - 1, x.shape[3] - 1
    lines = (x[:, i // 2 : i // 2 + rows, i % 2].float() for i in range(4))
    across = [terms(*(line[:, :, j // 2 : j // 2 + columns, j % 2] for j in range(4))) for line in lines]
    return torch.stack([term.to(x.dtype) for column in zip(*across, strict=True) for term in terms(*column)])


def _from_tiles(products: Tensor) -> Tensor:
    """From 16 × batch × rows × columns × channels, the pixels of each tile, in the image's order."""

    def pixels(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, ...]:
        return a + b + c, b - c - d

    down = [pixels(*products[j : j + 4].float()) for j in range(0, 16, 4)]
    lines = [torch.cat([pixel.to(products.dtype) for pixel in pixels(*row)], dim=3) for row in zip(*down, strict=True)]
    return torch.stack(lines, dim=2)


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

    def use_winograd(self) -> None:
        """In the frozen convolutions that gain by it."""
        for name in ("conv1", "conv2") if self.shape.resolution % 2 == 0 else ():
            conv = getattr(self, name)
            if type(conv) is Conv and conv.frozen is not None and min(conv.frozen.shape[:2]) >= WINOGRAD_CHANNELS:
                setattr(self, name, WinogradConv(conv.frozen))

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
