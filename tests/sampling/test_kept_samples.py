import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, table_rows, write_classes
from hypothesis import given
from hypothesis import strategies as st

from cfg_guidance.sampling import generator
from cfg_guidance.sampling.generator import SampleReader
from cfg_guidance.store.shards import Shards, items_saved


@pytest.fixture
def drawn(monkeypatch):
    """The numbers of the samples that have been drawn."""
    numbers, draw = [], generator.draw
    monkeypatch.setattr(generator, "draw", lambda *given, **named: numbers.extend(given[4]) or draw(*given, **named))
    return numbers


def test_no_sample_is_drawn_twice(cfg, trained, drawn, tiny_dinov2):
    write_classes("real")
    cfg("sweep w=1")
    for line in [
        f"sweep w=1 extractor=dinov2 extractor.weights={tiny_dinov2}",
        "sweep w=1 reference=real",
        f"sweep w=1 --config-dir {EXAMPLES} metrics=kid metrics.degree=2,3",
        "sweep w=1 num_samples=11",
        "sample w=1 out=x.npz",
        "sample w=1 num_samples=16",
        "analyze study=likelihood w=1",
    ]:
        assert "done before" not in cfg(line).out
    assert drawn == list(range(20))
    assert "20 samples were there already" in cfg("sweep w=1 num_samples=50").out
    assert drawn == list(range(50))
    cfg("table")
    assert sorted(row["num_samples"] for row in table_rows()) == ["11", "20", "20", "20", "50"]
    assert [bool(row["kid, degree=3"] and row["kid, degree=2"]) for row in table_rows()].count(True) == 1


def test_kept_samples_are_those_that_would_be_drawn_again(cfg, trained):
    cfg("sweep w=1 sample_batch=5")
    cfg("sample w=1 num_samples=35 sample_batch=5 out=kept.npz")
    shutil.rmtree(trained / "drawn")
    cfg("sample w=1 num_samples=35 sample_batch=5 out=fresh.npz keep_samples=false")
    assert Path("kept.npz").read_bytes() == Path("fresh.npz").read_bytes()
    assert len(np.unique(np.load("kept.npz")["arr_0"], axis=0)) == 35


def test_a_sweep_goes_on_from_a_searchs_samples(cfg, trained, drawn):
    cfg("search w=0,1 T=2 num_samples=512")
    cfg("sweep w=0,1 T=2 num_samples=512")
    assert sorted(drawn) == sorted(2 * list(range(512)))


def test_samples_that_are_not_to_be_kept_go_and_the_plan_prices_both_ways(cfg, trained):
    cfg("sweep w=1 keep_samples=false")
    cfg("search w=0,1 T=2 num_samples=512 keep_samples=false")
    assert not [*trained.glob("drawn/*"), *trained.glob("shards/*")]
    cfg("sweep w=2")
    cfg("sweep w=2 num_samples=60 keep_samples=false")
    assert [items_saved(folder) for folder in trained.glob("drawn/*")] == [20]
    plan = "plan p_uncond=0.1 num_samples=50000 sample_batch=100 compile=false"
    kept, unkept = (
        float(re.search(r"Sweep p_uncond=0.1 .* ([\d.]+) MB", cfg(f"{plan} {keys}").out)[1])
        for keys in ("", "keep_samples=false")
    )
    assert kept - unkept == pytest.approx((14 - 2) * 50_000 * 64 / 1e6, abs=0.2)


@given(asked=st.lists(st.tuples(st.integers(1, 60), st.integers(1, 25)), min_size=1, max_size=4))
@pytest.mark.slow
def test_shards_of_any_totals_and_sizes_hold_each_item_once(tmp_path_factory, asked):
    folder, computed = tmp_path_factory.mktemp("shards"), []

    def compute(part, bar):
        computed.extend(part)
        return {"pixels": torch.tensor(part), "seconds": torch.tensor(0.0)}

    for total, size in asked:
        (shards := Shards(folder, "", total, size, compute)).fill(wait=True)
        assert torch.cat(list(SampleReader(shards))).tolist() == list(range(total))
        assert items_saved(folder, total) == total
    assert sorted(computed) == list(range(max(total for total, _ in asked)))
