"""What a release stored must open whole. tests/formats holds small runs folders that releases wrote, never edited.

`v1` has format 1's earliest records, without checksums. `0.1.0` has a model of scikit-learn's digits that responds to
guidance, with a cell for each rule, variant and sampler, and a model of sprites.zip: transparent images in folders 0
to 11 of unequal size. `v2` has a run of format 2 on the same sprites, with an unfinished cell. `v3` has a run
of `digits` and one of `own_data`, from before those had other defaults.
`0.1.0/commands.txt` lists the commands in that release's manual.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import snapshot, table_rows

from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import DataRecord

STORED = Path(__file__).parents[1] / "formats"
SWEEPS = [
    "w=0,2 num_samples=640",
    "w=0,2",
    "w=2 guidance=classifier,auto",
    "w=2 sampler=ddim",
    "w=2 protocol=fast T=6",
    "w=2 interval=[-1,3]",
    "w=2 apg.eta=0 apg.momentum=-0.5 apg.norm=5",
    "w=2 rescale=0.7",
    "w=2 threshold=0.9",
]
DIGITS = "model.channels=8 model.head_channels=8 train.batch_size=32 train.learning_rate=5e-3 precision=fp32"
SPRITES = (
    "name=sprites data.resolution=4 model.channels=4 model.multipliers=[1] model.head_channels=4 train.warmup=1 "
    "train.batch_size=16"
)
TRAINED_WITH = "data.resolution=2 model.channels=4 model.multipliers=[1] model.head_channels=4 train.batch_size=4"


def test_the_earliest_records_go_on(cfg):
    shutil.copytree(STORED / "v1", "runs")
    assert [DataRecord.read(path).class_names for path in Path("runs/cache/sources").iterdir()] == [["cat", "dog"]]
    assert cfg("sweep w=0,1").out.count("done before") == 2
    assert "cannot be judged" not in cfg("table").out
    before = table_rows()

    # The same weights, noise, classifier and reference must give the same numbers again.
    shutil.rmtree("runs/digits/p_uncond_0.1/cells")
    cfg("sweep w=0,1")
    cfg("table")
    for old, new in zip(before, table_rows(), strict=True):
        for key in ("fid", "fid_margin", "is"):
            assert float(new[key]) == pytest.approx(float(old[key]), rel=1e-3)
    assert "steps 4 to 5" in cfg(f"train {TRAINED_WITH} train.steps=5").out


@pytest.fixture
def released(cfg):
    shutil.copytree(STORED / "0.1.0", ".", dirs_exist_ok=True)


def scores_of(name):
    """By each cell's file name, which holds its key."""
    paths = Path("runs", name).glob("*/cells/*.json")
    return {path.name: json.loads(path.read_text())["scores"] for path in paths}


def assert_scored_again(stored, name):
    found = scores_of(name)
    assert found.keys() == stored.keys()
    for cell, scores in stored.items():
        for key, value in scores.items():
            # One sample that rounds to another side moves a share by a hundredth.
            tolerance = {"abs": 0.011} if key in ("precision", "recall") else {"rel": 1e-3}
            expected = pytest.approx(value, **tolerance) if isinstance(value, float) else value
            assert found[cell][key] == expected, (cell, key)


def test_released_results_count_as_done_and_are_left_as_they_are(cfg, released):
    before = snapshot("runs")
    assert sum(cfg(f"sweep {line}").out.count("done before") for line in SWEEPS) == len(scores_of("digits")) == 12
    assert "Best: w=1." in cfg("search w=0,1,4 num_samples=512").out
    assert "done before" in cfg("analyze study=likelihood w=0,2 num_samples=20").out
    assert "cannot be judged" not in cfg("table name=digits").out
    assert sorted(float(row["fid"]) for row in table_rows()) == sorted(s["fid"] for s in scores_of("digits").values())
    after = snapshot("runs")
    assert {path: after[path] for path in before} == before
    assert [path for path in after.keys() - before if path.parent.name in ("cells", "searches")] == []


def test_released_cells_are_scored_afresh_to_the_same_figures(cfg, released):
    stored = scores_of("digits")
    # No two are within the tolerance, so a rule or variant that stopped acting would show.
    fids = np.sort([scores["fid"] for scores in stored.values()])
    assert (fids[1:] / fids[:-1]).min() > 1.005
    for folder in ("digits/p_uncond_0.1/cells", "cache/references", "cache/images"):
        shutil.rmtree(Path("runs", folder))
    for line in SWEEPS:
        cfg(f"sweep {line}")
    assert_scored_again(stored, "digits")

    cfg("sample w=2 compose=3:1,8:-0.5 num_samples=4 out=again.npz")
    assert np.abs(np.load("again.npz")["arr_0"].astype(int) - np.load("composed.npz")["arr_0"]).max() <= 1


def test_a_new_cell_joins_the_table_of_released_ones(cfg, released):
    for path in Path("runs/digits/p_uncond_0.1/cells").glob("*.json"):
        if json.loads(path.read_text())["sampling"]["num_samples"] != 640:
            path.unlink()
    cfg("sweep w=1 num_samples=640")
    assert cfg("table name=digits").out.count("FID and IS, scored by") == 1


def test_released_runs_train_on(cfg, released):
    output = cfg(f"train {DIGITS} guidance=classifier train.steps=610 classifier.steps=410").out
    assert "p_uncond=0.1: steps 601 to 610" in output
    assert "classifier: steps 401 to 410" in output
    # The losses that 0.1.0 itself goes on to.
    assert [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)] == pytest.approx([0.1812, 0.5282], abs=1e-3)
    assert Path("runs/digits/p_uncond_0.1/checkpoints/step_00000600.safetensors").exists()


def test_a_released_run_keeps_its_alpha_and_class_order_and_its_cells_stand_apart_from_new_ones(cfg, released):
    stored = scores_of("sprites")
    assert cfg("sweep name=sprites w=0,2 class_shares=even").out.count("done before") == 2
    for folder in ("sprites/p_uncond_0.1/cells", "cache/images", "cache/sources", "cache/references"):
        shutil.rmtree(Path("runs", folder))
    lost = cfg("sweep name=sprites", fails=True).err
    assert "/data/sprites.zip is gone" in lost
    assert "data.path=" in lost
    cfg("sweep name=sprites w=0,2 class_shares=even data.path=sprites.zip")
    assert_scored_again(stored, "sprites")

    assert "done before" not in cfg("sweep name=sprites w=0,2").out
    output = cfg("table name=sprites").out
    assert "class_shares=even" in output
    assert "class_shares=data" in output
    cfg("sample name=sprites num_samples=63 out=x.npz")
    assert np.bincount(np.load("x.npz")["arr_1"]).tolist() == [3, 3, 30, *[3] * 9]
    assert "steps 31 to 32" in cfg(f"train {SPRITES} data.path=sprites.zip train.steps=32").out


def test_a_folder_of_format_2_goes_on_with_its_keys_and_its_unfinished_cell(cfg):
    shutil.copytree(STORED / "v2", "runs")
    output = cfg("sweep name=sprites").out
    assert (output.count("done before"), "apg.eta=0.5" in output) == (2, True)
    assert "24 samples were there already" in cfg("sweep name=sprites w=1").out
    assert not list(Path("runs").glob("*/*/shards/*"))
    cfg("table")
    assert [(row["nfe"], round(float(row["fid"]), 2)) for row in table_rows("sprites")][1] == ("6", 2.21)
    assert "loss 0.782" in cfg("train name=sprites train.steps=33").out  # As the code that wrote it goes on.


@pytest.mark.parametrize(("name", "loss"), [("digits", 0.3743), ("own_data", 0.5368)])
def test_a_run_of_format_3_keeps_the_defaults_of_its_time_and_passes_them_on(cfg, name, loss):
    shutil.copytree(STORED / "v3", "runs")
    output = cfg(f"train name={name} train.steps=160").out
    assert float(re.findall(r"loss ([\d.]+)", output)[-1]) == pytest.approx(loss, abs=2e-4)  # As its own code goes on.
    cfg(f"train name={name} p_uncond=0.2 train.steps=1")
    first, second = (run.newest_record().recipe.as_keys() | {"p_uncond": 0} for run in Run.all_in(Path("runs", name)))
    assert first == second
    assert [second[key] for key in ("recipe", "optimizer", "train.decay", "model.groups")] == [
        "paper",
        "adam",
        False,
        32,
    ]


def test_a_released_run_needs_nothing_typed_again(cfg, released):
    assert "already trained for 600 steps" in cfg("train").out
    assert "steps 601 to 602" in cfg("train train.steps=602").out
    cfg("train p_uncond=0.2 train.steps=1")
    first, second = (run.newest_record().recipe.as_keys() | {"p_uncond": 0} for run in Run.all_in(Path("runs/digits")))
    assert first == second
