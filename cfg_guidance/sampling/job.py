"""One set of samples to draw, and how its rule, variants and sampler are put together for a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from cfg_guidance.components.checks import checked
from cfg_guidance.components.component import Component
from cfg_guidance.diffusion import variants
from cfg_guidance.diffusion.composition import Composition
from cfg_guidance.diffusion.context import Context, Guided, Model, with_null_from
from cfg_guidance.diffusion.denoiser import clip, denoiser
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.spacing import PAPERS, Spacing
from cfg_guidance.errors import UserError
from cfg_guidance.store.cells import PAPERS_RULE, Apg, Sampling


@dataclass(frozen=True, eq=False)
class SamplingJob:
    sampling: Sampling
    rule: Component
    sampler: Component
    weights: Sequence[float] = ()
    """Those of a composition, whose classes are the columns of the labels."""
    spacing: Spacing = PAPERS
    """The model's."""

    @classmethod
    def of(
        cls,
        rule: Component,
        sampler: Component,
        weights: Sequence[float] = (),
        spacing: Spacing = PAPERS,
        **values: Any,
    ) -> Self:
        """`values` are the other fields of Sampling."""
        if values["w"]:
            values["guidance"] = rule.record
        else:  # No rule is called, so all of them share one cell.
            unused = {"interval", "apg", "rescale", "guided_channels", *([] if weights else ["guide"])}
            values = {key: value for key, value in values.items() if key not in unused}
            values["guidance"] = PAPERS_RULE
        sampling = Sampling(sampler=sampler.record, **values)
        version = {"variants_version": variants.VERSION} if sampling.options else {}
        return cls(sampling.model_copy(update=version), rule, sampler, weights, spacing)

    def __str__(self) -> str:
        return f"{self.rule} with {self.sampler}" if self.sampling.w else str(self.sampler)

    @cached_property
    def levels(self) -> Tensor:
        """The sampler's, if it has its own, and otherwise the model's."""
        if not (own := self.sampler.function_in("_levels_")):
            return self.spacing.levels(self.sampling.T)
        levels = checked(own(self.sampling.T), [self.sampling.T], f"_levels_ of {self.sampler}")
        if not (levels.diff() > 0).all():
            raise UserError(f"_levels_ of {self.sampler} should rise, from the noisiest λ to the cleanest")
        return self.spacing.fitted(levels.double())

    @property
    def needs_learned_v(self) -> bool:
        return "_variance_" in self.sampler.traits

    def guided(self, context: Context, *, finite: bool = False) -> Guided:
        """The rule inside its variants. `finite` checks the rule's every value, which waits for a GPU."""
        job = self.sampling
        if job.w == 0:
            return context.cond
        if not callable(rule := self.rule(context, job.w)):
            raise UserError(f"{self.rule} should return a function of (z, logsnr), and gave {type(rule).__name__}")

        def plain(z: Tensor, logsnr: Tensor) -> Tensor:
            eps = checked(rule(z, logsnr), z.shape, f"{self.rule}, at λ = {logsnr:.3g},", finite=finite)
            eps = eps.detach().to(z.dtype)
            return eps + 0 * eps  # Infinity becomes NaN, which clipping cannot hide.

        guided: Guided = plain
        if job.apg != Apg():
            guided = variants.projected(guided, context, job.w, **job.apg.model_dump())
        if job.rescale:
            guided = variants.rescaled(guided, context, share=job.rescale)
        if job.guided_channels:
            guided = variants.in_channels(guided, context, job.guided_channels)
        return variants.within(guided, context, job.interval) if job.interval else guided

    def context(
        self, model: Model, guide: Callable[..., Tensor] | None, labels: Tensor, positions: Tensor, classes: int
    ) -> Context:
        kind: Any = partial(Composition, weights=self.weights) if self.weights else Context
        noise = Noise(self.sampling.seed, Purpose.GUIDANCE, positions)
        if guide and self.sampling.guide and self.sampling.guide.gives_null:
            model = with_null_from(guide, model, classes)
        levels = self.levels.clone()
        return kind(model, labels, num_classes=classes, levels=levels, noise=noise, guide=guide, spacing=self.spacing)

    @torch.no_grad()
    def run(self, guided: Guided, positions: Tensor, z_shape: Sequence[int], context: Context | None = None) -> Tensor:
        """The samples at those positions of the set. The context is for a sampler that takes the learned v."""
        quantile, noise = self.sampling.threshold, Noise(self.sampling.seed, Purpose.SAMPLING, positions)
        limit = clip if self.sampling.clip else None
        denoise = denoiser(
            guided, limit if quantile is None else partial(variants.dynamic_threshold, quantile=quantile)
        )
        more = {"learned_v": context.learned_v} if context and self.needs_learned_v else {}
        z = noise.normal(*z_shape)
        x = self.sampler(lambda z, logsnr: denoise(z, torch.as_tensor(logsnr)), z, self.levels.clone(), noise, **more)
        return checked(x, z.shape, str(self.sampler), finite=False)
