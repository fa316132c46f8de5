"""The U-Net with the guidance weight as a further input, so that it can learn the guided prediction itself."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from cfg_guidance.networks.architecture import Blueprint
from cfg_guidance.networks.blocks import narrow_conv, zeroed
from cfg_guidance.networks.unet import Embedding, UNet


class GuidedEmbedding(Embedding):
    """It starts as guidance applied to the embedding, which is right for a small w, and learns the rest."""

    def __init__(self, blueprint: Blueprint):
        super().__init__(blueprint)
        self.null_label = blueprint.classes
        self.correction = zeroed(nn.Linear(4, 2 * blueprint.layout.embedding, bias=False))

    def guided(self, logsnr: Tensor, c: Tensor, w: Tensor) -> Tensor:
        cond, uncond = self(logsnr, c), self(logsnr, torch.full_like(c, self.null_label))
        curves = torch.stack([w / 4, (w / 4) ** 2, w / (1 + w), w.log1p() / 2], dim=1)  # All are 0 at w = 0.
        gain, shift = self.correction(curves).chunk(2, dim=1)
        reach = 4 * ((w[:, None] / 4).log1p() + gain)  # At first it is w where that is small, and less beyond.
        return cond + reach * (cond - uncond) + shift


class Student(UNet):
    """(z, λ, c, w) → the guided prediction. It has every weight of its teacher's, under the same name."""

    embedding: GuidedEmbedding

    def __init__(self, image_shape: tuple[int, int, int], num_classes: int, **sizes: Any):
        super().__init__(image_shape, num_classes, **sizes)
        self.embedding = GuidedEmbedding(self.blueprint)
        # The last norm would undo a push that grows with w, so that has an output layer of its own.
        self.push = zeroed(nn.Conv2d(self.head.conv.in_channels, image_shape[0], 3, padding=1))

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor, w: Tensor | None = None) -> Tensor:
        w = torch.zeros_like(logsnr) if w is None else w
        h = self.head.norm(self.features(z, self.embedding.guided(logsnr, c, w)).float())
        plain, push = (narrow_conv(h, layer.weight, cast(Tensor, layer.bias)) for layer in (self.head.conv, self.push))
        return plain + w.view(-1, 1, 1, 1) * push
