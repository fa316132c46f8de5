"""Section 5 says that guidance raises a sample's conditional likelihood and lowers its unconditional one."""

import math

import torch
from torch import Tensor

from cfg_guidance.diffusion.bound import BOUND_RANGE, negative_log_likelihood
from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.studies import Sheet, SheetEntry, StudyResult
from cfg_guidance.studies.studied_model import StudiedModel, mean_of

IMAGES, NOISE_LEVELS = 250, 24


def lacks(studied: StudiedModel) -> str | None:
    return studied.lacks_null()


def inputs(studied: StudiedModel) -> object:
    return [job.identity() for job in studied.jobs], studied.at_most(IMAGES)


def measure(studied: StudiedModel) -> tuple[StudyResult, None]:
    samples = studied.samples(count := studied.at_most(IMAGES))
    with progress("Likelihoods", len(samples), "w") as bar:
        nats = {w: _log_likelihoods(studied, samples[w]) for w in counted(samples, bar)}
    first, per_bit = min(nats), math.prod(studied.definition.z_shape) * math.log(2)
    bounds: list[list[SheetEntry]] = [[w, *(mean_of(-each / per_bit) for each in both)] for w, both in nats.items()]
    changes = {w: both - nats[first] for w, both in nats.items()}
    rows: list[list[SheetEntry]] = [
        [w, mean_of(cond), mean_of(uncond), mean_of(cond - uncond)] for w, (cond, uncond) in changes.items()
    ]
    sheets = [
        Sheet(
            title="The bound on guided samples, in bits a value (lower is likelier)",
            header=["w", "Conditional", "Unconditional"],
            rows=bounds,
        ),
        Sheet(
            title=f"Change from w = {spell(first)}, in nats an image",
            header=["w", "log p(x|c)", "log p(x)", "Their difference"],
            rows=rows,
            plot="together",
        ),
    ]
    cond, uncond = (_moves({w: mean_of(both[i]) for w, both in changes.items()}) for i in (0, 1))
    low, high = studied.definition.spacing.narrowed(*BOUND_RANGE)
    notes = [
        "The paper's Section 5 says that guidance raises the conditional likelihood and lowers the unconditional one. "
        f"Against w = {spell(first)}, the conditional {cond}. The unconditional {uncond}.",
        f"{count:,} samples for each w ({studied.protocol}), under the model's own variational bound: {NOISE_LEVELS} "
        f"levels from λ = {low:.3g} to {high:.3g}, on noise that every w and both labels share.",
    ]
    if studied.definition.encoding.is_latent:
        notes.append(
            "These are densities of the latents, to which each sample is encoded again, and not of its pixels."
        )
    return StudyResult(title="Likelihoods", sheets=sheets, notes=notes), None


def _log_likelihoods(studied: StudiedModel, pixels: Tensor) -> Tensor:
    """Bounds on log P(pixels | c) and log P(pixels), as 2 × images."""
    found, device, definition = [], studied.hardware.device, studied.definition
    between = definition.spacing.narrowed(*BOUND_RANGE)
    for part in torch.arange(len(pixels)).split(max(1, studied.batch_size // 2)):
        noise, c = studied.noise(part), studied.labels[part].to(device)
        # Spread over each 8-bit level, the density bounds that level's probability.
        x = studied.encoded(pixels[part].to(device) + noise.uniform(*pixels.shape[1:]) - 0.5)
        labels = torch.stack([c, torch.full_like(c, studied.classes)], dim=1)
        found.append(negative_log_likelihood(studied.eps, x, labels, noise, levels=NOISE_LEVELS, between=between))
    levels_a_unit = 1 if definition.encoding.is_latent else 255 if definition.encoding.unit_range else 127.5
    return -torch.cat(found).T - math.prod(definition.z_shape) * math.log(levels_a_unit)


def _moves(changes: dict[float, tuple[float, float]]) -> str:
    ways = {"higher": 1, "lower": -1}
    found = {
        way: [w for w, (change, margin) in changes.items() if sign * change > margin] for way, sign in ways.items()
    }
    said = [f"{way} at w = {', '.join(map(spell, ws))}" for way, ws in found.items() if ws]
    return f"is {' and '.join(said)}" if said else "does not clearly move"
