"""The U-Net's sizes, and the list of block shapes from which it is built and its memory is estimated."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.fields import Count, Fraction, Section

NetworkKind = Literal["unet", "classifier", "student"]
"""A diffusion model of any architecture, the noisy classifier, or a model's distilled student."""
DiscreteSchedule = Literal["continuous", "cosine", "linear"]
"""Those that have a table of 1,000 steps."""
Schedule = Literal[DiscreteSchedule, "sit"]


ADM_GROUPS, NARROWEST_ADM = 32, 128
NARROWEST_GROUP = 8
"""In a network with fewer channels than ADM's narrowest."""


class Architecture(Section):
    channels: Count = Field(ge=2, multiple_of=2, description="The width of the U-Net's first level.")
    multipliers: list[Count] = Field(
        min_length=1, description="The width of each level, as a multiple of model.channels."
    )
    blocks: Count = Field(le=100, description="The number of residual blocks at each level.")
    attention: list[Count] = Field(description="The resolutions that have attention, as in [16,8].")
    head_channels: Count = Field(description="The number of channels in each attention head.")
    heads: Count | None = Field(description="A fixed number of attention heads, in place of model.head_channels.")
    dropout: Fraction = Field(description="The dropout rate in the residual blocks.")
    groups: Count | None = Field(
        default=ADM_GROUPS,
        description="The number of groups in each normalisation. By default it is 32, or fewer below 128 channels.",
    )

    @property
    def norm_groups(self) -> int:
        """A group of few channels loses their means, and with them an image's brightness and colour."""
        if self.groups:
            return self.groups
        groups = math.gcd(ADM_GROUPS, self.channels)
        while groups > 1 and self.channels < min(NARROWEST_GROUP * groups, NARROWEST_ADM):
            groups //= 2
        return groups


@dataclass(frozen=True)
class BlockShape:
    """A residual block, and the attention block that may follow it."""

    inputs: int
    outputs: int
    resolution: int
    attention: bool = False
    resample: Literal["down", "up"] | None = None
    skip: int = 0
    """Channels that arrive from the encoder, beside `inputs`."""


@dataclass(frozen=True)
class BlockLayout:
    encoder: list[BlockShape]
    middle: list[BlockShape]
    decoder: list[BlockShape]
    embedding: int

    @property
    def blocks(self) -> list[BlockShape]:
        return self.encoder + self.middle + self.decoder

    @property
    def weights(self) -> int:
        """The parameter count, less the few percent outside the blocks' large matrices."""
        return sum(
            b.outputs * (9 * (b.inputs + b.skip + b.outputs) + 2 * self.embedding + 4 * b.outputs * b.attention)
            for b in self.blocks
        )

    @property
    def activations(self) -> list[int]:
        """For each block, the values of one image that enter its normalisations."""
        return [(b.inputs + b.skip + b.outputs * (1 + b.attention)) * b.resolution**2 for b in self.blocks]


class Blueprint(Section):
    """All that it takes to build one of ADM's networks, and so to read another tool's weights into it."""

    network: NetworkKind
    schedule: Schedule
    model: Architecture
    resolution: int
    channels: int
    classes: int

    @property
    def layout(self) -> BlockLayout:
        """The noisy classifier is a U-Net without its decoder."""
        layout = _lay_out_unet(self.model, self.resolution)
        return layout if self.network == "unet" else replace(layout, decoder=[])

    def heads(self, block: BlockShape) -> int:
        return self.model.heads or block.outputs // self.model.head_channels

    def check(self) -> None:
        levels = len(self.model.multipliers)
        if self.resolution % 2 ** (levels - 1):
            raise UserError(
                f"data.resolution={self.resolution} cannot be halved between the {levels} levels of "
                f"model.multipliers. Use a multiple of {2 ** (levels - 1)}, or fewer levels"
            )
        key = "heads" if self.model.heads else "head_channels"
        for block in self.layout.blocks:
            if block.attention and block.outputs % (divisor := getattr(self.model, key)):
                raise UserError(
                    f"model.{key}={divisor} does not divide the {block.outputs} channels of an attention block. "
                    "Change it, or model.channels"
                )


def _lay_out_unet(model: Architecture, resolution: int) -> BlockLayout:
    widths = [model.channels * multiplier for multiplier in model.multipliers]
    width, encoder = model.channels, []
    for level, level_width in enumerate(widths):
        if level > 0:
            resolution //= 2
            encoder.append(BlockShape(width, width, resolution, resample="down"))
        for _ in range(model.blocks):
            encoder.append(BlockShape(width, level_width, resolution, resolution in model.attention))
            width = level_width

    middle = [BlockShape(width, width, resolution, attention=True), BlockShape(width, width, resolution)]

    skips, decoder = [model.channels, *(block.outputs for block in encoder)], []
    for level, level_width in enumerate(reversed(widths)):
        if level > 0:
            resolution *= 2
            decoder.append(BlockShape(width, width, resolution, resample="up"))
        for _ in range(model.blocks + 1):
            decoder.append(BlockShape(width, level_width, resolution, resolution in model.attention, skip=skips.pop()))
            width = level_width
    return BlockLayout(encoder, middle, decoder, embedding=4 * model.channels)
