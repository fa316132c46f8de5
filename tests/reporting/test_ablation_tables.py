"""Tables of several runs, folders and checkpoints, and choosing among their rows."""

import shutil
from pathlib import Path

import pytest
from cells import OTHER, contents, markdown, prose, write_cell
from helpers import table_rows

import cfg_guidance
from cfg_guidance.errors import UserError
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import TimeRecord

NOISE = [0.03, 0.04]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(table):
    return [line.strip("| ") for line in table.splitlines() if line.startswith("| ") and "---" not in line]


def test_an_ablation_is_one_table_with_its_seeds_averaged():
    for rate, fids in [("2e-3", [3, 4, 8]), ("5e-4", [1, 2, 3])]:
        for seed, fid in enumerate(fids):
            for w in (0, 1):
                write_cell(w, fid + 10 * (1 - w), 5, f"train.learning_rate={rate} train.seed={seed}", noise=NOISE)
    found = markdown()
    assert list(found) == ["digits-summary", "digits-scores", "digits-other"]
    # 4.303 × 1/√3 and 4.303 × √7/√3, each with 0.098 of sampling noise. Seed by seed the difference is 3 ± 4.3.
    assert [" | ".join(row.split(" | ")[:3]) for row in rows(found["digits-scores"])[1:]] == [
        "train.learning_rate=0.0005",
        "w = 0.0 | 12.0 ± 2.5 | 1.0",
        "w = 1.0 | **2.0** ± 2.5 | 1.0",
        "train.learning_rate=0.002",
        "w = 0.0 | 15.0 ± 6.6 | 2.6",
        "w = 1.0 | 5.0 ± 6.6† | 2.6",
    ]
    assert "mean over 3 training seeds" in found["digits-scores"]
    assert "the noise of both sampling and training" in found["digits-scores"]
    assert rows(found["digits-summary"])[1].startswith("train.learning_rate=0.0005 | 1 | **2.0** ± 2.5 | 1.0 |")
    row = contents().rows[0]
    assert (row["train.learning_rate"], row["train.seed"], row["folder"]) == (0.002, 0, "digits")
    assert row["run"] == "train.learning_rate=2e-3+train.seed=0+p_uncond_0.1"


def test_a_components_own_parameters_do_not_crowd_its_name():
    for line in ["", "model=dit", "objective=v"]:
        write_cell(1, 1, 1, f"{line} train.learning_rate=0.002")
    assert [each.variant for each in contents().panels[0][0].series()] == [
        "model=dit, objective=epsilon",
        "model=unet, objective=epsilon",
        "model=unet, objective=v",
    ]


def test_unequal_sets_of_seeds_and_unequal_steps_are_said():
    for seed, fid in enumerate([1, 2, 3]):
        write_cell(0, fid, 5, f"train.seed={seed}", noise=NOISE)
    write_cell(1, 6, 5, "train.seed=1", noise=NOISE)
    write_cell(0, 50, 5, "train.seed=3 train.steps=7", noise=NOISE)
    table = markdown()["digits-scores"]
    assert [(row.split(" | ")[:2], row.split(" | ")[-1]) for row in rows(table)] == [
        (["Model", "FID (↓)"], "Training seeds"),
        (["train.steps=7"], "train.steps=7"),
        (["w = 0.0", "50.000 ± 0.098"], "3"),
        (["train.steps=1000"], "train.steps=1000"),
        (["w = 0.0", "**2.0** ± 2.5"], "0 to 2"),
        (["w = 1.0", "6.000 ± 0.098†"], "1"),  # One training of it could well be 4 away.
    ]
    assert "not all from the same training seeds" in table
    assert "trained for different numbers of steps" in table


def test_folders_are_compared_beside_them_and_no_folder_of_runs_is_touched(cfg):
    write_cell(1, 1, 1, name="a")
    write_cell(1, 2, 1, "train.learning_rate=1e-3 train.steps=500", name="b")
    write_cell(1, 3, 1, name="a_vs_b")
    assert "a vs b 8x8" in cfg("table name=a,b").out
    assert [path.name for path in Path("runs/a_vs_b").iterdir()] == ["p_uncond_0.1"]
    assert sorted(row["folder"] for row in table_rows("a_vs_b_compared")) == ["a", "b"]
    assert rows(markdown("a", "b")["a-vs-b-scores"])[1::2] == [
        "b: train.learning_rate=0.001, train.steps=500",
        "a: train.learning_rate=0.02, train.steps=1000",
    ]
    assert contents("b", "a").name == "b_vs_a"
    assert contents("a_vs_b_compared") is None
    assert len(cfg_guidance.results("runs/a", "runs/b")) == 2
    assert "runs/c to compare" in cfg("table name=a,c", fails=True).err
    assert not Path("runs/a_vs_c").exists()


def test_only_other_weights_of_another_seed_are_another_seed():
    write_cell(1, 1, 1, name="a", weights="same")
    shutil.copytree("runs/a", "runs/copy")
    write_cell(1, 1, 1, "train.seed=1", name="start", weights="same")
    write_cell(1, 2, 1, name="again")
    write_cell(1, 2, 1, "train.seed=1", name="seed")

    def found(other):
        ((panel, _),) = contents("a", other).panels
        return [(each.variant, each.fid[1].mean, each.fid[1].trainings) for each in panel.series()]

    assert found("copy") == found("start") == [("", 1, 1)]
    assert "Copies of one measurement count once" in markdown("a", "copy")["a-vs-copy-scores"]
    assert "not in this table" not in markdown("a", "copy")["a-vs-copy-scores"]
    assert found("again") == [("a", 1, 1), ("again", 2, 1)]
    assert found("seed") == [("", 1.5, 2)]


@pytest.mark.parametrize(
    ("change", "reason", "comparisons"),
    [
        ({"line": "num_samples=7"}, "it has num_samples=7, where this table has num_samples=1000. Scores compare", 0),
        ({"extractor": OTHER}, "it has extractor=small classifier 12345678, where", 0),
        ({"line": "T=7"}, "it has T=7, where this table has T=24.", 1),
    ],
)
def test_folders_that_share_no_table_are_told_why(change, reason, comparisons):
    write_cell(1, 1, 1, name="a")
    write_cell(1, 2, 1, name="b", **change)
    assert f"b has a table of its own, since {reason}" in markdown("a", "b")["a-vs-b-scores"]
    assert len(contents("a", "b").comparisons) == comparisons


@pytest.fixture
def three_methods():
    for w in (0, 0.1, 0.3, 1):
        write_cell(w, 2 + abs(w - 0.1), 5 + w, noise=[w / 99 + 0.001])
    for line in ("guidance=icg", "guidance=classifier"):
        write_cell(1, 7, 7, line, noise=[0.01])


def test_keys_choose_rows_methods_and_metrics(cfg, three_methods):
    everything = contents()
    chosen = {"w": [0, 1], "guidance": ["cfg", "icg"], "metrics": ["recall", "is", "fid"]}
    table = rows(markdown(**chosen)["digits-scores"])
    assert table[0] == "Model | Recall (↑) | IS (↑) | FID (↓)"
    assert [row.split(" | ")[0][:11] for row in table[1:]] == [
        "classifier-", "w = 0.0", "w = 1.0", "independent", "w = 1.0",
    ]  # fmt: skip
    assert (contents(**chosen).claims, contents(**chosen).rows) == (everything.claims, everything.rows)
    write_cell(5, 1, 1, name="other")
    output = prose(cfg("table w=0.3 metrics=fid").out)
    assert ("w = 0.3" in output, "w = 0.1" in output) == (True, False)
    assert "other has no results for w=0.3. It has w=5. Its tables were left" in output


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"w": [1, 7]}, "no results for w=7. It has w=0,0.1,0.3,1$"),
        ({"guidance": ["ramp"]}, "no results for guidance=ramp. It has guidance=cfg,classifier,icg$"),
        ({"metrics": ["sfid"]}, "no results for metrics=sfid. It has metrics=fid,is,precision,recall,cost$"),
        ({"guidance": ["icg"], "w": [0.3]}, "no results for that guidance at those values of w"),
    ],
)
def test_a_value_that_matches_nothing_is_refused_with_what_there_is(three_methods, chosen, message):
    with pytest.raises(UserError, match=message):
        contents(**chosen)


def test_earlier_checkpoints_give_one_table_of_progress_unless_they_were_swept():
    for seed in (0, 1):
        for step in (250, 500, 1000):
            path = write_cell(0, 1000 / step + seed, 5, f"train.seed={seed} train.steps={step} num_samples=900")
        TimeRecord(seconds={250: 900, 500: 1800, 1000: 3600 * (1 + seed)}).write(Run.of_cell(path).time_path)
        write_cell(1, 1, 1, f"train.seed={seed}")
    found = markdown()
    assert list(found) == ["digits-scores", "digits-other", "digits-progress"]
    assert [row.split(" | 5.00")[0] for row in rows(found["digits-progress"])] == [
        "Step | Hours | FID | FID sd | IS | IS sd",
        "w = 0",
        "250 | 0.25 | 4.50 | 0.71",
        "500 | 0.5 | 2.50 | 0.71",
        "1,000 | 1.5 | 1.50 | 0.71",
    ]
    for w in (0, 1, 2):
        write_cell(w, 1, 1, "train.seed=0 train.steps=500")
    assert [panel.first.step for panel, _ in contents().panels] == [1000, 500]


def test_the_newest_weights_come_first_even_with_one_cell_that_is_on_a_curve():
    for w in (0, 1, 2):
        write_cell(w, 1, 1, "train.steps=500")
    write_cell(1, 1, 1)
    assert [panel.first.step for panel, _ in contents().panels] == [1000, 500]
