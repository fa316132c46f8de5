"""The diffusion transformer with adaLN-Zero (Peebles & Xie 2023), which is also SiT's network (Ma et al. 2024)."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cfg_guidance.diffusion.discrete import TimeInput, time_input
from cfg_guidance.errors import UserError
from cfg_guidance.networks.blocks import Projection, attend, zeroed
from cfg_guidance.networks.compiling import for_any_shape
from cfg_guidance.networks.network import Network
from cfg_guidance.runtime.fields import Count, Real, Section
from cfg_guidance.runtime.memory import Footprint

VERSION = 1
FREQUENCIES = 128
NORM_EPS = 1e-6
TYPICAL_TOKENS = 4096  # In a batch. It is only a hint to oneDNN.


class DitSizes(Section):
    width: Count = Field(multiple_of=4, description="channels a token")
    depth: Count = Field(le=1000, description="transformer blocks")
    heads: Count = Field(description="attention heads")
    patch: Count = Field(description="side of the square of pixels that makes a token")
    mlp_ratio: Real = Field(default=4.0, ge=0.25, le=100, description="width of the MLP, in units of model.width")
    time_divisor: Count = Field(default=FREQUENCIES, description="d in the time frequencies 10000^(−k/d)")
    mlp_norm_eps: Real = Field(default=NORM_EPS, gt=0, description="epsilon of the LayerNorm before the MLP")

    @property
    def hidden(self) -> int:
        return round(self.width * self.mlp_ratio)

    def check(self, height: int, width: int) -> None:
        if self.width % self.heads:
            raise UserError(f"model.heads={self.heads} does not divide model.width={self.width}. Change one of them")
        if height % self.patch or width % self.patch:
            raise UserError(
                f"model.patch={self.patch} does not divide the sides of a {height}×{width} image. "
                "Change it, or data.resolution"
            )


def sincos_positions(rows: int, columns: int, width: int) -> Tensor:
    """Rows × columns × width: the sines and cosines of a token's column, then those of its row."""
    frequencies = 10000 ** -(torch.arange(width // 4, dtype=torch.float64) / (width // 4))
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    across, down = column[..., None] * frequencies, row[..., None] * frequencies
    return torch.cat([across.sin(), across.cos(), down.sin(), down.cos()], dim=2).float()


def modulate(h: Tensor, shift: Tensor, scale: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """LayerNorm(h) · (1 + scale) + shift"""
    if h.is_cpu and torch.compiler.is_compiling():  # Two plain sums compile to faster code than Welford's method.
        centred = h - h.mean(dim=-1, keepdim=True)
        normal = centred * torch.rsqrt((centred * centred).mean(dim=-1, keepdim=True) + eps)
    else:
        normal = F.layer_norm(h, h.shape[-1:], eps=eps)
    return torch.addcmul(shift, normal, 1 + scale).to(dtype)


def add_gated(h: Tensor, gate: Tensor, branch: Tensor) -> Tensor:
    return torch.addcmul(h, gate, branch)


def _has_onednn(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class Linear(Projection):
    """Of batch × rows × columns × width, in the precision of its input, and with the GELU that may follow it."""

    def __init__(self, inputs: int, outputs: int, *, gelu: bool = False):
        super().__init__(inputs, outputs)
        self.gelu, self.onednn = gelu, False

    def forward(self, x: Tensor) -> Tensor:
        if self.onednn and not x.requires_grad:  # This kernel takes in the GELU, and has no gradient.
            activation, form = ("gelu", "tanh") if self.gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, activation, [], form)
        if x.dtype == torch.float32:
            y = super().forward(x)
        else:
            y = F.linear(x, self.weight.to_dense() if self.onednn else self.weight.to(x.dtype), self.bias.to(x.dtype))
        return F.gelu(y, approximate="tanh") if self.gelu else y

    def freeze(self, dtype: torch.dtype) -> None:
        """Into new tensors, since other networks may share the old ones."""
        if self.onednn:
            return
        weight, bias = self.weight.detach().to(dtype), self.bias.detach().to(dtype)
        self.onednn = weight.is_cpu and _has_onednn(dtype)
        # oneDNN would lay the weights out anew on each pass. In fp32, saving that would cost a second copy of them.
        if self.onednn and dtype == torch.bfloat16:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_TOKENS)
        self.weight, self.bias = nn.Parameter(weight, requires_grad=False), nn.Parameter(bias, requires_grad=False)


class Embedding(nn.Module):
    """The noise level and the class as one vector. The last class row is the null token."""

    def __init__(self, sizes: DitSizes, num_classes: int, schedule: TimeInput):
        super().__init__()
        width, self.divisor, self.schedule = sizes.width, sizes.time_divisor, schedule
        self.time = nn.Sequential(nn.Linear(2 * FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width))
        self.label = nn.Embedding.from_pretrained(torch.empty(num_classes + 1, width), freeze=False)

    def forward(self, logsnr: Tensor, c: Tensor) -> Tensor:
        t = time_input(logsnr, self.schedule).float()
        k = torch.arange(FREQUENCIES, device=t.device)
        angles = t[:, None] * torch.exp(-math.log(10000) * k / self.divisor)
        return F.silu(self.time(torch.cat([angles.cos(), angles.sin()], dim=1)) + self.label(c))


class Block(nn.Module):
    def __init__(self, sizes: DitSizes):
        super().__init__()
        width, self.heads, self.mlp_norm_eps = sizes.width, sizes.heads, sizes.mlp_norm_eps
        self.modulation = Linear(width, 6 * width)
        self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)
        self.up, self.down = Linear(width, sizes.hidden, gelu=True), Linear(sizes.hidden, width)
        self.modulate: Callable[..., Tensor] = modulate
        self.add_gated: Callable[..., Tensor] = add_gated

    def forward(self, h: Tensor, embedding: Tensor, dtype: torch.dtype) -> Tensor:
        """`h` is batch × rows × columns × width and stays in fp32. The two branches compute in `dtype`."""
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(embedding).chunk(6, dim=3)
        qkv = self.qkv(self.modulate(h, shift, scale, NORM_EPS, dtype))
        q, k, v = qkv.flatten(1, 2).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        h = self.add_gated(h, gate, self.out(attend(q, k, v).transpose(1, 2).reshape(h.shape)))
        hidden = self.up(self.modulate(h, mlp_shift, mlp_scale, self.mlp_norm_eps, dtype))
        return self.add_gated(h, mlp_gate, self.down(hidden))

    def freeze(self, dtype: torch.dtype) -> None:
        self.modulation.freeze(torch.float32)  # Its rounding errors would be the same in every token.
        if dtype != torch.float32:  # In fp32, `Projection` with a GELU of its own is faster.
            for layer in (self.qkv, self.out, self.up, self.down):
                layer.freeze(dtype)


class DiT(Network):
    """(z, λ, c) → the prediction, and with `learned_variance` as many channels again for the variance."""

    is_only_weights = True
    positions: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        num_classes: int,
        *,
        schedule: TimeInput = "continuous",
        learned_variance: bool = False,
        **sizes: Any,
    ):
        super().__init__(image_shape, num_classes)
        self.sizes = DitSizes.checked(sizes, "model.")
        self.sizes.check(*image_shape[1:])
        channels, width, patch = image_shape[0], self.sizes.width, self.sizes.patch
        self.embedding = Embedding(self.sizes, num_classes, schedule)
        self.stem = nn.Conv2d(channels, width, patch, stride=patch)
        self.register_buffer("positions", torch.empty(image_shape[1] // patch, image_shape[2] // patch, width))
        self.blocks = nn.ModuleList(Block(self.sizes) for _ in range(self.sizes.depth))
        self.modulation = nn.Linear(width, 2 * width)
        self.head = nn.Linear(width, patch**2 * channels)
        self.variance = nn.Linear(width, patch**2 * channels) if learned_variance else None
        if not self.positions.is_meta:  # There, drawing would import torch's compiler, which takes over a second.
            self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        """Each block starts as the identity, and the output as zero."""
        self.positions.copy_(sincos_positions(*self.positions.shape))
        nn.init.normal_(self.embedding.label.weight, std=0.02)
        for name, layer in self.named_modules():
            if not isinstance(layer, nn.Linear | nn.Conv2d):
                continue
            zeroed(layer)
            if name.startswith("embedding."):
                nn.init.normal_(layer.weight, std=0.02)
            elif not name.endswith(("modulation", "head", "variance")):
                nn.init.xavier_uniform_(layer.weight.flatten(1))

    @property
    def branch_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        embedding = self.embedding(logsnr, c)[:, None, None]
        h = self.stem(z).permute(0, 2, 3, 1).contiguous() + self.positions
        for block in self.blocks:
            h = block(h, embedding, self.branch_dtype)
        shift, scale = self.modulation(embedding).chunk(2, dim=3)
        h = modulate(h, shift, scale, NORM_EPS, torch.float32)
        return torch.cat([self._unpatchify(head(h)) for head in (self.head, self.variance) if head], dim=1)

    def _unpatchify(self, tokens: Tensor) -> Tensor:
        """A token's values are ordered as (row in the patch, column in the patch, channel)."""
        patches = tokens.unflatten(3, (self.sizes.patch, self.sizes.patch, -1))
        return patches.permute(0, 5, 1, 3, 2, 4).flatten(4, 5).flatten(2, 3)

    def footprint(self) -> Footprint:
        sizes, tokens = self.sizes, math.prod(self.positions.shape[:2])
        # In the U-Net's units, of which training keeps 16 bytes each. Attention in bf16 on a CPU keeps its scores too.
        block = tokens * (2 * sizes.width + sizes.hidden + sizes.heads * tokens // 8)
        return Footprint(sum(weight.numel() for weight in self.parameters()), sizes.depth * block, block)

    def freeze(self) -> Self:
        """Readies the network for sampling alone, on this device, rounding once the weights that each pass would."""
        for block in self.modules():
            if isinstance(block, Block):
                block.freeze(self.branch_dtype)
        return super().freeze()

    def compile_blocks(self) -> None:
        for block in self.modules():  # They are all alike, so they share one compilation.
            if not isinstance(block, Block):
                continue
            if self.positions.is_cpu:  # Nearly all else is in oneDNN's kernels already.
                block.modulate, block.add_gated = map(for_any_shape, (modulate, add_gated))
            else:
                self.compiled = True
                block.compile(dynamic=False)
