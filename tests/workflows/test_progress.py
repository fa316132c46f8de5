"""Scores against the step of training, in the records, TensorBoard and Weights & Biases."""

import json
import sys
from pathlib import Path

import pytest
from helpers import TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cfg_guidance
from cfg_guidance.reporting.progress import progress_curves
from cfg_guidance.store.folders import Run
from cfg_guidance.workflows import train

SCORED = f"train {TINY} T=4 num_samples=20 name=scored train.score_every=2"
RUN = Run(Path("runs/scored/p_uncond_0.1"))


def scalars(run, start):
    events = EventAccumulator(str(run.folder / "tensorboard/scores")).Reload()
    (tag,) = (tag for tag in events.Tags()["scalars"] if tag.startswith(start))
    assert "small classifier" in tag
    return [(event.step, event.value) for event in events.Scalars(tag)]


def fids(name):
    return [(row["train.steps"], row["fid"]) for row in cfg_guidance.results(f"runs/{name}")]


def test_scoring_while_training_changes_no_weight_and_equals_scoring_afterwards(cfg, trained):
    cfg(SCORED)
    assert RUN.checkpoint_path(6).read_bytes() == Run(trained).checkpoint_path(6).read_bytes()
    cfg(f"train {TINY} T=4 num_samples=20 name=kept train.keep_at=2,4 train.checkpoint_minutes=0")
    cfg("sweep name=kept w=0 train.steps=4")  # Out of order.
    cfg("sweep name=kept w=0 train.steps=all")
    assert [step for step, _ in fids("kept")] == [2, 4, 5, 6]
    assert [each for each in fids("kept") if each[0] != 5] == fids("scored")

    for name in ("scored", "kept"):
        logged = scalars(Run(Path("runs", name, "p_uncond_0.1")), "FID/w=0")
        assert logged == [(step, pytest.approx(fid)) for step, fid in fids(name)]
    assert len(scalars(RUN, "IS by device-seconds/w=0")) == 3


def test_a_run_that_is_stopped_while_it_is_scored_loses_no_point(cfg, trained, monkeypatch):
    score_step = train.score_step

    def stopped_at_4(settings, step):
        if step == 4:
            raise cfg_guidance.UserError("stopped")
        return score_step(settings, step)

    with monkeypatch.context() as patched:
        patched.setattr(train, "score_step", stopped_at_4)
        cfg(SCORED, fails=True)
    so_far = RUN.training_seconds()
    cfg("train name=scored")
    (curve,) = progress_curves(RUN.cells())
    steps, hours, *_ = zip(*curve.points, strict=True)
    assert steps == (2, 4, 6)
    assert 0 < hours[0] < hours[1] == so_far[4] / 3600 < hours[2]


def test_a_run_from_before_times_were_recorded_claims_none(cfg, trained):
    Run(trained).time_path.unlink()
    cfg("train train.steps=8 train.score_every=2")
    (curve,) = progress_curves(Run(trained).cells())
    assert [(point.step, point.hours) for point in curve.points] == [(6, None), (8, None)]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("extractor=inception extractor.weights=nowhere", "nowhere"),
        ("p_uncond=0 train.score_w=1", "null"),
        ("train.steps=5000", "more than 1,000 checkpoints"),
    ],
)
def test_what_scoring_would_refuse_is_refused_before_training(cfg, keys, named):
    assert named in cfg(f"{SCORED} {keys}", fails=True).err
    assert not Path("runs/scored").exists()


def test_the_plan_prices_the_scorings(cfg, trained):
    plan = cfg(f"{SCORED.replace('train ', 'plan ', 1)} p_uncond=0.1 w=1 train.score_w=0,1").out
    (line,) = (line for line in plan.splitlines() if "Progress of" in line)
    assert line.split()[3:6] == ["6", "cells", str(3 * 20 * (4 + 8))]


def test_weights_and_biases_gets_the_curves_and_the_scores_offline(cfg, trained, monkeypatch, tmp_path):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb_home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    try:
        cfg(f"{SCORED} train.wandb=my_project train.preview_every=6")
    finally:
        wandb.teardown()
    (file,) = RUN.folder.glob("wandb/offline-*/*.wandb")
    records = list(map(Record.FromString, leveldb_records(file.read_bytes())))
    (run,) = (each.run for each in records if each.HasField("run"))
    assert (run.project, run.run_group, run.display_name) == ("my_project", "scored", "p_uncond=0.1")
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item} for each in records
    ]
    assert [(row["step"], row[key]) for row in rows for key in row if key.startswith("FID/")] == fids("scored")
    assert all(any(name in row for row in rows) for name in ("train/loss", "samples", "device_hours"))

    cfg("train name=scored train.steps=7")  # A runs folder may be someone else's, so it never causes an upload.
    assert len(list(RUN.folder.glob("wandb/offline-*"))) == 1


def leveldb_records(data, start=7, header=7, block=32768):
    """The log format of W&B's files. A record may be cut into parts, of which the last has type 1 or 4."""
    record = b""
    while start < len(data):
        if (left := block - start % block) < header:
            start += left
            continue
        size, kind = int.from_bytes(data[start + 4 : start + 6], "little"), data[start + 6]
        record, start = record + data[start + header : start + header + size], start + header + size
        if kind in (1, 4):
            yield record
            record = b""


def test_without_the_extra_the_message_says_how_to_get_it(cfg, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert '".[wandb]"' in cfg(f"train {TINY} train.wandb=mine", fails=True).err


def test_scorings_use_the_plain_rule_and_those_of_a_quick_try_are_not_kept_up(cfg, trained):
    cfg(f"{SCORED.replace('train ', 'reproduce ', 1)} p_uncond=0.1 w=2 rescale=0.7 train.score_w=1")
    assert {(row["w"], row["rescale"]) for row in cfg_guidance.results("runs/scored")} == {(1, 0), (2, 0.7)}
    assert "score_every: 0" in cfg("reproduce name=scored --cfg job").out
