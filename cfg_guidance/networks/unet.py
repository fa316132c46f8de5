"""The ADM U-Net (Dhariwal & Nichol 2021), and the noisy classifier that is its first half."""

import math
from contextlib import nullcontext
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.diffusion.discrete import time_input
from cfg_guidance.networks.architecture import Architecture, BlockShape, Blueprint, NetworkKind, Schedule
from cfg_guidance.networks.blocks import Attention, AttentionPool, Head, Residual, UpsampledConv
from cfg_guidance.networks.compiling import for_any_shape
from cfg_guidance.networks.network import Network
from cfg_guidance.networks.norm import Norm, normalise
from cfg_guidance.runtime.memory import Footprint

VERSION = 1


class Embedding(nn.Module):
    """The noise level and the class as one vector. The last class row is the null token."""

    def __init__(self, blueprint: Blueprint):
        super().__init__()
        channels, width = blueprint.model.channels, blueprint.layout.embedding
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
        self.takes_skip, groups = shape.skip > 0, blueprint.model.norm_groups
        self.residual = Residual(shape, embedding, groups, blueprint.model.dropout)
        self.attention = Attention(shape.outputs, blueprint.heads(shape), groups) if shape.attention else nn.Identity()

    def forward(self, h: Tensor, embedding: Tensor, skip: Tensor | None = None) -> Tensor:
        return self.attention(self.residual(h, embedding, skip))


class Trunk(Network):
    """The blocks of a layout. The U-Net and the noisy classifier each put their own head on them."""

    kind: NetworkKind
    is_only_weights = True

    def __init__(
        self, image_shape: tuple[int, int, int], num_classes: int, *, schedule: Schedule = "continuous", **sizes: Any
    ):
        super().__init__(image_shape, num_classes)
        shape = {"channels": image_shape[0], "resolution": image_shape[1], "classes": num_classes}
        blueprint = Blueprint(
            network=self.kind, schedule=schedule, model=Architecture.checked(sizes, "model."), **shape
        )
        blueprint.check()
        self.blueprint, layout = blueprint, blueprint.layout
        self.embedding = Embedding(blueprint)
        self.stem = nn.Conv2d(blueprint.channels, blueprint.model.channels, 3, padding=1)
        self.encoder, self.middle, self.decoder = (
            nn.ModuleList(Block(shape, blueprint, layout.embedding) for shape in part)
            for part in (layout.encoder, layout.middle, layout.decoder)
        )

    def features(self, z: Tensor, embedding: Tensor) -> Tensor:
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

    def footprint(self) -> Footprint:
        layout = self.blueprint.layout
        return Footprint(layout.weights, sum(layout.activations), max(layout.activations))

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
                    layer.kernel = for_any_shape(normalise)
            return
        self.compiled = True
        for block in self.modules():  # Block by block, so that blocks of one shape share the cost.
            if isinstance(block, Residual | Attention | Head):
                block.compile(dynamic=False)


class UNet(Trunk):
    """(z, λ, c) → ε, and after that its variances if it has learnt them."""

    kind = "unet"

    def __init__(
        self, image_shape: tuple[int, int, int], num_classes: int, *, learned_variance: bool = False, **sizes: Any
    ):
        super().__init__(image_shape, num_classes, **sizes)
        width, groups = self.blueprint.layout.decoder[-1].outputs, self.blueprint.model.norm_groups
        self.head = Head(width, image_shape[0], groups)
        self.variance = Head(width, image_shape[0], groups) if learned_variance else None

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        h = self.features(z, self.embedding(logsnr, c))
        return torch.cat([self.head(h), self.variance(h)], dim=1) if self.variance else self.head(h)


class NoisyClassifier(Trunk):
    """(z, λ) → the logits of p(c | z)"""

    kind = "classifier"

    def __init__(self, image_shape: tuple[int, int, int], num_classes: int, **sizes: Any):
        super().__init__(image_shape, num_classes, **sizes)
        last, groups = self.blueprint.layout.middle[-1], self.blueprint.model.norm_groups
        self.head = AttentionPool(last.outputs, last.resolution, self.blueprint.heads(last), groups, num_classes)

    def forward(self, z: Tensor, logsnr: Tensor) -> Tensor:
        return self.head(self.features(z, self.embedding(logsnr, None)))
