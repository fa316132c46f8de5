"""All that it takes to build a network and to read ε from it, but the weights."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cfg_guidance.components.catalogue import PACKAGED, Catalogue
from cfg_guidance.components.checks import checked
from cfg_guidance.components.component import Component
from cfg_guidance.diffusion.discrete import TimeInput, step_spacing
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.spacing import PAPERS, Spacing
from cfg_guidance.errors import UserError
from cfg_guidance.models.encoding import Codec
from cfg_guidance.networks.architecture import Blueprint, NetworkKind
from cfg_guidance.networks.network import Network, PlainNetwork
from cfg_guidance.networks.student import Student
from cfg_guidance.networks.unet import NoisyClassifier
from cfg_guidance.runtime.device import device_in_use
from cfg_guidance.runtime.fields import Location
from cfg_guidance.runtime.memory import Footprint
from cfg_guidance.store.folders import content_key
from cfg_guidance.store.records import FIRST_VERSION, Encoding, Recipe

FROM_THE_UNET = {"classifier": NoisyClassifier, "student": Student}
"""The networks that take the U-Net's sizes."""


@dataclass(frozen=True)
class Predictor:
    """(z, λ, c) → ε, which is all that sampling sees of a model. The noisy classifier has no objective."""

    network: Network
    objective: Any = None
    definition: "Definition | None" = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self._eps_and_rest(*inputs)[0] if self.objective else self.network(*inputs)

    def with_learned_v(self, z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        """The channels of ε, and then those of the paper's v."""
        eps, variance = self._eps_and_rest(z, logsnr, c)
        return torch.cat([eps, (variance + 1) / 2], dim=1)

    @property
    def null_label(self) -> int:
        return max(self.network.null_label, 1)

    @property
    def codec(self) -> Codec:
        return self.definition.codec if self.definition else Codec(Encoding())

    def _eps_and_rest(self, z: Tensor, logsnr: Tensor, c: Tensor, w: Tensor | None = None) -> list[Tensor]:
        """Only a student takes w."""
        if w is not None:
            return [self.objective.eps(partial(self.network, w=w), z, logsnr, c)]
        rest: list[Tensor] = []

        def without_variance(*inputs: Tensor) -> Tensor:
            output, variance = self.network(*inputs).chunk(2, dim=1)
            rest.append(variance)
            return output

        network = without_variance if self.definition and self.definition.learned_variance else self.network
        return [self.objective.eps(network, z, logsnr, c if self.network.null_label else torch.zeros_like(c)), *rest]


@dataclass(frozen=True, eq=False)
class Definition:
    model: Component
    objective: Component
    image_shape: tuple[int, int, int]
    classes: int
    """0 for an unconditional model."""
    kind: NetworkKind = "unet"
    schedule: TimeInput = "continuous"
    encoding: Encoding = field(default_factory=Encoding)
    vae: Location | None = None
    """In place of the one that the encoding names."""
    learned_variance: bool = False
    own_spacing: Spacing | None = None
    own_clipping: bool = True
    """These two are how its authors sample it."""

    @classmethod
    def of_recipe(cls, recipe: Recipe, catalogue: Catalogue) -> Self:
        model, objective = catalogue.recorded("model", recipe.model), catalogue.recorded("objective", recipe.objective)
        data = recipe.data
        return cls(model, objective, data.image_shape, data.classes, recipe.network, recipe.schedule, recipe.encoding)

    @classmethod
    def of_blueprint(cls, blueprint: Blueprint, learned_variance: bool = False, objective: str = "epsilon") -> Self:
        return cls(
            PACKAGED.component("model", "unet", blueprint.model.model_dump()),
            PACKAGED.component("objective", objective),
            (blueprint.channels, blueprint.resolution, blueprint.resolution),
            blueprint.classes,
            blueprint.network,
            blueprint.schedule,
            learned_variance=learned_variance,
            own_spacing=step_spacing(blueprint.schedule),
        )

    @property
    def z_shape(self) -> tuple[int, int, int]:
        return self.encoding.z_shape(self.image_shape)

    @property
    def labels(self) -> int:
        """The classes that samples are drawn for. An unconditional model has one, which it ignores."""
        return max(self.classes, 1)

    @property
    def can_clip(self) -> bool:
        return self.encoding == Encoding()

    @property
    def clips(self) -> bool:
        return self.own_clipping and self.can_clip

    @cached_property
    def spacing(self) -> Spacing:
        if not (own := self.own_spacing or getattr(self.objective(), "spacing", None)):
            # The paper's first levels need clipping, so a run of latents keeps the steps of the model it started from.
            own = PAPERS if self.can_clip else step_spacing(str(self.schedule))
        return own if self.clips else own.unclipped()

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.encoding, self.vae)

    def build(self, weights: Mapping[str, Tensor] | None = None) -> Network:
        """On the CPU: newly initialised, or around the given weights."""
        if weights is None:
            return self._new()
        network = self._outline()
        try:
            network.load_state_dict(dict(weights), assign=network.is_only_weights)
        except RuntimeError as error:
            raise UserError(f"the weights do not fit {self.model}: {str(error).splitlines()[1].strip()}") from None
        return network

    def predictor(self, network: Network) -> Predictor:
        return Predictor(network, None if self.kind == "classifier" else self.objective(), self)

    @cached_property
    def code(self) -> str | None:
        """None if the network and the objective are built-in, and have never changed."""
        codes = [self.model.record.code, self.objective.record.code]
        return None if set(codes) == {FIRST_VERSION} else content_key(codes)

    @cached_property
    def blueprint(self) -> Blueprint | None:
        """If it is one of ADM's networks."""
        return getattr(self._outline(), "blueprint", None)

    @cached_property
    def footprint(self) -> Footprint:
        return self._on_trial().footprint()

    @cached_property
    def operations(self) -> int:
        """Of one image's pass, as torch counts them."""
        network = self._on_trial().freeze()
        inputs = network.example(1)[: 2 if self.kind == "classifier" else 3]
        # The fused attention of a CPU would go uncounted.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.predictor(network)(*inputs)
        return max(1, counter.get_total_flops())

    def rehearse(self) -> None:
        """Tries a user's network and objective on two made-up images, so that a fault shows before the training."""
        if not self.code:
            return
        predictor, parts = (
            self.predictor(self._new().place(device_in_use(), bf16=False)),
            f"{self.model} with {self.objective}",
        )
        if not all(hasattr(predictor.objective, method) for method in ("loss", "eps")):
            raise UserError(f"{self.objective} should have loss(network, x, c, noise) and eps(network, z, logsnr, c)")
        if isinstance(predictor.objective, nn.Module) and list(predictor.objective.parameters()):
            raise UserError(f"{self.objective} has weights, and only a network's are trained. Move them into the model")
        x, _, c = predictor.network.example(2)
        for logsnr in self.spacing.levels(3).tolist():
            checked(predictor(x, x.new_full((2,), float(logsnr)), c), x.shape, f"{parts}, at λ = {logsnr:g},")
        loss = predictor.objective.loss(
            predictor.network, x, c, Noise(0, Purpose.TRAINING, torch.arange(2, device=x.device))
        )
        checked(loss, (), f"the loss of {parts}")

    def _on_trial(self) -> Network:
        """To be measured. A network with kernels of its own may run nowhere but on the device."""
        network = self._outline()
        return network if network.is_only_weights else network.place(device_in_use(), bf16=False)

    def _outline(self) -> Network:
        with torch.device("meta") if getattr(self.model.function, "is_only_weights", False) else nullcontext():
            return self._new()

    def _new(self) -> Network:
        inherited: dict[str, Any] = {} if self.schedule == "continuous" else {"schedule": self.schedule}
        inherited |= {"learned_variance": True} if self.learned_variance else {}
        model = replace(self.model, given=FROM_THE_UNET[self.kind]) if self.kind in FROM_THE_UNET else self.model
        module = model(self.z_shape, self.classes, **inherited)
        if not isinstance(module, nn.Module):
            raise UserError(f"{self.model} should give a torch.nn.Module, and gave {type(module).__name__}")
        return module if isinstance(module, Network) else PlainNetwork(module, self.z_shape, self.classes)
