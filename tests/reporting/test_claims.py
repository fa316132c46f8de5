"""The verdicts, on the paper's own figures and on tables built to break each claim."""

import csv
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from cells import contents, write_cell
from helpers import TINY, all_settings

from cfg_guidance.reporting.claims import judge_claims
from cfg_guidance.reporting.paper import CONFIGS
from cfg_guidance.reporting.suggestions import Suggestions

SMALL_W, IS_RISES, HALF, STEPS, CLASSIFIER = range(5)
PAPER = list(csv.DictReader((CONFIGS / "paper_tables.csv").read_text().splitlines()))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paper(table, change=lambda cell: {}, error=0.003):
    """Writes one of its tables, each cell with its own error. `change` alters a cell, or gives None to drop it."""
    column = {1: "p_uncond", 2: "T"}[table]
    rows = [row for row in PAPER if (row["table"], row["model"]) == (str(table), "CFG")]
    cells = [{key: float(row[key]) for key in ("w", "fid", "is", column)} | {"guidance": "cfg"} for row in rows]
    if table == 2:  # The paper gives ADM-G's FID alone, and counts its classifier as free.
        made_up = [(0.5, 2.97), (4, 9.0)]  # The second shows that the first is the best.
        cells += [{"w": w, "fid": fid, "is": 141.0, "T": 256, "guidance": "classifier"} for w, fid in made_up]
    for cell, noise in zip(cells, np.eye(len(cells)), strict=True):
        if (changed := change(cell)) is not None:
            cell |= changed
            line = f"{column}={cell[column]:g} guidance={cell['guidance']}"
            cost = 2 if cell["guidance"] == "cfg" else 1
            write_cell(cell["w"], cell["fid"], cell["is"], line, noise=error and list(error * noise), cost=cost)
    return claims()


def claims():
    found = contents()
    return found.claims if found else judge_claims([], Suggestions(Path("runs/digits").absolute(), "digits"))


def verdicts(found):
    return [claim.verdict for claim in found]


def test_the_papers_tables_bear_out_its_claims():
    first = paper(1)
    assert verdicts(first) == ["holds", "holds", "holds", "not run", "not run"]
    assert (
        "FID is 1.5500 at w=0.1, which is 0.2500 ± 0.0083 lower than the 1.8000 at w=0, as claimed."
        in first[SMALL_W].evidence
    )
    assert "T=128,256,1024" in first[STEPS].command
    assert "cfg train" in first[CLASSIFIER].command
    Path("runs").rename("first")
    second = paper(2)
    assert verdicts(second) == ["holds", "holds", "not run", "holds", "holds"]
    assert "train.seed=0,1,2 &&" in second[HALF].command
    assert "with a classifier, which is 0.0500 ± 0.0083 lower than the 3.0200 without" in second[CLASSIFIER].evidence[1]


@pytest.mark.parametrize(
    ("claim", "table", "where", "change"),
    [
        (SMALL_W, 1, {"w": 0}, {"fid": 1.0}),
        (SMALL_W, 1, {"w": 1}, {"fid": 1.0}),
        (SMALL_W, 1, {"w": 4}, {"fid": 15.0}),
        (IS_RISES, 1, {"w": 4}, {"is": 200.0}),
        (IS_RISES, 1, {"w": 0.5}, {"is": 60.0}),
        (HALF, 1, {"p_uncond": 0.5}, {"fid": 1.0}),
        (STEPS, 2, {"T": 1024, "w": 0.3}, {"fid": 2.0}),
        (STEPS, 2, {"T": 128, "w": 0.3}, {"fid": 2.3}),
        (CLASSIFIER, 2, {"guidance": "classifier", "w": 0.5}, {"fid": 2.0}),
        (CLASSIFIER, 2, {"guidance": "classifier", "w": 0.5}, {"fid": 3.5}),
    ],
)
def test_a_table_built_to_break_a_claim_fails_it(claim, table, where, change):
    broken = paper(table, lambda cell: change if where.items() <= cell.items() else {})[claim]
    assert (broken.verdict, broken.command) == ("fails", None)
    assert any("against the claim" in line for line in broken.evidence)


def test_curves_that_cross_fail_the_claim_about_the_frontier():
    crossed = paper(1, lambda cell: {"fid": 12.0} if (cell["p_uncond"], cell["w"]) == (0.5, 2) else {})[HALF]
    assert crossed.verdict == "fails"
    assert any("The curves cross" in line for line in crossed.evidence)


def test_a_long_chord_is_not_taken_for_a_crossing():
    """FID is IS² and IS² + 1, so these never cross. But the point at IS 4 lies below the chord from 2 to 6."""
    noises = iter(0.001 * np.eye(15))
    for p_uncond, scores in [(0.1, [1, 1.4, 1.8, 2, 6]), (0.2, [1, 1.4, 1.8, 2, 6]), (0.5, [0.9, 1.2, 1.6, 1.9, 4])]:
        for w, score in enumerate(scores):
            write_cell(w, score**2 + (p_uncond == 0.5), score, f"p_uncond={p_uncond}", noise=list(next(noises)))
    assert claims()[HALF].verdict == "holds"


@pytest.mark.parametrize(("error", "remedy"), [(30, "seed=0,1,2,3"), (None, "num_samples=640")])
def test_wide_intervals_or_none_decide_nothing(error, remedy):
    found = paper(2, lambda cell: {} if cell["w"] < 0.6 or cell["guidance"] != "cfg" else None, error and error * 10)
    assert verdicts(found) == ["undecided", "undecided", "not run", "undecided", "undecided"]
    assert remedy in found[SMALL_W].command


@pytest.mark.parametrize("cells", [[], [0], [0, 0.3, 1]])
@pytest.mark.slow
def test_every_undecided_claim_names_commands_that_parse(cells):
    for w in cells:
        write_cell(w, 1, 1)
    for claim in claims():
        assert claim.verdict in ("undecided", "not run")
        for command in claim.command.split(" && "):
            _, verb, *arguments = shlex.split(command)
            assert verb in ("train", "sweep")
            assert all_settings(arguments, verb)


def follow(command, score):
    """Writes the cells that the commands would, for the runs that they would train. `score` makes up FID and IS."""
    random, seeds = np.random.default_rng(0), [0]
    for each in command.split(" && "):
        _, verb, *arguments = shlex.split(each)
        assert all_settings(arguments, verb)
        keys = {key: value.split(",") for key, _, value in (word.partition("=") for word in arguments)}
        seeds = keys.get("train.seed", seeds)
        names = ["guidance", "p_uncond", "T", "num_samples", "seed"]
        for values in product(*(keys[name] for name in names)) if verb == "sweep" else []:
            own = dict(zip(names, values, strict=True))
            line = " ".join(f"{key}={value}" for key, value in own.items())
            for seed, w in product(seeds, map(float, keys["w"])):
                noise = list(random.normal(0, 0.001, 4)) if int(own["num_samples"]) >= 640 else None
                fid, inception_score, cost = score(w, own)
                trained = f"{line} train.seed={seed}" if int(seed) else line
                write_cell(w, fid + random.normal(0, 0.01), inception_score, trained, noise=noise, cost=cost)


@pytest.mark.parametrize("classifier_cost", [1.0, 1.45, 2.0])
def test_one_round_of_the_offered_commands_settles_the_claim_about_classifiers(classifier_cost):
    def score(w, keys):
        if keys["guidance"] == "classifier":
            return 3 + abs(w - 4), 5 + w, classifier_cost
        return 60 / int(keys["T"]) + abs(w - 0.3), 5 + w, 2

    write_cell(1, 9, 9, "num_samples=20")
    assert claims()[CLASSIFIER].verdict == "not run"
    follow(claims()[CLASSIFIER].command, score)
    # A classifier that costs as much as the null pass cannot lose at equal steps and win at equal cost.
    assert claims()[CLASSIFIER].verdict == ("fails" if classifier_cost == 2 else "holds")


@pytest.mark.parametrize("claim", [SMALL_W, IS_RISES, HALF, STEPS])
@pytest.mark.slow
def test_one_round_of_the_offered_commands_settles_each_other_claim(claim):
    def score(w, keys):
        return 5 + abs(w - 0.1) + (keys["p_uncond"] == "0.5") + (keys["T"] == "128"), 5 + w, 2

    write_cell(1, 9, 9, "num_samples=20")
    follow(claims()[claim].command, score)
    assert claims()[claim].verdict == "holds"
    assert claim != HALF or "over 3 training seeds" in claims()[claim].evidence[-1]


@pytest.mark.parametrize(
    ("lucks", "verdict"), [([0.5], "holds"), ([0.5, 0.45, 0.55], "holds"), ([0.5, -0.4, 0.8], "undecided")]
)
def test_the_claim_about_p_uncond_must_survive_the_spread_of_training(lucks, verdict):
    for (seed, luck), p_uncond, w in product(enumerate(lucks), [0.1, 0.2, 0.5], [0, 1]):
        fid = 2 + w + seed + (luck if p_uncond == 0.5 else 0)  # What a seed does to all three cancels.
        write_cell(w, fid, 5 + w, f"p_uncond={p_uncond} train.seed={seed}", noise=[0.001 * w, p_uncond / 99])
    claim = claims()[HALF]
    assert claim.verdict == verdict
    assert ("trained once" in claim.evidence[-1]) == (len(lucks) == 1)
    if verdict == "undecided":
        train, sweep = claim.command.split(" && ")
        assert train.endswith("p_uncond=0.1,0.2,0.5 train.seed=0,1,2,3,4,5")
        assert "p_uncond=0.1,0.2,0.5 " in sweep


def test_a_best_fid_needs_cells_on_both_sides_of_it():
    found = paper(2, lambda cell: {} if cell["w"] == 4 or (cell["T"], cell["guidance"]) == (256, "cfg") else None)
    assert verdicts(found)[STEPS:] == ["not run", "not run"]
    assert "guidance=classifier" in found[CLASSIFIER].command


def test_the_command_that_a_claim_names_really_trains_and_scores_its_seeds(cfg, trained):
    cfg(f"train {TINY} rescale=0.5")
    cfg("sweep w=0,1 rescale=0 v=1")
    train, sweep = (shlex.split(command)[1:] for command in claims()[HALF].command.split(" && "))
    cfg(" ".join(train))
    # Fewer cells and samples than it names, to be quick.
    cfg(" ".join(word for word in sweep if not word.startswith(("w=", "num_samples="))), "w=0,1", "num_samples=20")
    ((panel, _),) = contents().panels
    assert [(each.method, each.column, each.training_seeds, list(each.cells)) for each in panel.series()] == [
        ("classifier-free", p_uncond, [0, 1, 2], [0, 1]) for p_uncond in (0.1, 0.2, 0.5)
    ]
    cfg(f"train {TINY} p_uncond=0.5 train.steps=7")
    assert [panel.columns for panel, _ in contents().panels] == [[0.1, 0.2], [0.5]]
    assert "train.steps=7" in claims()[HALF].command  # The others must catch up, since that one cannot go back.
