"""Tilted against sampled: with exact scores, does guidance draw from p(x|c) p(c|x)^w?"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from scipy.stats import wasserstein_distance
from torch import Tensor

from cfg_guidance.diffusion.context import Context
from cfg_guidance.diffusion.denoiser import denoiser
from cfg_guidance.diffusion.guidance.classifier_free import classifier_free
from cfg_guidance.diffusion.mixture import Mixture
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.samplers.ancestral import ancestral
from cfg_guidance.diffusion.samplers.ddim import ddim
from cfg_guidance.diffusion.schedule import sampling_levels
from cfg_guidance.reporting.grids import tile
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import Z_95
from cfg_guidance.store.studies import Grid, Sheet, SheetEntry, StudyResult

T, V, SAMPLES_A_CLASS, VALUES = 256, 0.3, 4000, (100, 200)
SAMPLERS: dict[str, Callable[..., Tensor]] = {"Ancestral": partial(ancestral, v=V), "DDIM": ddim}
ANGLES = math.pi / 2 + 2 * math.pi / 3 * torch.arange(3, dtype=torch.float64)
THREE = Mixture(torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1), torch.full((3,), 0.64, dtype=torch.float64))
SHOWN, BINS, DIRECTIONS = 4.0, 40, 16
CLEAN = 40.0  # A λ at which z is x.


def measure(ws: list[float], seed: int) -> tuple[StudyResult, Image.Image]:
    labels = torch.arange(3).repeat_interleave(SAMPLES_A_CLASS)
    rows: list[list[SheetEntry]] = []
    pictures = []
    for w in ws:
        points, weights = tilted(w)
        by_chance = torch.searchsorted(weights.cumsum(dim=1), _noise(seed, 3).uniform(SAMPLES_A_CLASS))
        drawn = [_draw(THREE, 3, labels, (2,), w, sampler, seed).view(3, -1, 2) for sampler in SAMPLERS.values()]
        rows.append(
            [w, *(distance(each, points, weights) for each in [*drawn, points[by_chance.clamp(max=len(points) - 1)]])]
        )
        counts = [_histogram(points, weights.mean(dim=0)), *(_histogram(each.flatten(0, 1)) for each in drawn)]
        pictures.append([colormaps["magma"](each / max(map(np.max, counts)), bytes=True)[..., :3] for each in counts])

    sheets = [
        Sheet(
            title="Three Gaussians: distance from the tilted density",
            header=["w", *SAMPLERS, "Exact draws"],
            rows=rows,
            plot="together",
        ),
        Sheet(
            title="One dimension, p(x|c) = N(0, 1) and p(x) = N(0, 2): variance",
            header=["w", "Tilted", *(f"{name}, {kind}" for name in SAMPLERS for kind in ("theory", "drawn"))],
            rows=[_variances(w, seed) for w in ws],
        ),
    ]
    notes = [
        f"Exact scores, the production samplers, T={T}, v={V}, seed {seed}, {SAMPLES_A_CLASS:,} samples a class.",
        "The distance is the sliced 1-Wasserstein distance, averaged over the classes. Each class has a standard "
        "deviation of 0.8. Even exact draws have some distance, because the samples are few.",
        "Theory is the limit of many steps (Bradley & Nakkiran 2024).",
    ]
    grid = Grid(title="The three classes together", rows=["Tilted", *SAMPLERS], columns=[f"w = {spell(w)}" for w in ws])
    picture = tile(np.array(pictures).transpose(1, 0, 4, 2, 3).reshape(-1, 3, BINS, BINS), len(ws))
    return StudyResult(title="Tilted against sampled", sheets=sheets, notes=notes, grid=grid), picture


def tilted(w: float) -> tuple[Tensor, Tensor]:
    """The points of a fine grid, and for each class their weights under p(x|c) p(c|x)^w."""
    axis = (torch.arange(-160, 160, dtype=torch.float64) + 0.5) * (2 * SHOWN / BINS / 4)
    points = torch.cartesian_prod(axis, axis)
    log_p = THREE.log_densities(points, points.new_full((len(points),), CLEAN))
    return points, (log_p + w * log_p.log_softmax(dim=1)).T.softmax(dim=1).contiguous()


def distance(drawn: Tensor, points: Tensor, weights: Tensor) -> float:
    """`drawn` is classes × samples × 2."""
    angles = math.pi * (torch.arange(DIRECTIONS, dtype=torch.float64) + 0.5) / DIRECTIONS
    found = []
    for own, weight in zip(drawn, weights, strict=True):
        held = weight > 1e-9
        for direction in torch.stack([angles.cos(), angles.sin()], dim=1):
            found.append(wasserstein_distance(own @ direction, points[held] @ direction, v_weights=weight[held]))
    return float(np.mean(found))


def _variances(w: float, seed: int) -> list[SheetEntry]:
    count, dimensions = VALUES
    pair = Mixture(torch.zeros(2, dimensions, dtype=torch.float64), torch.tensor([1, 2], dtype=torch.float64))
    s = 1 + w
    theory = {"Ancestral": (2 - 2 ** (2 - 2 * s)) / (2 * s - 1) if s != 0.5 else math.log(4), "DDIM": 2 ** (1 - s)}
    row: list[SheetEntry] = [w, 2 / (s + 1)]
    for name, sampler in SAMPLERS.items():  # The second class stands in for the null label.
        variance = float(_draw(pair, 1, torch.zeros(count, dtype=torch.long), (dimensions,), w, sampler, seed).var())
        row += [theory[name], (variance, Z_95 * variance * math.sqrt(2 / (count * dimensions)))]
    return row


def _draw(
    model: Mixture, null: int, labels: Tensor, shape: tuple[int], w: float, sampler: Callable[..., Tensor], seed: int
) -> Tensor:
    noise, levels = _noise(seed, len(labels)), sampling_levels(T)
    context = Context(model, labels, num_classes=null, levels=levels, noise=noise)
    denoise = denoiser(classifier_free(context, w), limit=lambda x: x)  # Gaussians have no bounds.
    return sampler(denoise, noise.normal(*shape), levels, noise)


def _noise(seed: int, count: int) -> Noise:
    return Noise(seed, Purpose.STUDIES, torch.arange(count), torch.float64)


def _histogram(points: Tensor, weights: Tensor | None = None) -> np.ndarray:
    """Shares of the whole, with y upwards."""
    weights = points.new_full((len(points),), 1 / len(points)) if weights is None else weights
    x, y = points.T.numpy()
    return np.histogram2d(-y, x, BINS, [(-SHOWN, SHOWN)] * 2, weights=weights.numpy())[0]
