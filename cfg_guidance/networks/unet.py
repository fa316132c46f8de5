"""The ADM U-Net (Dhariwal & Nichol 2021) as a model (z, λ, c) → ε."""

import math
from contextlib import nullcontext
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.networks.blocks import Attention, Head, Residual, UpsampledConv
from cfg_guidance.networks.norm import Norm, compiled_for_any_shape
from cfg_guidance.networks.plan import BlockShape, plan_unet
from cfg_guidance.runtime.records import Recipe
from cfg_guidance.settings import Architecture


class Embedding(nn.Module):
    """The noise level and the class as one vector. The last class row is the null token."""

    def __init__(self, channels: int, width: int, num_classes: int):
        super().__init__()
        self.frequencies = channels // 2
        self.time = nn.Sequential(nn.Linear(channels, width), nn.SiLU(), nn.Linear(width, width))
        rows = torch.empty(num_classes + 1, width)
        if not rows.is_meta:  # There, drawing would import torch's compiler, which takes over a second.
            rows.normal_().mul_(0.03)
        self.label = nn.Embedding.from_pretrained(rows, freeze=False)

    def forward(self, logsnr: Tensor, c: Tensor) -> Tensor:
        t = 1000 * (2 / math.pi) * torch.atan(torch.exp(-logsnr / 2))
        k = torch.arange(self.frequencies, device=t.device)
        angles = t[:, None] * torch.exp(-math.log(10000) * k / self.frequencies)
        return F.silu(self.time(torch.cat([angles.cos(), angles.sin()], dim=1)) + self.label(c))


class Block(nn.Module):
    def __init__(self, shape: BlockShape, model: Architecture, embedding: int):
        super().__init__()
        self.takes_skip = shape.skip > 0
        self.residual = Residual(shape, embedding, model.dropout)
        heads = model.heads or shape.outputs // model.head_channels
        self.attention = Attention(shape.outputs, heads) if shape.attention else nn.Identity()

    def forward(self, h: Tensor, embedding: Tensor, skip: Tensor | None = None) -> Tensor:
        return self.attention(self.residual(h, embedding, skip))


class UNet(nn.Module):
    def __init__(self, model: Architecture, *, resolution: int, image_channels: int, num_classes: int):
        super().__init__()
        plan = plan_unet(model, resolution)
        self.null_label = num_classes
        self.image_shape = (image_channels, resolution, resolution)
        self.bf16 = self.compiled = False
        self.embedding = Embedding(model.channels, plan.embedding, num_classes)
        self.stem = nn.Conv2d(image_channels, model.channels, 3, padding=1)
        self.encoder, self.middle, self.decoder = (
            nn.ModuleList(Block(shape, model, plan.embedding) for shape in part)
            for part in (plan.encoder, plan.middle, plan.decoder)
        )
        self.head = Head(plan.decoder[-1].outputs, image_channels)

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        data = recipe.data
        return cls(recipe.model, resolution=data.resolution, image_channels=data.channels, num_classes=data.classes)

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        embedding = self.embedding(logsnr, c)
        with torch.autocast(z.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            h = self.stem(z).contiguous(memory_format=torch.channels_last)
            skips = [h]
            for block in self.encoder:
                h = block(h, embedding)
                skips.append(h)
            for block in self.middle:
                h = block(h, embedding)
            for block in self.decoder:
                h = block(h, embedding, skips.pop() if block.takes_skip else None)
        return self.head(h)

    def place(self, device: torch.device, *, bf16: bool) -> Self:
        """Moves to the device in channels-last memory. With `bf16` the blocks compute in it."""
        self.bf16 = bf16
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def freeze(self) -> Self:
        """Readies the network for sampling alone, rounding once the weights that autocast would on each pass."""
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        self.requires_grad_(False)
        for part in (self.stem, self.encoder, self.middle, self.decoder):
            for layer in part.modules():
                if isinstance(layer, UpsampledConv):
                    layer.frozen = layer.kernel().to(dtype)
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    layer.to(dtype)
        return self.eval()

    def compile_blocks(self) -> None:
        # Each block shape counts as a recompilation of the same function.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1024
        if self.stem.weight.is_cpu:  # Nearly all else is in oneDNN's kernels already.
            for layer in self.modules():
                if isinstance(layer, Norm):
                    layer.kernel = compiled_for_any_shape()
            return
        self.compiled = True
        for block in self.modules():  # Block by block, so that blocks of one shape share the cost.
            if isinstance(block, Residual | Attention | Head):
                block.compile(dynamic=False)
