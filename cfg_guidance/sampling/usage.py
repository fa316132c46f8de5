"""What a job takes of the networks. It is counted as it happens, in the real work and in a rehearsal of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cfg_guidance.components.checks import checked
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.diffusion.variants import is_within
from cfg_guidance.errors import UserError
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.store.folders import content_key

STAND_INS = 2


@dataclass
class Usage:
    """In rows through the networks, for `images` images."""

    images: int = 0
    passes: int = 0
    model_work: int = 0
    guide_work: int = 0
    """In these two a backward pass counts as one more."""
    widest: int = 0
    """The most in memory at once."""
    needs_null: bool = False
    needs_model_gradient: bool = False

    def counting(self, network: Callable[..., Tensor], work: str) -> Callable[..., Tensor]:
        def add(rows: int) -> None:
            setattr(self, work, getattr(self, work) + rows)

        def counted(z: Tensor, *others: Tensor) -> Tensor:
            output = network(z, *others)
            self.passes += len(z)
            self.widest = max(self.widest, len(z) * (2 if output.requires_grad else 1))
            add(len(z))
            if output.requires_grad:
                output.register_hook(lambda gradient: add(len(gradient)))
            return output

        return counted

    @property
    def nfe(self) -> int | float:
        return self.passes / self.images if self.passes % self.images else self.passes // self.images

    def cost(self, guide_ratio: float = 1) -> float:
        """Of an image, in passes of the model. `guide_ratio` is the guide's operations over the model's."""
        return (self.model_work + guide_ratio * self.guide_work) / self.images


def rehearse(job: SamplingJob, image_shape: Sequence[int], classes: int, device: torch.device) -> Usage:
    """Runs the whole job on Gaussians in place of the networks. That takes a moment, and shows a component's faults."""
    interval, T = job.sampling.interval, job.sampling.T
    if interval and not is_within(job.levels, interval).any():
        raise UserError(
            f"interval={spell(interval)} holds none of the {T} levels of noise that the sampler visits, so nothing "
            "would be guided. Widen the interval, or raise T"
        )
    # Neither the size of w nor the seed changes the work of a usual rule.
    same = job.sampling.identity("w", "seed", "num_samples"), bool(job.sampling.w), list(job.weights), repr(job.spacing)
    return ranks.once(content_key(same, image_shape, classes), lambda: _rehearse(job, image_shape, classes, device))


def _rehearse(job: SamplingJob, image_shape: Sequence[int], classes: int, device: torch.device) -> Usage:
    usage, positions = Usage(STAND_INS), torch.arange(STAND_INS, device=device)
    pattern = torch.arange(math.prod(image_shape), device=device).view(*image_shape).sin()

    def gaussian(z: Tensor, logsnr: Tensor, c: Tensor, variance: float = 0.1) -> Tensor:
        """The ideal ε where each label has a mean of its own."""
        checked(z, [len(c), *image_shape], f"the input that {job} gives the network", finite=False)
        if not ((c >= 0) & (c <= classes)).all():
            raise UserError(
                f"{job} gives the network a label outside 0 to {classes}. The classes are numbered from 0, and "
                f"{classes} is the null label"
            )
        alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
        mean = torch.sin((c + 1).view(-1, 1, 1, 1) * (pattern + 2)) / 2
        return sigma * (z - alpha * mean) / (alpha**2 * variance + sigma**2)

    def model(z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        usage.needs_null |= bool((c == classes).any())
        usage.needs_model_gradient |= z.requires_grad and torch.is_grad_enabled()
        eps = gaussian(z, logsnr, c)
        return torch.cat([eps, torch.zeros_like(eps)], dim=1) if job.needs_learned_v else eps

    def guide(z: Tensor, logsnr: Tensor, c: Tensor | None = None, w: Tensor | None = None) -> Tensor:
        if c is None:
            return torch.outer((z * pattern).mean(dim=(1, 2, 3)), torch.linspace(-1, 1, classes, device=device))
        return gaussian(z, logsnr, c, variance=0.2)

    labels = positions % classes
    labels = labels[:, None].expand(-1, len(job.weights)) if job.weights else labels
    has_guide = job.sampling.guide or "_guide_" in job.rule.traits
    networks = usage.counting(model, "model_work"), usage.counting(guide, "guide_work") if has_guide else None
    context = job.context(*networks, labels, positions, classes)
    x = job.run(job.guided(context, finite=True), positions, image_shape, context)
    checked(x, [STAND_INS, *image_shape], str(job))
    if not usage.passes:
        raise UserError(
            f"{job} never calls the model. A rule should call context.pair or context.cond, and a sampler should call "
            "denoise"
        )
    if has_guide and job.sampling.w and not usage.guide_work:
        advice = "Leave out guide=" + ", or `_guide_` in its YAML file" * ("_guide_" in job.rule.traits)
        raise UserError(f"{job.rule} never uses its guide. {advice}")
    return usage
