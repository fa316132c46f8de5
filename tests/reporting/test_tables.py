import re
import shutil
from pathlib import Path

import pytest
from cells import OTHER, prose, write_cell
from helpers import TINY, table_rows
from markdown_it import MarkdownIt


def written(kind, name="digits"):
    return Path("runs", name, f"table.{kind}").read_text(encoding="utf-8")


@pytest.mark.quick
def test_only_what_was_measured_is_shown_and_each_columns_best_is_bold(cfg):
    write_cell(0.1, 1.23456789012345, 5)
    write_cell(0.1, 2, 6, "p_uncond=0.5")
    write_cell(4, 30, 9.5)
    write_cell(0.05, 3, 4)
    write_cell(0.05, 7, 1, "p_uncond=0.5")
    assert re.search(r"w = 0\.1 +1\.23 +2\.00 +5\.00 +6\.00\n", cfg("table").out)
    rows = [line for line in written("md").splitlines() if line.startswith("| ") and "---" not in line]
    assert rows[:6] == [
        "| Model | FID (↓) | IS (↑) |",
        "| p_uncond = | 0.1 / 0.5 | 0.1 / 0.5 |",
        "| w = 0.05 | 3.00 / 7.00 | 4.00 / 1.00 |",
        "| w = 0.1 | **1.23** / **2.00** | 5.00 / **6.00** |",
        "| w = 4.0 | 30.00 / - | **9.50** / - |",
        "| Model | Precision (↑) | Recall (↑) | Cost |",
    ]
    assert r"w = 4.0 & 30&.00& & --&& & \textbf{9}&\textbf{.50}& & --&& \\" in written("tex")
    assert written("csv").startswith("p_uncond,T,w,fid,is,extractor,num_samples,sampler,guidance,nfe,")
    assert float(table_rows()[1]["fid"]) == 1.23456789012345


def test_precision_follows_the_interval(cfg):
    write_cell(1, 38.04321, 9.514751, noise=[0.0005 / 1.96])
    write_cell(2, 38.04321, 259.2, noise=[12.3 / 1.96])
    write_cell(3, 38.04321, 9.514751, noise=[0.0998 / 1.96])
    rows = re.findall(r"^w = \d\.0.*±.*", cfg("table").out, re.M)
    assert [prose(row) for row in rows] == [
        "w = 1.0 38.04321 ± 0.00050 9.51475 ± 0.00050",
        "w = 2.0 38 ± 12 259 ± 12",
        "w = 3.0 38.04 ± 0.10 9.51 ± 0.10",
    ]
    assert len({row.index("±") for row in rows}) == len({row.index("38") for row in rows}) == 1


@pytest.mark.parametrize(
    ("experiment", "other", "expected"),
    [
        (
            "imagenet64",
            "p_uncond=0.5",
            [
                "| CDM |  |  | 1.48 | 67.95 |",
                "| w = 0.3 | **7.00** / 5.00 | **8.00** / 6.00 | 3.03 / 2.65 | **92.8** / 74.92 |",
                "| **1.55** / - |",
            ],
        ),
        (
            "imagenet128",
            "T=1024",
            ["| ADM-G |  |  | 2.97 | - |", "| T = | 256 / 1024 |", "| **8.00** / 6.00 | **2.43** / 2.43 |"],
        ),
    ],
)
def test_the_papers_figures_stand_beside_ours(cfg, experiment, other, expected):
    write_cell(0.3, 7, 8, f"experiment={experiment}")
    write_cell(0.1, 9, 7, f"experiment={experiment}")
    write_cell(0.3, 5, 6, f"experiment={experiment} {other}")
    assert "There is no departure from the paper's protocol" in cfg("table").out
    for text in [*expected, "| Paper's FID | Paper's IS |", "not measured here"]:
        assert text in written("md", experiment)


def test_every_departure_is_listed(cfg):
    line = "experiment=imagenet64 train.steps=10 num_samples=100 T=8 sampler=ddim model.dropout=0"
    write_cell(0.3, 7, 8, line, data={"images": 10_000}, extractor=OTHER)
    assert "FID and IS, scored by small classifier 12345678" in cfg("table").out
    assert re.findall(r"Departure from the paper: (.*)\.", written("md", "imagenet64")) == [
        "data: made up (10,000 images, 1,000 classes, 64 px), not ImageNet's 1,281,167 images in 1,000 classes",
        "model.dropout=0, not 0.1",
        "train.steps=10, not 400000",
        "sampler=ddim, not ancestral",
        "T=8, not 256",
        "num_samples=100, not 50000",
        "extractor: small classifier 12345678, not the 2015 Inception network",
    ]


@pytest.mark.parametrize(
    ("change", "split"),
    [
        ({"line": "T=7"}, "with T=7"),
        ({"line": "num_samples=7"}, "with num_samples=7"),
        ({"line": "train.steps=7"}, "with train.steps=7"),
        ({"extractor": OTHER}, "by small classifier 12345678"),
        ({"data": {"digest": "7" * 64}}, "with data.digest=77777777"),
        ({"weights": "retrained"}, "with training=2"),
    ],
)
def test_protocols_are_never_mixed(cfg, change, split):
    write_cell(0, 11.11, 1)
    write_cell(1, 22.22, 2, **change)
    cfg("table")
    usual, changed = sorted(written("md").split("### ")[1::2], key=lambda table: "22.22" in table)
    assert ("11.11" in usual, "22.22" in usual, "11.11" in changed) == (True, False, False)
    assert split in changed.splitlines()[0]


@pytest.mark.parametrize("noise", [None, [0.1]])
def test_a_quick_try_is_not_the_main_table(cfg, noise):
    for w in range(5):
        write_cell(w, 99, 1, "num_samples=100", noise=noise)
    write_cell(1, 1, 1, noise=[0.1])
    assert "num_samples=1000" in next(line for line in cfg("table").out.splitlines() if "FID and IS" in line)


def test_cells_tied_with_the_best_are_judged_on_shared_noise(cfg):
    write_cell(0.1, 1.0, 1, noise=[0.3, 0.4])
    write_cell(0.2, 1.1, 2, noise=[0.3, 0.41])  # Inside both intervals, yet clearly worse.
    write_cell(0.3, 1.5, 3, noise=[0.3, -0.4])
    write_cell(0.4, 1.1, 4, "seed=1", noise=[0.3, 0.41])  # Another seed shares no noise.
    cfg("table")
    assert re.findall(r"w = 0\.[1-4] \| (.*?) \|", written("md"))[:4] == [
        "**1.00** ± 0.98", "1.1 ± 1.0", "1.50 ± 0.98†", "1.1 ± 1.0†",
    ]  # fmt: skip
    assert "Real images score FID 0.50 at this N" in written("md")
    next(Path("runs").rglob("w0.3_*.npz")).unlink()
    assert "Some ties cannot be judged" in cfg("table").out


@pytest.mark.parametrize(
    ("line", "departure"),
    [("imagenet128", "T=2, not one of [128,256,1024]"), ("imagenet64 table=table2", "T=2, not 256")],
)
def test_a_departure_in_any_column_is_listed(cfg, line, departure):
    write_cell(1, 1, 1, f"experiment={line}")
    write_cell(1, 1, 1, f"experiment={line} T=2")
    output = cfg("table").out
    assert re.findall(r"Departure from the paper: (.*)\.", output) == [departure]
    output = written("md", line.split()[0])
    assert ("not measured here" in output) == ("Paper's FID" in output)


def test_a_copy_of_a_run_is_not_another_seed(cfg):
    write_cell(1, 1, 1)
    shutil.copytree("runs/digits/p_uncond_0.1", "runs/digits/p_uncond_0.1.bak")
    assert "no intervals, since N is too small" in cfg("table").out
    assert len(table_rows()) == 1


def test_seeds_give_a_mean_and_a_spread(cfg):
    for seed, fid in enumerate([1, 2, 6]):
        write_cell(1, fid, 5, f"seed={seed}", noise=[0.5])
    assert "w = 1.0 3.00 ± 0.57 2.65 " in prose(cfg("table").out)
    assert "| FID (↓) | FID sd |" in written("md")
    assert len(table_rows()) == 3


def test_results_of_other_weights_are_never_shown_as_the_current_ones(cfg, trained):
    cfg("sweep w=1")
    assert "not the current" not in cfg("table").out
    cfg(f"train {TINY} train.steps=7")
    cfg("sweep w=2")
    current, earlier = prose(cfg("table").out).split("digits (not the current weights: step 6)", 1)
    assert "for 7 steps" in current
    assert "p_uncond=0.1 has since been trained to step 7" in earlier
    assert [(row["w"], row["superseded"]) for row in table_rows()] == [("1.0", "true"), ("2.0", "false")]

    shutil.rmtree(trained / "checkpoints")
    cfg(f"train {TINY} train.steps=7 train.seed=1")
    assert "p_uncond=0.1 has other weights now, at step 7" in cfg("table").out
    assert {row["superseded"] for row in table_rows()} == {"true"}


def test_every_experiment_with_results_is_rendered_unless_one_is_named(cfg):
    write_cell(1, 1, 1)
    write_cell(1, 1, 1, "experiment=cifar10")
    assert re.findall(r"^Experiment (\w+)", cfg("table").out, re.M) == ["cifar10", "digits"]
    assert re.findall(r"^Experiment (\w+)", cfg("table experiment=digits").out, re.M) == ["digits"]


def test_a_damaged_cell_is_named(cfg):
    write_cell(1, 1, 1)
    (path,) = Path("runs").rglob("*.json")
    path.write_text(path.read_text()[:100])
    assert f"{path} is damaged" in cfg("table", fails=True).err


def test_users_text_stays_text(cfg):
    name, source = r"_a_ *b* [bold]c <i> 5% $x$ \d &amp; #1 |", "=SUM(A1)"
    write_cell(1, 1, 1, data={"source": source}, name=name)
    assert f"{name} 8x8" in cfg("table").out
    heading = MarkdownIt().parse(written("md", name))[1]
    assert [(child.type, child.content.split(" 8x8")[0]) for child in heading.children] == [("text", name)]
    assert r"\_a\_ *b* [bold]c \textless{}i\textgreater{} 5\% \$x\$ \textbackslash{}d \&amp; \#1" in written(
        "tex", name
    )
    assert table_rows(name)[0]["data.source"] == "'=SUM(A1)"
