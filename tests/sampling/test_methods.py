"""The other rules and variants, as commands and in tables."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, table_rows, write_classes


def cells(*keys):
    return [tuple(row[key] for key in keys) for row in table_rows()]


def test_every_method_lands_in_one_table_with_its_name_and_cost(cfg, trained):
    assert "cfg train network=classifier" in cfg("sweep guidance=classifier", fails=True).err
    assert "classifier: steps 1 to 6" in cfg(f"train {TINY} network=classifier").out
    cfg("sweep w=0,2 guidance=cfg,classifier,auto")
    for variant in ["interval=[0,4]", "apg.eta=0 apg.momentum=-0.5", "rescale=0.7", "threshold=0.9"]:
        cfg(f"sweep w=2 {variant}")
    assert "done before" in cfg("sweep w=2 apg.eta=1 rescale=0").out
    cfg("table")
    rows = {re.sub(r", \w{8}\)", ")", row["method"]): row for row in table_rows() if row["w"] == "2.0"}
    assert {method: row["nfe"] for method, row in rows.items()} == {
        "classifier-free": "8",
        "classifier-free, interval=[0,4]": "5",
        "classifier-free, apg.eta=0, apg.momentum=-0.5": "8",
        "classifier-free, rescale=0.7 (of ε)": "8",
        "classifier-free, threshold=0.9": "8",
        "classifier guidance (classifier at step 6)": "8",
        "autoguidance (its own step 1)": "8",
    }
    assert len(table_rows()) == 8  # The rules share their unguided cell.
    assert 4 < float(rows["classifier guidance (classifier at step 6)"]["cost"]) < 8
    assert rows["autoguidance (its own step 1)"]["fid"] != rows["classifier-free"]["fid"]
    scores, _, by_cost = Path("runs/digits/table.md").read_text().replace("\\", "").split("### ")[1:]
    for row in rows.values():
        assert f"| {row['method']} |" in scores
        assert f"| {row['method']} | p_uncond=0.1, step 6 | ancestral, T=4 |" in by_cost


def test_reproduce_and_plan_train_the_classifier_that_they_need(cfg, trained):
    line = f"{TINY} p_uncond=0.1 guidance=classifier classifier.steps=2 w=1 T=2 num_samples=10"
    assert "classifier guidance (classifier at step 2" in cfg(f"reproduce {line}").out
    assert re.search(r"Train classifier +2 steps +0 steps.*table is complete", cfg(f"plan {line}").out, re.S)
    assert "done before" in cfg("sweep w=1").out
    assert "classifier.blocks=1, not classifier.blocks=2" in cfg(f"train {line} classifier.blocks=2", fails=True).err


def test_the_noisy_classifier_learns(cfg):
    output = cfg("train network=classifier classifier.steps=150 classifier.channels=16 train.warmup=10 device=cpu").out
    assert float(re.search(r"loss (0\.\d+)", output)[1]) < 0.85  # It starts at 1, and half of the levels are noise.


def test_a_smaller_run_is_a_cheaper_guide_and_other_classes_are_none(cfg, trained):
    cfg(f"train {TINY} name=small model.channels=4 model.head_channels=4 p_uncond=0")
    cfg("sweep w=1 guidance=auto guide=runs/small/p_uncond_0")
    cfg("table")
    assert float(table_rows()[0]["cost"]) == pytest.approx(4 * 1.25, abs=0.1)
    cfg("sweep name=small w=1 T=2 num_samples=10 guidance=auto")  # It needs no null label.
    write_classes("other")
    cfg(f"train {TINY} name=other experiment=digits data.path=other")
    assert "is for 2 classes" in cfg("sweep guidance=auto guide=runs/other/p_uncond_0.1", fails=True).err
    assert "the model itself" in cfg(f"sweep guidance=auto guide={trained}", fails=True).err


def test_the_fast_protocol_beats_what_a_run_remembers(cfg, trained):
    cfg("sweep w=1 protocol=fast")
    cfg("sweep w=2 protocol=fast T=5")
    cfg(f"train {TINY} protocol=fast")
    assert "done before" in cfg("sweep w=1").out
    cfg("sweep w=3 protocol=paper")
    cfg("table")
    assert sorted(cells("w", "sampler", "T")) == [
        ("1.0", "sde2m", "32"),
        ("2.0", "sde2m", "5"),
        ("3.0", "ancestral", "24"),
    ]


def test_one_composed_class_draws_what_guidance_draws(cfg, trained):
    for name, line in {"a": "classes=3 w=2", "b": "compose=3:3", "c": "compose=3:3,8:-1.5"}.items():
        cfg(f"sample {line} num_samples=4 precision=fp32 out={name}.npz")
    a, b, c = (np.load(f"{name}.npz")["arr_0"] for name in "abc")
    assert (a == b).all()
    assert (a != c).any()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample compose=3", "class:weight"),
        ("sample compose=x:1", "compose=x is no class"),
        ("sample compose=3:1 guidance=auto", "needs guidance=cfg"),
        ("sample compose=3:2 rescale=0.7", "Add w="),
        ("sweep guidance=classifier hydra/launcher=submitit_local", "has no checkpoint yet"),
        ("train guidance=cfg,auto hydra/launcher=submitit_local", "the same run at once"),
        ("sweep compose=3:1", "is for `cfg sample`"),
        ("sweep interval=[4,0]", "lower end first"),
        ("sweep interval=0,4", "as in [0,4]"),
        ("sweep interval=[5,6]", "holds none of the 4 levels"),
        ("sweep guide=runs/digits/p_uncond_0.1", "takes no guide="),
        ("sweep guidance=auto guide=nowhere", "nowhere is not a file"),
        ("train name=x train.steps=0", "Add init="),
    ],
)
def test_what_has_no_meaning_is_refused(cfg, trained, line, message):
    assert message in cfg(line, fails=True).err
