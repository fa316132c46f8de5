"""Intervals over training seeds, against SciPy's t-tests and by simulation."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from cfg_guidance.reporting import estimates
from cfg_guidance.reporting.estimates import Estimate

A, B = [2.1, 2.6, 2.2, 3.0], [2.4, 2.8, 2.6, 3.3]
REPEATS = 600
CHANCE = 3 * np.sqrt(0.95 * 0.05 / REPEATS)


def trained(values, first_seed=0):
    """With no sampling noise."""
    seeds = tuple(range(first_seed, first_seed + len(values)))
    return Estimate(np.mean(values), 0, None, {0: np.zeros(1)}, {seeds: np.array(values)})


def difference(first, second):
    return Estimate.sum([(1, first), (-1, second)])


@pytest.mark.parametrize("confidence", [0.95, 0.999])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (trained(A), stats.ttest_1samp(A, 0)),
        (difference(trained(A), trained(B)), stats.ttest_rel(A, B)),
        (difference(trained(A), trained(B[:3], first_seed=7)), stats.ttest_ind(A, B[:3], equal_var=False)),
        (difference(trained(A), trained(B[:1])), stats.ttest_ind(A, B[:1], equal_var=True)),
    ],
    ids=["one mean", "the same seeds", "other seeds", "one training against several"],
)
def test_intervals_are_those_of_the_t_tests(ours, theirs, confidence):
    margin = ours.margin_at(confidence)
    assert (ours.mean - margin, ours.mean + margin) == pytest.approx(tuple(theirs.confidence_interval(confidence)))


def test_a_steady_difference_is_no_tie_if_the_seeds_pair_up():
    assert not trained(A).tied_with(trained(B))
    assert trained(A).tied_with(trained(B, first_seed=4))


@pytest.fixture
def scored(monkeypatch):
    """Gives the estimate of a mean of samples, with a row of them for each training. Its files are in memory."""
    files = {}
    monkeypatch.setattr(estimates, "_read_residuals", lambda stored: files[stored.path])

    def estimate(samples, first_seed=0):
        cells = {}
        for seed, own in enumerate(samples, first_seed):
            path = Path(str(len(files)))
            files[path] = (own - own.mean()) / np.sqrt(len(own) * (len(own) - 1))
            margin = 1.959964 * np.linalg.norm(files[path])
            scores = SimpleNamespace(fid=own.mean(), margin_of=lambda _, margin=margin: margin)
            cells[path] = SimpleNamespace(training_seed=seed, sampling=SimpleNamespace(seed=0), scores=scores)
        return Estimate.of(cells, "fid")

    return estimate


def test_shared_sampling_noise_does_not_shrink_with_more_trainings(scored):
    samples = np.random.default_rng(0).normal(size=100)
    assert scored([samples] * 9).margin == pytest.approx(scored([samples]).margin)


@pytest.mark.parametrize(("trainings", "training_sd"), [(2, 0.3), (3, 0.02), (3, 0.2), (3, 2), (8, 0.3)])
@pytest.mark.slow
def test_intervals_cover_the_truth(scored, trainings, training_sd):
    """The samples of a score have noise that all runs share, and noise of their own. Both means are truly 0."""
    random, hits = np.random.default_rng(trainings), []
    for _ in range(REPEATS):
        shared, of_the_seed = random.normal(size=100), training_sd * random.normal(size=(trainings, 1))
        first, second = (
            of_the_seed + training_sd * random.normal(size=(trainings, 1)) + share * shared + own
            for share, own in zip([1, 0.5], 0.3 * random.normal(size=(2, trainings, 100)), strict=True)
        )
        apart = np.sqrt(2) * training_sd * random.normal(size=(1, 1)) + shared + 0.3 * random.normal(size=(1, 100))
        mean = scored(first)
        found = [mean, difference(mean, scored(second)), difference(mean, scored(apart, first_seed=99))]
        hits.append([abs(each.mean) <= each.margin for each in found])
    covered = np.mean(hits, axis=0)
    print(f"a mean, a paired difference and one against a single training: {covered.round(3)}")
    assert covered.min() >= 0.95 - CHANCE
    assert training_sd < 2 or covered.max() <= 0.95 + CHANCE  # Where training noise is all, they are exact.
