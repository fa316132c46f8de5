"""Samples from a network that is ready, in batches of 8-bit pixels."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cfg_guidance.diffusion.noise import Purpose, derive_seed
from cfg_guidance.diffusion.pixels import to_uint8
from cfg_guidance.errors import UserError
from cfg_guidance.models.definition import Predictor
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.sampling.usage import Usage


def draw(
    model: Predictor,
    job: SamplingJob,
    labels: Tensor,
    at_once: int,
    part: range | None = None,
    *,
    guide: Predictor | None = None,
    usage: Usage | None = None,
    after_pass: Callable[[float], object] = lambda rows: None,
) -> Iterator[Tensor]:
    """The samples numbered `part`, by default all. Sample i has label i, and noise from the seed and i alone."""
    network, usage, part = model.network, usage or Usage(), part or range(len(labels))
    device = network.device

    def predict(z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        return model.with_learned_v(z, logsnr, c) if job.needs_learned_v else model(z, logsnr, c)

    def counted(network: Callable[..., Tensor], work: str) -> Callable[..., Tensor]:
        def told(z: Tensor, *others: Tensor) -> Tensor:
            after_pass(len(z) * wanted / len(positions))
            return network(z, *others)

        return usage.counting(told, work)

    networks = counted(predict, "model_work"), counted(guide, "guide_work") if guide else None
    for start in part[::at_once]:
        wanted = min(at_once, part.stop - start)
        positions = torch.arange(start, start + (at_once if network.compiled else wanted))  # Padded to that one size.
        c, positions = labels[positions % len(labels)].to(device), positions.to(device)
        usage.images += len(positions)
        # So that a component which uses torch's own generator is repeatable, at least at one batch size.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(derive_seed(job.sampling.seed, Purpose.GUIDANCE, start))
            context = job.context(*networks, c, positions, model.null_label)
            x = model.codec.decode(job.run(job.guided(context), positions, network.image_shape, context)[:wanted])
        if not x.isfinite().all():
            raise UserError(
                f"the samples of {job} at w={spell(job.sampling.w)} are not finite, so none is kept or scored. "
                "The weights may have diverged; if not, try precision=fp32"
            )
        yield to_uint8(x)
