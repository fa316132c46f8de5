"""What scoring needs from a feature network."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.metrics import Gaussian, Moments
from cfg_guidance.runtime.records import ExtractorSummary


@dataclass(frozen=True)
class Extractor:
    network: Callable[[Tensor], tuple[Tensor, Tensor]]
    """uint8 images → (features, logits), in fp32."""
    summary: ExtractorSummary
    device: torch.device
    batch_size: int

    @torch.no_grad()
    def measure(self, batches: Iterable[Tensor], logits: list[Tensor] | None = None) -> Gaussian:
        """The statistics of the images' features. Their logits are appended to `logits`, if it is given."""
        moments = Moments()
        for batch in batches:
            for pixels in batch.split(self.batch_size):
                features, scores = self.network(pixels.to(self.device))
                moments.add(features)
                if logits is not None:
                    logits.append(scores.cpu())
        gaussian = moments.gaussian()
        if not gaussian.covariance.isfinite().all():
            raise UserError(f"{self.summary.name} gives features that are not finite. Check extractor.weights")
        return gaussian
