"""Is it a gradient? A field is one only if its Jacobian J is symmetric."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from cfg_guidance.runtime.console import counted, progress
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.studies import Sheet, SheetEntry, StudyResult
from cfg_guidance.studies.studied_model import StudiedModel, mean_of

LEVELS = [-6.0, -4.0, -2.0, 0.0, 2.0, 4.0, 6.0]
IMAGES, PROBES = 32, 8


def lacks(studied: StudiedModel) -> str | None:
    return studied.lacks_null()


def inputs(studied: StudiedModel) -> object:
    return studied.ws, studied.at_most(IMAGES), studied.seed


def measure(studied: StudiedModel) -> tuple[StudyResult, None]:
    count, ws = studied.at_most(IMAGES), [w for w in studied.ws if w]
    rows: list[list[SheetEntry]] = []
    with progress("Jacobians", len(levels := studied.within_range(LEVELS)), "level") as bar:
        for logsnr in counted(levels, bar):
            parts = []
            for z, context in studied.for_gradients(logsnr, count):
                probes, null = (
                    context.noise.normal(PROBES, *z.shape[1:]),
                    torch.full_like(context.labels, context.null_label),
                )
                fields = (partial(context.model, c=labels) for labels in (context.labels, null))
                parts.append(torch.stack([probed(field, z, logsnr, probes) for field in fields]))
            cond, uncond = torch.cat(parts, dim=1)
            # A Jacobian is linear in its field, so the guided ones cost nothing more.
            rows.append([float(logsnr), *map(asymmetry, [cond, uncond, *((1 + w) * cond - w * uncond for w in ws)])])
    header = ["λ", "Conditional", "Unconditional", *(f"w = {spell(w)}" for w in ws)]
    sheet = Sheet(title="Asymmetry of the Jacobian of ε", header=header, rows=rows, plot="together")
    notes = [
        "Asymmetry is the norm of the Jacobian's antisymmetric part over that of the whole: 0 for a gradient, and "
        "0.71 for a matrix of unrelated entries.",
        f"{PROBES} random probes at each of {count} noised {studied.typical_name}, seed {studied.seed}, fp32.",
    ]
    return StudyResult(title="Is it a gradient?", sheets=[sheet], notes=notes), None


def probed(field: Callable[[Tensor, Tensor], Tensor], z: Tensor, logsnr: Tensor, probes: Tensor) -> Tensor:
    """uᵢᵀ J uⱼ for each image's probes u, from one backward pass a probe."""
    with torch.enable_grad():
        z = z.detach().requires_grad_()
        output = field(z, logsnr)
        rows = [torch.autograd.grad(output, z, probe, retain_graph=True)[0] for probe in probes.unbind(1)]
    return torch.stack(rows, dim=1).flatten(2).double() @ probes.flatten(2).double().mT


def asymmetry(products: Tensor) -> tuple[float, float]:
    """‖J − Jᵀ‖ / 2‖J‖ with its interval. For independent normal u and v, the mean of (uᵀ A v)² is ‖A‖²."""
    apart = ~torch.eye(products.shape[1], dtype=torch.bool, device=products.device)
    skew, whole = (each[:, apart].square().mean(dim=1) for each in ((products - products.mT) / 2, products))
    if not skew.any():
        return 0, 0
    ratio = float(skew.mean() / whole.mean())
    return math.sqrt(ratio), mean_of((skew - ratio * whole) / whole.mean())[1] / (2 * math.sqrt(ratio))
