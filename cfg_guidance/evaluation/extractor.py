"""What scoring needs from a feature network."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.data.cache import Dataset
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.statistics import Gaussian, Moments
from cfg_guidance.store.cells import ExtractorSummary
from cfg_guidance.store.tensor_files import Tensors

SUMS = ("origin", "sum", "products")


class Features(NamedTuple):
    features: Tensor
    logits: Tensor | None = None
    spatial: Tensor | None = None


class Measured(NamedTuple):
    """Statistics of a set of images, and the features of those that were kept. None is what is not to be had."""

    gaussian: Gaussian
    spatial: Gaussian | None
    features: Tensor | None
    logits: Tensor | None = None
    device: torch.device = torch.device("cpu")
    """For a metric's heavy work. The tensors are on the CPU."""

    def tensors(self) -> Tensors:
        """What a reference keeps, under ADM's names."""
        named = zip(("mu", "sigma", "mu_s", "sigma_s"), (*self.gaussian, *(self.spatial or ())), strict=False)
        return dict(named) | ({} if self.features is None else {"pooled": self.features})

    @classmethod
    def of(cls, tensors: Tensors) -> "Measured":
        spatial = Gaussian(tensors["mu_s"], tensors["sigma_s"]) if "mu_s" in tensors else None
        return cls(Gaussian(tensors["mu"], tensors["sigma"]), spatial, tensors.get("pooled"))


def batched(images: Iterator[np.ndarray], size: int) -> Iterator[Tensor]:
    while batch := list(islice(images, size)):
        yield torch.from_numpy(np.stack(batch))


class ExtractorContext(NamedTuple):
    """What an extractor component is given."""

    device: torch.device
    image_shape: tuple[int, int, int]
    labelled: Callable[[], Dataset | None]
    """The labelled real images. A plan may have none yet."""
    cache: Path
    planned_classes: int | None = None
    """Set by a plan, which trains nothing. An extractor that is still to be trained then has no digest."""


@dataclass(frozen=True)
class Extractor:
    network: Callable[[Tensor], Features]
    """From uint8 images, in fp32."""
    summary: ExtractorSummary
    dimensions: int
    device: torch.device
    batch_size: int

    def measure(self, batches: Iterable[Tensor], keep: Tensor | None = None) -> Measured:
        return self.combine([self.tally(batches, keep)])

    @torch.no_grad()
    def tally(self, batches: Iterable[Tensor], keep: Tensor | None = None) -> Tensors:
        """The sums over a part of a set, for `combine`.

        `keep` marks the images whose own features are wanted, by default all, and then with their logits.
        """
        moments, spatial = Moments(), Moments()
        # One growing buffer each: a list of small tensors pins freed memory between them, gigabytes of it.
        features, logits = bytearray(), bytearray()
        for pixels in (part for batch in batches for part in batch.split(self.batch_size)):
            found = self.network(pixels.to(self.device))
            kept = slice(None) if keep is None else keep[moments.count : moments.count + len(pixels)]
            moments.add(found.features)
            features += found.features.float().cpu()[kept].numpy().tobytes()
            if found.logits is not None and keep is None:
                logits += found.logits.float().cpu().numpy().tobytes()
            if found.spatial is not None:
                spatial.add(found.spatial)
        tally = {"count": torch.tensor(moments.count), "pooled": _floats(features), "logits": _floats(logits)}
        for kind, sums in [("pooled", moments), ("spatial", spatial)]:
            tally |= {f"{kind}.{name}": getattr(sums, name).cpu() for name in SUMS if sums.count}
        return tally

    def combine(self, tallies: Iterable[Tensors]) -> Measured:
        moments, spatial, features, logits = Moments(), Moments(), [], []
        for tally in tallies:
            for kind, sums in [("pooled", moments), ("spatial", spatial)]:
                if f"{kind}.sum" in tally:
                    sums.merge(int(tally["count"]), *(tally[f"{kind}.{name}"] for name in SUMS))
            features.append(tally["pooled"])
            logits.append(tally["logits"])
        if moments.count < 2:
            raise UserError("one image has no covariance, and so no FID. Use two or more images; the paper uses 50,000")
        if not moments.products.isfinite().all():
            raise UserError(f"{self.summary.name} gives features that are not finite. Check extractor.weights")
        return Measured(
            moments.gaussian(),
            spatial.gaussian() if spatial.count else None,
            _joined(features).view(-1, self.dimensions),
            _joined(logits).view(moments.count, -1) if any(map(len, logits)) else None,
            self.device,
        )


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)  # `cat` would copy even one.


def _floats(buffer: bytearray) -> Tensor:
    return torch.from_numpy(np.frombuffer(buffer, np.float32))
