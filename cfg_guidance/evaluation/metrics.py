"""FID and the Inception score, in float64."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SPLITS = 10
SHUFFLE_SEED = 2020  # torch-fidelity's, so that the splits are its splits.


class Gaussian(NamedTuple):
    mean: Tensor
    covariance: Tensor


class Moments:
    """The mean and covariance of features that arrive in batches, none of which is kept."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, features: Tensor) -> None:
        features = features.double()
        if self.count == 0:
            # Sums around a point near the mean lose no digits to cancellation.
            self.origin = features.mean(dim=0)
            self.sum = torch.zeros_like(self.origin)
            self.products = torch.outer(self.sum, self.sum)
        centred = features - self.origin
        self.count += len(features)
        self.sum += centred.sum(dim=0)
        self.products.addmm_(centred.T, centred)

    def gaussian(self) -> Gaussian:
        offset = self.sum / self.count
        covariance = (self.products - self.count * torch.outer(offset, offset)) / (self.count - 1)
        return Gaussian((self.origin + offset).cpu(), covariance.cpu())


def frechet_distance(a: Gaussian, b: Gaussian) -> float:
    """|μa − μb|² + tr(Σa + Σb − 2 (Σa Σb)^½) (Heusel et al. 2017).

    Σa Σb has the eigenvalues of the symmetric Σa^½ Σb Σa^½, which are real even with too few samples.
    """
    values, vectors = torch.linalg.eigh(a.covariance)
    root = vectors * values.clamp(min=0).sqrt()
    cross = torch.linalg.eigvalsh(root.T @ b.covariance @ root).clamp(min=0).sqrt().sum()
    distance = (a.mean - b.mean).square().sum() + a.covariance.trace() + b.covariance.trace() - 2 * cross
    return float(distance.clamp(min=0))


def inception_score(logits: Tensor) -> float:
    """exp E[KL(p(y|x) ‖ p(y))], averaged over ten splits (Salimans et al. 2016).

    Shuffled first: a split that held few classes would score far too low.
    """
    count, scores = len(logits), []
    order = torch.from_numpy(np.random.RandomState(SHUFFLE_SEED).permutation(count))
    splits = min(SPLITS, count)
    for i in range(splits):
        log_p = logits[order[i * count // splits : (i + 1) * count // splits]].double().log_softmax(dim=1)
        log_marginal = log_p.logsumexp(dim=0) - math.log(len(log_p))
        scores.append(float((log_p.exp() * (log_p - log_marginal)).sum(dim=1).mean().exp()))
    return sum(scores) / splits
