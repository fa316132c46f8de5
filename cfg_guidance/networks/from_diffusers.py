"""diffusers' own modules, for the networks and autoencoders that we have no form of. Importing this takes seconds."""

import inspect
import re
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import diffusers
import torch
from torch import Tensor, nn

from cfg_guidance.diffusion.discrete import TimeInput, time_input
from cfg_guidance.errors import UserError
from cfg_guidance.networks.network import Network

VERSION = 1
OLD_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
IN_FP32 = ("time_embedding", "conv_out", "skip_conv", "proj_out_2")
"""A sampler magnifies the error of the output layers, and λ needs more than the 8 bits of bf16."""
DEEPEST = 1000

diffusers.utils.logging.set_verbosity_error()


def full_config(config: dict[str, Any], source: Path | str) -> dict[str, Any]:
    """With its class's defaults. A field that the class does not know might change what the weights compute."""
    parameters = inspect.signature(getattr(diffusers, config["_class_name"]).__init__).parameters
    known = {key: each.default for key, each in parameters.items() if key != "self"}
    for key in sorted(config.keys() - known.keys()):
        if config[key] is not None and not key.startswith("_"):
            raise UserError(f"{source} has {key}, which diffusers {diffusers.__version__} does not know. Upgrade it")
    return {"_class_name": config["_class_name"]} | {key: config.get(key, value) for key, value in known.items()}


def new_module(config: dict[str, Any]) -> Any:
    return getattr(diffusers, config["_class_name"])(**{key: config[key] for key in config if key[0] != "_"})


def fitted_weights(config: dict[str, Any], state: Mapping[str, Tensor], source: Path) -> dict[str, Tensor]:
    """Under today's names. They are tried on an outline, so that a config cannot ask for more memory than they take."""
    old = re.compile(rf"(attentions\.\d+)\.({'|'.join(OLD_ATTENTION)})\.")
    weights = {
        old.sub(lambda found: f"{found[1]}.{OLD_ATTENTION[found[2]]}.", name): value.float()
        for name, value in state.items()
        if name != "time_proj.W"  # An old copy of time_proj.weight.
    }
    try:
        if max(config.get("layers_per_block", 1), config.get("num_layers", 1)) > DEEPEST:
            raise ValueError(f"it has more than {DEEPEST:,} layers")
        with torch.device("meta"):
            new_module(config).load_state_dict(weights, assign=True)
    except (ArithmeticError, LookupError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{source} is not as its config says: {' '.join(str(error).split())[:300]}") from None
    return weights


def module_around(config: dict[str, Any], state: Mapping[str, Tensor], source: Path) -> Any:
    """For a class whose state dict holds all its tensors."""
    config = full_config(config, source)
    weights = fitted_weights(config, state, source)
    with torch.device("meta"):
        module = new_module(config)
    module.load_state_dict(weights, assign=True)
    return module


class DiffusersNetwork(Network):
    """A UNet2DModel or a DiTTransformer2DModel."""

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        num_classes: int,
        *,
        config: dict[str, Any],
        schedule: TimeInput = "continuous",
        learned_variance: bool = False,
    ):
        super().__init__(image_shape, num_classes)
        self.module, self.schedule = new_module(config), schedule
        self.outputs = image_shape[0] * (2 if learned_variance else 1)
        self.has_whole_steps = config.get("time_embedding_type") == "learned"

    def forward(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        t = time_input(logsnr, self.schedule)
        t = t.round().long() if self.has_whole_steps else t
        z = z.contiguous(memory_format=torch.channels_last)
        with torch.autocast(z.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            return self.module(z, t, class_labels=c if self.null_label else None).sample[:, : self.outputs].float()

    def example(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Its class table may have no null row."""
        z, logsnr, c = super().example(count)
        return z, logsnr, torch.zeros_like(c)

    def place(self, device: torch.device, *, bf16: bool) -> Self:
        self.bf16 = bf16
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def freeze(self) -> Self:
        """Rounds once the weights that autocast would on each pass."""
        for name, layer in list(self.module.named_modules()) if self.bf16 else ():
            if isinstance(layer, nn.Conv2d | nn.Linear) and any(part in name for part in IN_FP32):
                layer.forward = _in_fp32(layer.forward)  # type: ignore[method-assign]
            elif isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(torch.bfloat16)
        return super().freeze()

    def compile_blocks(self) -> None:
        if self.device.type == "cuda":  # On a CPU it would take minutes, and gain little.
            super().compile_blocks()


def _in_fp32(forward: Any) -> Any:
    def exact(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return forward(x.float())

    return exact
