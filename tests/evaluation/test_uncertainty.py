"""The intervals, against repeated draws of features whose distribution is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import gaussian_of

from cfg_guidance.evaluation.extractor import Measured
from cfg_guidance.evaluation.scoring import Comparison
from cfg_guidance.evaluation.statistics import frechet_distance, split_score
from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.sampling.class_shares import sample_labels

N, DIMENSIONS, CLASSES, REPEATS = 1000, 24, 10, 200
WORLD = np.random.default_rng(0)
CENTRES = 2 * WORLD.normal(size=(CLASSES, DIMENSIONS))
MIX = WORLD.normal(size=(DIMENSIONS, DIMENSIONS)) / DIMENSIONS**0.5


def draw(seed, guidance, *, balanced=True, count=N, labels=None):
    """Skewed features with a dead one among them. Guidance narrows each class, as it does in a real model."""
    random = np.random.default_rng(seed)
    if labels is None:
        labels = np.arange(count) % CLASSES if balanced else random.integers(CLASSES, size=count)
    raw = CENTRES[labels] + random.standard_t(8, (count, DIMENSIONS)) @ MIX * 2 / (1 + guidance)
    features = torch.from_numpy(raw.clip(min=0) * (np.arange(DIMENSIONS) > 0))
    logits = torch.from_numpy(-np.square(raw[:, None] - CENTRES).sum(axis=2) / 60)
    return Measured(gaussian_of(features), None, features, logits), torch.from_numpy(labels)


REFERENCE = SimpleNamespace(measured=draw(10**6, 0, count=50_000)[0]._replace(features=None), floor=lambda *_: None)


def scored(seed, guidance, **options):
    return Comparison(*draw(seed, guidance, **options), REFERENCE).standard()


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("guidance", [0.15, 1])
@pytest.mark.slow
def test_intervals_cover_the_expected_score(guidance, balanced):
    repeats = [scored(seed, guidance, balanced=balanced)[0] for seed in range(REPEATS)]
    others = [draw(seed, guidance, balanced=balanced)[0] for seed in range(REPEATS, 2 * REPEATS)]
    truths = {
        "fid": np.mean([frechet_distance(each.gaussian, REFERENCE.measured.gaussian) for each in others]),
        "inception_score": np.mean([split_score(each.logits) for each in others]),
    }
    for metric, truth in truths.items():
        hits = [abs(getattr(each, metric) - truth) <= getattr(each, f"{metric}_margin") for each in repeats]
        print(f"{metric}: {np.mean(hits):.1%} covered")
        assert 0.90 <= np.mean(hits) <= 0.99


@pytest.mark.slow
def test_intervals_cover_the_expected_score_with_the_shares_of_unequal_classes():
    shares = [40, 20, 10, 10, 5, 5, 4, 3, 2, 1]
    draws = (draw(seed, 1, labels=sample_labels(N, shares, seed).numpy()) for seed in range(REPEATS))
    repeats = [Comparison(*each, REFERENCE, shares).standard()[0] for each in draws]
    truth = np.mean([scores.fid for scores in repeats])
    assert 0.90 <= np.mean([abs(scores.fid - truth) <= scores.fid_margin for scores in repeats]) <= 0.99


@pytest.mark.parametrize("count", [2, 10, 19])
def test_too_few_samples_get_no_inception_score_and_a_reason(count):
    scores, _ = scored(0, 1, count=count)
    assert (scores.inception_score, scores.no_inception_score_because[:19]) == (None, "it needs 20 samples")


def test_shared_noise_tells_apart_cells_whose_own_intervals_overlap():
    def fid_alone(seed, guidance):
        samples, labels = draw(seed, guidance)
        return Comparison(samples._replace(logits=None), labels, REFERENCE).standard()

    differences, errors = [], []
    for seed in range(100):
        (weak, weak_residuals), (strong, strong_residuals) = fid_alone(seed, 0.5), fid_alone(seed, 0.51)
        differences.append(strong.fid - weak.fid)
        errors.append(np.linalg.norm(strong_residuals["fid"] - weak_residuals["fid"]))
    assert np.mean(errors) == pytest.approx(np.std(differences), rel=0.2)
    assert abs(differences[-1]) < weak.fid_margin
    first = Estimate(weak.fid, residuals={0: weak_residuals["fid"]})
    assert not first.tied_with(Estimate(strong.fid, residuals={0: strong_residuals["fid"]}))
    assert first.tied_with(Estimate(strong.fid, residuals={1: strong_residuals["fid"]}))


def test_too_few_samples_get_no_interval_and_a_reason():
    scores, residuals = scored(0, 1, count=499)
    assert (scores.fid_margin, scores.inception_score_margin, residuals) == (None, None, {})
    assert scores.no_margin_because == "24 features need at least 500 samples"
