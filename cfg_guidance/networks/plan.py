"""The U-Net as a list of block shapes, from which it is built and its memory is estimated."""

from dataclasses import dataclass, replace
from typing import Literal

from cfg_guidance.settings import Architecture, Network, Schedule, Section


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
class Plan:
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

    @property
    def flops(self) -> int:
        """Of one image's pass through the blocks, as a textbook implementation would make it."""
        total = 0
        for b in self.blocks:
            inputs, pixels = b.inputs + b.skip, b.resolution**2
            convolutions = 9 * (inputs + b.outputs) + inputs * (inputs != b.outputs)
            total += 2 * b.outputs * pixels * (convolutions + b.attention * (4 * b.outputs + 2 * pixels))
        return total


class Blueprint(Section):
    """All that it takes to build a network, and so to load its weights."""

    network: Network
    schedule: Schedule
    model: Architecture
    resolution: int
    channels: int
    classes: int

    @property
    def plan(self) -> Plan:
        return plan_network(self.network, self.model, self.resolution)

    def heads(self, block: BlockShape) -> int:
        return self.model.heads or block.outputs // self.model.head_channels


def plan_network(network: Network, model: Architecture, resolution: int) -> Plan:
    """The noisy classifier is a U-Net without its decoder."""
    plan = _plan_unet(model, resolution)
    return plan if network == "unet" else replace(plan, decoder=[])


def _plan_unet(model: Architecture, resolution: int) -> Plan:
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
    return Plan(encoder, middle, decoder, embedding=4 * model.channels)
