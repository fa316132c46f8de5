import re
from pathlib import Path

import pytest
import torch

from cfg_guidance.evaluation.statistics import Gaussian
from cfg_guidance.evaluation.successive_halving import successive_halving

GRID = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 3, 4]
REAL = Gaussian(torch.zeros(16).double(), torch.eye(16).double())


@pytest.mark.parametrize("best", [0, 0.3, 0.9, 4])
def test_the_search_finds_a_known_optimum_from_a_quarter_of_the_samples(best):
    """The features drift and narrow with w, and are the real ones at `best`."""
    for seed in range(3):
        noise, asked = torch.randn(4000, 16, generator=torch.Generator().manual_seed(seed)), {}

        def features(w, count, noise=noise, asked=asked):
            asked[w] = count
            return noise[:count] * 0.8 ** (w - best) + (w - best) / 2

        result = successive_halving(GRID, features, REAL, 4000)
        assert result.best == best
        assert sum(asked.values()) <= 4000 * len(GRID) / 4
        assert asked[best] >= max(asked.values())


def test_values_that_cannot_be_told_apart_are_named_and_the_budget_holds():
    noise = torch.randn(1000, 16, generator=torch.Generator().manual_seed(0))
    for ws in (GRID, [0, 1]):
        result = successive_halving(ws, lambda w, count: noise[:count], REAL, 1000)
        assert sorted([result.best, *result.tied, *result.unfinished]) == ws
        assert sum(standing.samples for standing in result.standings.values()) <= 250 * len(ws)


@pytest.mark.quick
def test_a_search_is_kept_and_leaves_no_shards(cfg, trained):
    line = "search w=0,1,50 T=2 num_samples=512"
    first = cfg(line).out
    assert int(re.search(r"Best: w=\d+.* (\d+)% of a sweep", first)[1]) <= 25
    (record,) = trained.glob("searches/*.json")
    written = record.stat().st_mtime_ns
    assert (cfg(line).out, record.stat().st_mtime_ns) == (first, written)
    assert not list(Path(trained, "shards").iterdir())
    assert "512 or more" in cfg("search", fails=True).err
    assert "several values of w" in cfg("search w=1", fails=True).err
