"""A model in training: its weights, their moving average, the optimiser, and the step that moves all three."""

import copy
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cfg_guidance.components.component import Component
from cfg_guidance.diffusion.noise import Noise, Purpose, derive_seed
from cfg_guidance.diffusion.objectives.classification import classification_loss
from cfg_guidance.diffusion.objectives.distillation import distillation_loss
from cfg_guidance.diffusion.objectives.epsilon import drop_labels
from cfg_guidance.diffusion.pixels import from_uint8
from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.models.definition import Definition, Predictor
from cfg_guidance.networks.network import Network
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.store.records import Recipe
from cfg_guidance.store.tensor_files import Tensors
from cfg_guidance.training.optimizer_state import restore_state, split_state


class Trainer:
    def __init__(
        self, recipe: Recipe, definition: Definition, optimizer: Component, hardware: Hardware, micro_batch: int
    ):
        self.recipe, self.device, self.micro_batch = recipe, hardware.device, micro_batch
        self.definition, self.step = definition, 0
        torch.manual_seed(recipe.train.seed)
        self.model = definition.build().place(hardware.device, bf16=hardware.bf16)
        self.ema = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.averaged = definition.predictor(self.ema)
        self.names: dict[Tensor, str] = {
            weight: name for name, weight in self.model.named_parameters() if weight.requires_grad
        }
        self.weights, self.averages = list(self.names), [self.ema.get_parameter(name) for name in self.names.values()]
        decay = {"weight_decay": recipe.train.weight_decay} if recipe.train.weight_decay else {}
        if decay.keys() & optimizer.parameters.keys():
            raise UserError(f"{optimizer} has a weight_decay of its own. Give that, and leave train.weight_decay out")
        embeddings = {layer.weight for layer in self.model.modules() if isinstance(layer, nn.Embedding)}
        apart = {"embeddings": embeddings} if "_embeddings_" in optimizer.traits else {}
        self.optimizer = optimizer(self.weights, lr=recipe.train.learning_rate, **decay, **apart)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise UserError(
                f"{optimizer} should give a torch.optim.Optimizer, and gave {type(self.optimizer).__name__}"
            )
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.teacher: Predictor | None = None
        """If the model is a student."""
        self.shared: DistributedDataParallel | None = None

    def join_ranks(self) -> None:
        """From here on, `update` takes this rank's share of each batch."""
        if ranks.COUNT > 1:
            torch._dynamo.config.optimize_ddp = False  # Blocks compile one by one, so gradients already leave early.
            warnings.filterwarnings("ignore", "Grad strides do not match")  # They differ only on axes of length 1.
            group = ranks.group(self.device.type)
            self.shared = DistributedDataParallel(self.model, process_group=group, gradient_as_bucket_view=True)

    def update(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """One optimiser step on a batch. Returns the loss and the gradient's norm, without waiting for them."""
        train = self.recipe.train
        first = self.step * train.batch_size + ranks.share(train.batch_size).start
        positions = torch.arange(len(labels), device=self.device) + first
        torch.manual_seed(derive_seed(train.seed, Purpose.DROPOUT, self.step) + ranks.INDEX)
        loss = torch.zeros((), device=self.device)
        parts = list(zip(*(batch.split(self.micro_batch) for batch in (pixels, labels, positions)), strict=True))
        for part in parts:
            # The ranks average their gradients once, as the last part's are computed.
            with self.shared.no_sync() if self.shared and part is not parts[-1] else nullcontext():
                share = self._loss(*part) * (len(part[0]) / train.batch_size)
                (share * ranks.COUNT).backward()
            loss += share.detach()
        if self.shared:
            torch.distributed.all_reduce(loss, group=self.shared.process_group)
        norm = torch.nn.utils.clip_grad_norm_(self.weights, train.clip_norm)

        self.step += 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_share(self.step, train.warmup, decay=train.decay)
        self.optimizer.step()
        self.model.zero_grad()
        self.model.after_step()
        # The decay warms up, or the initial weights would linger in the average for thousands of steps.
        decay = min(train.ema, self.step / (self.step + 9))
        with torch.no_grad():
            torch._foreach_lerp_(self.averages, self.weights, 1 - decay)  # type: ignore[arg-type]
            for average, buffer in zip(self.ema.buffers(), self.model.buffers(), strict=True):
                average.copy_(buffer)
        return torch.stack([loss, norm])

    def _loss(self, pixels: Tensor, labels: Tensor, positions: Tensor) -> Tensor:
        noise = Noise(self.recipe.train.seed, Purpose.TRAINING, positions)
        x = from_uint8(pixels)
        if self.recipe.train.flip:
            x = torch.where(noise.uniform(1, 1, 1) < 0.5, x.flip(-1), x)
        x = self.averaged.codec.encode(x, noise)
        network = self.shared or self.model
        if self.recipe.network == "classifier":
            return classification_loss(network, x, labels, noise)
        if self.teacher:
            null_label, clips = self.model.null_label, self.definition.clips
            student = replace(self.averaged, network=cast(Network, network))
            return distillation_loss(student, self.teacher, x, labels, noise, null_label=null_label, clips=clips)
        labels = drop_labels(labels, noise, p_uncond=self.recipe.p_uncond, null_label=self.model.null_label)
        return self.averaged.objective.loss(network, x, labels, noise)

    def training_state(self) -> tuple[Tensors, dict[str, Any]]:
        """What resuming needs beside the averaged weights: tensors, and plain data."""
        tensors, rest = split_state(self.optimizer, self.names)
        return {f"model.{name}": value for name, value in self.model.state_dict().items()} | tensors, rest

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        _copy_into(self.model, weights)
        _copy_into(self.ema, weights)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step, state = checkpoint.record.step, checkpoint.training_state()
        _copy_into(self.ema, checkpoint.averages())
        _copy_into(self.model, state, "model.")
        # Before format 3, Adam's count of steps was not saved.
        counted = {"groups": [], "state": {name: {"step": self.step} for name in self.names.values()}}
        restore_state(self.optimizer, self.names, state, checkpoint.record.optimizer or counted)


def rate_share(step: int, warmup: int, *, decay: bool) -> float:
    """It does not depend on the last step, so a finished run can go on, and any checkpoint is that of a shorter run."""
    progress = step / max(warmup, 1)
    return min(progress, progress**-0.5 if decay else 1)


def _copy_into(network: Network, tensors: Mapping[str, Tensor], prefix: str = "") -> None:
    """A tensor at a time, so that a checkpoint is never whole in the host's memory."""
    for name, value in network.state_dict().items():
        value.copy_(tensors[prefix + name])
