"""The ADM U-Net (Dhariwal & Nichol 2021), and the noisy classifier that is its first half."""

import math
from contextlib import nullcontext
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.diffusion.discrete import time_input
from cfg_guidance.networks.blocks import Attention, AttentionPool, Head, Residual, UpsampledConv
from cfg_guidance.networks.norm import Norm, compiled_for_any_shape
from cfg_guidance.networks.plan import BlockShape, Blueprint


class Embedding(nn.Module):
    """The noise level and the class as one vector. The last class row is the null token."""

    def __init__(self, blueprint: Blueprint):
        super().__init__()
        channels, width = blueprint.model.channels, blueprint.plan.embedding
        self.frequencies, self.schedule = channels // 2, blueprint.schedule
        self.time = nn.Sequential(nn.Linear(channels, width), nn.SiLU(), nn.Linear(width, width))
        if blueprint.network == "unet":
            rows = torch.empty(blueprint.classes + 1, width)
            if not rows.is_meta:  # There, drawing would import torch's compiler, which takes over a second.
                rows.normal_().mul_(0.03)
            self.label = nn.Embedding.from_pretrained(rows, freeze=False)

    def forward(self, logsnr: Tensor, c: Tensor | None) -> Tensor:
        t = time_input(logsnr, self.schedule)
        k = torch.arange(self.frequencies, device=t.device)
        angles = t[:, None] * torch.exp(-math.log(10000) * k / self.frequencies)
        time = self.time(torch.cat([angles.cos(), angles.sin()], dim=1))
        return F.silu(time if c is None else time + self.label(c))


class Block(nn.Module):
    def __init__(self, shape: BlockShape, blueprint: Blueprint, embedding: int):
        super().__init__()
        self.takes_skip = shape.skip > 0
        self.residual = Residual(shape, embedding, blueprint.model.dropout)
        self.attention = Attention(shape.outputs, blueprint.heads(shape)) if shape.attention else nn.Identity()

    def forward(self, h: Tensor, embedding: Tensor, skip: Tensor | None = None) -> Tensor:
        return self.attention(self.residual(h, embedding, skip))


class Trunk(nn.Module):
    """The blocks of a plan. The U-Net and the noisy classifier each put their own head on them."""

    def __init__(self, blueprint: Blueprint):
        super().__init__()
        self.plan = plan = blueprint.plan
        self.null_label = blueprint.classes
        self.image_shape = (blueprint.channels, blueprint.resolution, blueprint.resolution)
        self.bf16 = self.compiled = False
        self.embedding = Embedding(blueprint)
        self.stem = nn.Conv2d(blueprint.channels, blueprint.model.channels, 3, padding=1)
        self.encoder, self.middle, self.decoder = (
            nn.ModuleList(Block(shape, blueprint, plan.embedding) for shape in part)
            for part in (plan.encoder, plan.middle, plan.decoder)
        )

    def features(self, z: Tensor, logsnr: Tensor, c: Tensor | None = None) -> Tensor:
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
        return h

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


class UNet(Trunk):
    """(z, λ, c) → ε"""

    def __init__(self, blueprint: Blueprint):
        super().__init__(blueprint)
        self.head = Head(self.plan.decoder[-1].outputs, blueprint.channels)

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        return self.head(self.features(z, logsnr, c))


class NoisyClassifier(Trunk):
    """(z, λ) → the logits of p(c | z)"""

    def __init__(self, blueprint: Blueprint):
        super().__init__(blueprint)
        last = self.plan.middle[-1]
        self.head = AttentionPool(last.outputs, last.resolution, blueprint.heads(last), blueprint.classes)

    def forward(self, z: Tensor, logsnr: Tensor) -> Tensor:
        return self.head(self.features(z, logsnr))


def build(blueprint: Blueprint, weights: dict[str, Tensor] | None = None) -> Trunk:
    """Newly initialised, or around the given weights."""
    with torch.device("meta") if weights else nullcontext():
        network = UNet(blueprint) if blueprint.network == "unet" else NoisyClassifier(blueprint)
    if weights:
        network.load_state_dict(weights, assign=True)
    return network
