"""The magnitude-preserving U-Net of EDM2 (Karras et al. 2024), without its preconditioning."""

import math
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cfg_guidance.networks.architecture import Architecture, BlockLayout, Blueprint
from cfg_guidance.networks.edm2_blocks import SILU_GAIN, Block, Conv, Head, Layer, Linear, gaussian
from cfg_guidance.networks.network import Network
from cfg_guidance.runtime.memory import Footprint

VERSION = 1


class Embedding(nn.Module):
    """The noise level and the class as one vector. The last class row is the null token."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, features: int, width: int, classes: int):
        super().__init__()
        frequencies, phases = torch.empty(features), torch.empty(features)
        if not phases.is_meta:
            frequencies.normal_(std=2 * math.pi)
            phases.uniform_(0, 2 * math.pi)
        self.register_buffer("frequencies", frequencies)
        self.register_buffer("phases", phases)
        self.time = Linear(width, features, gain=math.sqrt(2))
        # Not normalised, as EDM2's is across the classes, so that a row means the same whatever rows are beside it.
        self.label = nn.Embedding.from_pretrained(gaussian(classes + 1, width), freeze=False) if classes else None

    def forward(self, logsnr: Tensor, c: Tensor) -> Tensor:
        h = self.time((-logsnr.float()[:, None] / 8 * self.frequencies + self.phases).cos())
        if self.label is not None:
            h = (h + self.label(c)) / math.sqrt(2)
        return F.silu(h) * SILU_GAIN


class Edm2UNet(Network):
    """(z, λ, c) → F(z, −λ/8, c). With no classes it is unconditional, and ignores c."""

    is_only_weights = True

    def __init__(self, image_shape: tuple[int, int, int], num_classes: int, **sizes: Any):
        super().__init__(image_shape, num_classes)
        model = Architecture.checked({"heads": None} | sizes, "model.")
        shape = {"channels": image_shape[0], "resolution": image_shape[1], "classes": num_classes}
        blueprint = Blueprint(network="unet", schedule="continuous", model=model, **shape)
        blueprint.check()
        self.layout = layout = _lay_out(blueprint)
        width = layout.encoder[0].inputs
        self.embedding = Embedding(width, layout.embedding, num_classes)
        self.stem = Conv(image_shape[0] + 1, width, 3)
        self.encoder, self.decoder = (
            nn.ModuleList(
                Block(each, layout.embedding, blueprint.heads(each), model.dropout, encodes=encodes) for each in part
            )
            for part, encodes in ((layout.encoder, True), (layout.middle + layout.decoder, False))
        )
        self.head = Head(width, image_shape[0], 3, learns_gain=True)

    @property
    def dtype(self) -> torch.dtype:
        """Of the blocks."""
        return torch.bfloat16 if self.bf16 else torch.float32

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        embedding = self.embedding(logsnr, c)
        h = F.pad(z.to(self.dtype), (0, 0, 0, 0, 0, 1), value=1)  # A channel of ones stands in for biases.
        h = self.stem(h.contiguous(memory_format=torch.channels_last))
        skips = [h]
        for block in self.encoder:
            h = block(h, embedding)
            skips.append(h)
        for block, shape in zip(self.decoder, self.layout.middle + self.layout.decoder, strict=True):
            h = block(h, embedding, skips.pop() if shape.skip else None)
        return self.head(h)

    def footprint(self) -> Footprint:
        return Footprint(self.layout.weights, sum(self.layout.activations), max(self.layout.activations))

    def place(self, device: torch.device, *, bf16: bool) -> Self:
        """Moves to the device in channels-last memory. With `bf16` the blocks compute in it."""
        self.bf16 = bf16
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def freeze(self) -> Self:
        """Readies the network for sampling alone. Each layer's kernel, worked out once, replaces its weights."""
        self.requires_grad_(False)
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.freeze(torch.float32 if isinstance(layer, Linear | Head) else self.dtype)
        return self.eval()

    @torch.no_grad()
    def after_step(self) -> None:
        """Forced weight normalisation: weights that grew would learn ever more slowly."""
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.weight.copy_(layer.unit_weight())

    def compile_blocks(self) -> None:
        # Each block shape counts as a recompilation of the same function.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1024
        if self.device.type == "cpu":  # Nearly all the time is in oneDNN's convolutions, so only fewer products help.
            # They would not in fp32, where matrix products can be half as fast, and AMX makes products cheap.
            if self.bf16 and not torch.cpu._is_amx_tile_supported():
                for block in self.modules():
                    if isinstance(block, Block):
                        block.use_winograd()
            return
        self.compiled = True
        for block in self.modules():  # Block by block, so that blocks of one shape share the cost.
            if isinstance(block, Block | Head):
                block.compile(dynamic=False)


def _lay_out(blueprint: Blueprint) -> BlockLayout:
    """ADM's, but that the stem is as wide as the first level and the embedding as the widest."""
    layout, widths = blueprint.layout, [blueprint.model.channels * each for each in blueprint.model.multipliers]
    encoder = [replace(layout.encoder[0], inputs=widths[0]), *layout.encoder[1:]]
    decoder = [*layout.decoder[:-1], replace(layout.decoder[-1], skip=widths[0])]
    return BlockLayout(encoder, layout.middle, decoder, embedding=max(widths))
