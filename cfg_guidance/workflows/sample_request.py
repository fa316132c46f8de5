"""The samples that `cfg sample` or a loaded model is asked for."""

import re
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from cfg_guidance.data.selection import LostData, class_sizes_of, load_data
from cfg_guidance.errors import UserError
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.class_shares import sample_labels, shares_of
from cfg_guidance.sampling.generator import SampleGenerator
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.sampling.usage import rehearse
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.classes import NUMBER, class_numbers
from cfg_guidance.workflows.parts import guide_of, sampling_jobs

MOST_TERMS = 32


class SampleRequest:
    def __init__(self, settings: Settings, model: Pretrained, hardware: Hardware):
        guide = guide_of(settings, model)
        has_null = model.has_null_class or bool(guide and guide.summary.gives_null)
        self.model, (self.classes, self.weights) = model, _terms(settings, model, has_null=has_null)
        if len(self.classes):  # Those take turns.
            settings = settings.model_copy(update={"class_shares": "even"})
        self.sizes = (
            None if settings.class_shares == "even" else ranks.from_first(lambda: _class_sizes(model, settings))
        )
        jobs = partial(
            sampling_jobs,
            precision=hardware.precision,
            model=model.definition,
            guide=guide,
            class_sizes=self.sizes,
            weights=self.weights,
        )
        if settings.fallback_w is not None and not has_null:
            shape, classes = model.definition.z_shape, model.definition.labels
            if rehearse(jobs(settings)[0], shape, classes, hardware.device).needs_null:
                settings = settings.model_copy(update={"w": [settings.fallback_w]})
        self.settings, self.jobs = settings, jobs(settings)
        self.generator = SampleGenerator(model, guide, hardware, self.jobs, settings.sample_batch)

    def labels(self, job: SamplingJob, count: int) -> Tensor:
        """For a composition, a row of classes for each image."""
        if self.weights:
            return self.classes.expand(count, -1)
        if len(self.classes):
            return self.classes[torch.arange(count) % len(self.classes)]
        shares = shares_of(job.sampling.class_shares, len(self.model.names), self.sizes)
        return sample_labels(count, shares, job.sampling.seed)


def _class_sizes(model: Pretrained, settings: Settings) -> list[int] | None:
    """A checkpoint of format 1 does not record them, so they come from its data if that is at hand."""
    if model.class_sizes or not model.record:
        return model.class_sizes
    if not settings.checkpoint:
        with suppress(LostData):
            return load_data(settings.data_choice, model.record, settings.run.folder).class_sizes
    if not (sizes := class_sizes_of(model.record, settings.cache)):
        say("This checkpoint does not record the sizes of its classes, and its data is not at hand to count them")
    return sizes


def _terms(settings: Settings, model: Pretrained, *, has_null: bool) -> tuple[Tensor, list[float]]:
    """The classes asked for, and their weights if they are to be composed in each image."""
    if not model.definition.classes and (settings.classes or settings.compose):
        raise UserError("this model is unconditional, and so has no classes. Leave out classes= and compose=")
    if not settings.compose:
        return torch.tensor([_class_number("classes", str(name), model.names) for name in settings.classes or []]), []
    if settings.classes:
        raise UserError("classes= gives each image one class, and compose= gives each all of its own. Leave one out")
    if "_guide_" in settings.components["guidance"].traits or not has_null:
        raise UserError("compose= works through the null label, so it needs guidance=cfg and p_uncond above 0")
    terms = [re.fullmatch(r"(.+?)\s*:\s*([-+]?(?:\d{1,3}\.?\d*|\.\d+))", term) for term in settings.compose]
    if None in terms or len(terms) > MOST_TERMS:
        raise UserError(f"compose= takes up to {MOST_TERMS} terms of class:weight, as in compose=3:2,7:-0.5")
    numbers = [_class_number("compose", term[1], model.names) for term in terms if term]
    return torch.tensor(numbers), [float(term[2]) for term in terms if term]


def _class_number(key: str, wanted: str, names: list[str]) -> int:
    if len(matches := [number for number, name in enumerate(names) if name == wanted]) > 1:
        raise UserError(f"{key}={wanted} could be any of {spell(matches)}. Give the number")
    if matches:
        return matches[0]
    numbers = class_numbers(names) or list(range(len(names)))
    if NUMBER.fullmatch(wanted) and int(wanted) in numbers:
        return numbers.index(int(wanted))
    raise UserError(
        f"{key}={wanted} is no class of this model. Use {min(numbers)} to {max(numbers)}, or a name such as {names[0]}"
    )
