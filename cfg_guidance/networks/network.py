"""What training and sampling ask of a network. Any torch module will do, and a subclass may do each part faster."""

import math
from contextlib import nullcontext
from typing import Self

import torch
from torch import Tensor, nn

from cfg_guidance.runtime.memory import Footprint


class Network(nn.Module):
    is_only_weights = False
    """Whether its state dict holds all its tensors, so that it can be built without memory and then given them."""

    def __init__(self, image_shape: tuple[int, int, int], num_classes: int):
        super().__init__()
        self.image_shape, self.null_label = image_shape, num_classes
        self.bf16 = self.compiled = False

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def place(self, device: torch.device, *, bf16: bool) -> Self:
        self.bf16 = bf16
        return self.to(device)

    def freeze(self) -> Self:
        """Readies the network for sampling alone."""
        return self.requires_grad_(False).eval()

    def after_step(self) -> None:
        """Called after each step of the optimiser, for a network that constrains its weights."""

    def compile_blocks(self) -> None:
        self.compiled = True
        self.compile(dynamic=False)

    def example(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """A z, λ and c to try the network on. The first label is the null one."""
        z = torch.arange(count * math.prod(self.image_shape)).sin().view(count, *self.image_shape)
        c = (self.null_label + torch.arange(count)) % (self.null_label + 1)
        return z.to(self.device), torch.zeros(count, device=self.device), c.to(self.device)

    @torch.no_grad()
    def footprint(self) -> Footprint:
        """From the outputs of its layers, in one pass."""
        z, logsnr, c = self.example(2)
        sizes = [z.numel()]

        def note(layer: nn.Module, inputs: object, output: object) -> None:
            sizes.append(output.numel() if isinstance(output, Tensor) else 0)

        with nn.modules.module.register_module_forward_hook(note):
            self.eval()(z, logsnr, c)
        # A block of the U-Net counts only what enters its norms, about a third of what its layers put out.
        return Footprint(sum(weight.numel() for weight in self.parameters()), sum(sizes) // 6 + 1, max(sizes))


class PlainNetwork(Network):
    """Any module that maps (z, λ, c) to a tensor. In bf16 the whole of it runs under autocast."""

    def __init__(self, module: nn.Module, image_shape: tuple[int, int, int], num_classes: int):
        super().__init__(image_shape, num_classes)
        self.module = module

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        with torch.autocast(z.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            return self.module(z, logsnr, c).float()
