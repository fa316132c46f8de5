"""Samples from a trained network, in batches of 8-bit pixels."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import torch
from torch import Tensor

from cfg_guidance.diffusion.guidance import classifier_free, passes_per_step
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.pixels import to_uint8
from cfg_guidance.diffusion.sampling import Step, ancestral_step, ddim_step, sample
from cfg_guidance.errors import UserError
from cfg_guidance.networks.unet import UNet
from cfg_guidance.runtime.records import Sampling
from cfg_guidance.settings import spell


def balanced_labels(num_samples: int, classes: int, seed: int) -> Tensor:
    """The classes in turn, in a shuffled order, so that fewer samples than classes are still a fair draw."""
    order = Noise(seed, Purpose.LABELS, torch.arange(classes)).uniform().argsort()
    return order[torch.arange(num_samples) % classes]


def draw(
    network: UNet,
    sampling: Sampling,
    labels: Tensor,
    batch_size: int,
    part: range | None = None,
    advance: Callable[[float], object] = lambda images: None,
) -> Iterator[Tensor]:
    """The samples numbered `part`, by default all. Sample i has label i, and noise from the seed and i alone."""
    device, part = next(network.parameters()).device, part or range(len(labels))
    step: Step = ddim_step if sampling.sampler == "ddim" else partial(ancestral_step, v=cast(float, sampling.v))
    # A compiled network should see one batch size throughout, so without guidance a batch holds twice the
    # samples, and the last one is padded.
    size = batch_size * 2 // passes_per_step(sampling.w)

    def counted(z: Tensor, logsnr: Tensor, c: Tensor) -> Tensor:
        advance(wanted / sampling.T)
        return network(z, logsnr, c)

    for start in part[::size]:
        wanted = min(size, part.stop - start)
        positions = torch.arange(start, start + (size if network.compiled else wanted))
        c = labels[positions % len(labels)].to(device)
        guided = classifier_free(counted, c, w=sampling.w, null_label=network.null_label)
        noise = Noise(sampling.seed, Purpose.SAMPLING, positions.to(device))
        with torch.no_grad():
            x = sample(guided, noise, network.image_shape, T=sampling.T, step=step)[:wanted]
        if not x.isfinite().all():
            raise UserError(
                f"the samples at w={spell(sampling.w)} are not finite, so none is kept or scored. "
                "The weights may have diverged; if not, try precision=fp32"
            )
        yield to_uint8(x)
