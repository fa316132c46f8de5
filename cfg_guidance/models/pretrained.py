"""A trained network under our names, wherever it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.models.definition import Definition, Predictor
from cfg_guidance.networks.architecture import ADM_GROUPS, Blueprint
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.fields import Location
from cfg_guidance.store.classes import Classes
from cfg_guidance.store.folders import content_key
from cfg_guidance.store.records import CheckpointRecord, LoneModel, WeightsSummary
from cfg_guidance.store.tensor_files import Tensors, digest_tensors

LABELS, VARIANCE = "embedding.label.weight", "variance."


@dataclass(frozen=True)
class Pretrained:
    definition: Definition
    weights: Mapping[str, Tensor]
    summary: WeightsSummary
    has_null: bool
    """Whether the last class row was trained as the null token."""
    class_names: list[str] | None = None
    class_sizes: list[int] | None = None
    """In the training data."""
    record: CheckpointRecord | None = None
    """Of a checkpoint of ours."""
    own_sampler: Keys = field(default_factory=dict)
    """The sampler, T and v that its authors use."""
    null_is_unknown: bool = False
    """Whether its last class may really be the null one."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, catalogue: Catalogue) -> Self:
        record, recipe = checkpoint.record, checkpoint.record.recipe
        name = f"{recipe.label} at step {record.step:,}, {record.weights_digest[:8]}"
        summary, definition = (
            WeightsSummary(digest=record.weights_digest, name=name),
            Definition.of_recipe(recipe, catalogue),
        )
        return cls(
            definition,
            checkpoint.averages(),
            summary,
            recipe.p_uncond > 0,
            record.class_names,
            record.class_sizes,
            record,
        )

    @classmethod
    def imported(
        cls, path: Path, blueprint: Blueprint, weights: Tensors, *, has_null: bool, objective: str = "epsilon"
    ) -> Self:
        weights = {name: value.float().contiguous() for name, value in weights.items()}
        if blueprint.network == "unet" and not has_null:
            weights[LABELS] = with_mean_row(weights[LABELS])
        if learned_variance := len(weights.get("head.conv.bias", ())) == 2 * blueprint.channels:
            weights |= _heads_apart(weights)
        definition = Definition.of_blueprint(blueprint, learned_variance, objective)
        try:
            definition.build(weights)
        except UserError as error:
            raise UserError(f"{path} is not of ADM's architecture: {error}") from None
        # Heads and schedule change what the same numbers compute. These fields name stored results, so they are fixed.
        sizes = {"channels", "multipliers", "blocks", "attention", "head_channels", "heads", "dropout"}
        if blueprint.model.groups != ADM_GROUPS:
            sizes.add("groups")
        fields: Any = dict.fromkeys(["network", "schedule", "resolution", "channels", "classes"], True) | {
            "model": sizes
        }
        of_eps = {name: value for name, value in weights.items() if not name.startswith(VARIANCE)}
        if objective != "epsilon":
            of_eps["objective"] = _bytes(objective)
        digest = digest_tensors(of_eps | {"blueprint": _bytes(blueprint.model_dump_json(include=fields))})
        summary = WeightsSummary(digest=digest, name=path.name)
        return cls(definition, weights, summary, has_null, own_sampler=own_ancestral(learned_variance))

    @classmethod
    def foreign(cls, path: Path, definition: Definition, weights: Tensors, sampler: Keys, *, has_null: bool) -> Self:
        """Of any network but ADM's. Its digest covers all that changes what the same numbers compute."""
        weights = {name: value.float().contiguous() for name, value in weights.items()}
        reading: list[object] = [(part.name, part.parameters) for part in (definition.model, definition.objective)]
        reading += [repr(definition.schedule), definition.spacing.levels(9).round(decimals=3).tolist()]
        reading += [definition.encoding.model_dump(exclude={"vae"}), definition.image_shape, definition.classes]
        digest = digest_tensors(weights | {"reading": _bytes(content_key(reading))})
        return cls(definition, weights, WeightsSummary(digest=digest, name=path.name), has_null, own_sampler=sampler)

    def decoded_by(self, vae: Location | None) -> Self:
        return replace(self, definition=replace(self.definition, vae=vae)) if vae else self

    @cached_property
    def key(self) -> str:
        """What names its samples. An ADM file's digest leaves out its variances, which a warm start drops."""
        variance = {name: self.weights[name] for name in self.weights if name.startswith(f"{VARIANCE}conv")}
        return digest_tensors(variance | {"": _bytes(self.summary.digest)}) if variance else self.summary.digest

    @property
    def has_null_class(self) -> bool:
        """Beside others, and so something to guide away from."""
        return self.has_null and self.definition.classes > 0

    def as_lone(self) -> LoneModel:
        definition = self.definition
        return LoneModel(
            label=self.summary.name,
            model=definition.model.record,
            objective=definition.objective.record,
            image_shape=definition.image_shape,
            classes=definition.classes,
        )

    @property
    def classes(self) -> Classes:
        return Classes(self.definition.classes, self.class_names, self.record.recipe.data if self.record else None)

    @property
    def names(self) -> list[str]:
        return self.class_names or [str(number) for number in range(self.definition.labels)]

    def ready(self, hardware: Hardware) -> Predictor:
        """On the device, for sampling alone."""
        network = self.definition.build(self.weights).place(hardware.device, bf16=hardware.bf16)
        return self.definition.predictor(network.freeze())


def with_mean_row(classes: Tensor) -> Tensor:
    """A null token that was never trained starts as the mean of the classes, from which it has least far to go."""
    return torch.cat([classes, classes.mean(dim=0, keepdim=True)])


def own_ancestral(learned_variance: bool) -> Keys:
    """The sampler of ADM and DiT."""
    return {"sampler": "learned_variance" if learned_variance else "ancestral", "T": 250}


def _heads_apart(weights: Tensors) -> Tensors:
    """ADM's output layer gives ε, and then the variances."""
    heads = {}
    for kind in ("weight", "bias"):
        heads[f"head.conv.{kind}"], heads[f"{VARIANCE}conv.{kind}"] = weights[f"head.conv.{kind}"].chunk(2)
        heads[f"{VARIANCE}norm.{kind}"] = weights[f"head.norm.{kind}"]
    return heads


def _bytes(text: str) -> Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8)
