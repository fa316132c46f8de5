"""A model in training: its weights, their moving average, Adam, and the step that moves all three."""

import copy

import torch
from torch import Tensor

from cfg_guidance.diffusion.loss import denoising_loss
from cfg_guidance.diffusion.noise import Noise, Purpose, derive_seed
from cfg_guidance.diffusion.pixels import from_uint8
from cfg_guidance.networks.unet import UNet
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.records import Recipe

MOMENTS = ("exp_avg", "exp_avg_sq")


class Trainer:
    def __init__(self, recipe: Recipe, hardware: Hardware, micro_batch: int):
        self.recipe, self.device, self.micro_batch = recipe, hardware.device, micro_batch
        self.step = 0
        torch.manual_seed(recipe.train.seed)
        self.model = UNet.of(recipe).place(hardware.device, bf16=hardware.bf16)
        self.ema = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.weights, self.averages = list(self.model.parameters()), list(self.ema.parameters())
        self.optimizer = torch.optim.Adam(self.weights, fused=True)

    def update(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """One optimiser step on a whole batch. Returns the loss and the gradient's norm, without waiting for them."""
        train = self.recipe.train
        positions = torch.arange(len(labels), device=self.device) + self.step * train.batch_size
        torch.manual_seed(derive_seed(train.seed, Purpose.DROPOUT, self.step))
        loss = torch.zeros((), device=self.device)
        for part in zip(*(batch.split(self.micro_batch) for batch in (pixels, labels, positions)), strict=True):
            share = self._loss(*part) * (len(part[0]) / len(labels))
            share.backward()
            loss += share.detach()
        norm = torch.nn.utils.clip_grad_norm_(self.weights, train.clip_norm)

        self.step += 1
        self.optimizer.param_groups[0]["lr"] = train.learning_rate * min(1, self.step / max(train.warmup, 1))
        self.optimizer.step()
        self.optimizer.zero_grad()
        # The decay warms up, or the initial weights would linger in the average for thousands of steps.
        decay = min(train.ema, self.step / (self.step + 9))
        with torch.no_grad():
            torch._foreach_lerp_(self.averages, self.weights, 1 - decay)  # type: ignore[arg-type]
        return torch.stack([loss, norm])

    def _loss(self, pixels: Tensor, labels: Tensor, positions: Tensor) -> Tensor:
        noise = Noise(self.recipe.train.seed, Purpose.TRAINING, positions)
        x = from_uint8(pixels)
        if self.recipe.train.flip:
            x = torch.where(noise.uniform(1, 1, 1) < 0.5, x.flip(-1), x)
        return denoising_loss(
            self.model, x, labels, noise, p_uncond=self.recipe.p_uncond, null_label=self.model.null_label
        )

    def training_state(self) -> dict[str, Tensor]:
        """What resuming needs beside the averaged weights."""
        state = {}
        for name, weight in self.model.named_parameters():
            state[f"model.{name}"] = weight.detach()
            state |= {f"{moment}.{name}": self.optimizer.state[weight][moment] for moment in MOMENTS}
        return state

    def restore(self, step: int, averages: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        self.step = step
        self.ema.load_state_dict(averages)
        for name, weight in self.model.named_parameters():
            weight.detach().copy_(state[f"model.{name}"])
            # Fused Adam pairs values by their place in memory, so the moments take the weight's layout.
            moments = {moment: torch.empty_like(weight).copy_(state[f"{moment}.{name}"]) for moment in MOMENTS}
            self.optimizer.state[weight] = {"step": torch.tensor(float(step), device=self.device), **moments}
