import shutil
import signal
from pathlib import Path

import pytest
from helpers import ROOT, TINY, snapshot, write_classes
from processes import contents, finish, start, wait_for

from cfg_guidance.cli import main
from cfg_guidance.evaluation import sweep
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import CommandRecord

EVERY_STEP = "train.checkpoint_minutes=0"


@pytest.fixture
def run(cfg, trained):
    """Finished at step 8, having ended at step 6 before. Its fallback, step 7, is spare."""
    cfg(f"train train.steps=8 {EVERY_STEP}")
    assert steps(Run(trained)) == [8, 7, 6]
    return Run(trained)


def steps(run):
    return [int(path.stem[5:]) for path in run.checkpoints()]


def said(cfg, line):
    return " ".join(cfg(line).out.split())


def test_it_deletes_only_when_told_to_and_every_result_stands(cfg, run):
    cfg("sweep w=0,1")
    cfg("table")
    (killed := run.folder / "checkpoints/.partial-abcd_123").mkdir()
    (killed / "step_00000009.safetensors").write_bytes(bytes(300_000))
    before = snapshot("runs")
    shown = said(cfg, "clean")
    assert "leftovers 0.3 MB in 1 item" in shown
    assert "take time to draw again" in shown
    assert snapshot("runs") == before

    assert "Freed" in said(cfg, "clean --yes")
    gone = {path.absolute() for path in before.keys() - snapshot("runs").keys()}
    samples = {path.absolute() for path in before if "drawn" in path.parts}
    assert gone == samples | {run.checkpoint_path(7), killed / "step_00000009.safetensors"}
    assert "nothing to free" in said(cfg, "clean --yes")

    cfg("clean kinds=all --yes")
    assert [path.name for path in Path("runs/cache").glob("*/*.safetensors")] == [
        path.name for path in before if path.match("classifiers/*.safetensors")
    ]
    assert not list(Path("runs/cache/images").iterdir())
    assert cfg("sweep w=0,1").out.count("done before") == 2
    cfg("table")
    for name in ("table.csv", "table.md", "table.tex"):
        assert Path("runs/digits", name).read_bytes() == before[Path("runs/digits", name)]
    cfg("train train.steps=10")
    cfg(f"train {TINY} name=whole train.steps=10")
    assert contents(run) == contents(Run(Path("runs/whole/p_uncond_0.1")))


@pytest.mark.quick
def test_keys_choose_the_kinds_and_the_folders(cfg, run):
    cfg("sweep w=1")
    shutil.copytree(run.folder, other := Path("runs/other/p_uncond_0.1"))
    assert "cfg clean name=digits kinds=samples --yes" in said(cfg, "clean name=digits kinds=samples")
    before = snapshot(other)
    cfg("clean name=digits kinds=samples --yes")
    assert (snapshot(run.folder / "drawn"), steps(run), snapshot(other)) == ({}, [8, 7, 6], before)
    assert "Choose from samples" in cfg("clean kinds=cells --yes", fails=True).err
    assert "share the cache" in cfg("clean name=digits kinds=cache --yes", fails=True).err
    assert "does not take '--yess'" in cfg("clean --yess", fails=True).err


@pytest.mark.parametrize(
    "line",
    [
        "sweep w=1 train.steps=7",
        "sweep w=1 guidance=auto guide={}",
        "sweep w=1 T=2 num_samples=20 name=lone checkpoint={} experiment=digits",
        "search w=0,1 T=2 num_samples=640 train.steps=7",
        "analyze study=likelihood w=1 T=2 num_samples=10 guidance=auto guide={}",
        f"train {TINY} name=warm train.steps=1 init={{}}",
    ],
)
def test_a_checkpoint_that_anything_came_from_stays(cfg, run, line):
    shutil.copy(run.checkpoint_path(7), "copy.safetensors")  # So that it is known by its contents, and not its path.
    cfg(line.format("copy.safetensors" if "init" in line else run.checkpoint_path(7)))
    cfg("clean --yes")
    assert steps(run) == [8, 7, 6]


@pytest.mark.parametrize("doubt", ["unfinished", "remembered", "queued", "cell", "newest", "foreign"])
def test_a_fallback_stays_if_there_is_any_doubt(cfg, run, doubt):
    record, other = run.recall(), Run(Path("runs/other/p_uncond_0.1"))
    if doubt == "unfinished":
        commands = [CommandRecord(verb="train", keys={"train.steps": 20})]
        record.model_copy(update={"final_steps": [6, 20], "commands": commands}).write(run.record_path)
    elif doubt == "remembered":
        commands = [CommandRecord(verb="train", keys={"init": str(run.checkpoint_path(7))})]
        record.model_copy(update={"commands": commands}).write(other.record_path)
    elif doubt == "queued":
        (other.shards_of(1) / "queued").mkdir(parents=True)
    elif doubt == "cell":
        (other.folder / "cells").mkdir(parents=True)
        (other.folder / f"cells/w1_T4_seed0_{'0' * 16}.json").write_text("{")
    elif doubt == "newest":
        data = run.checkpoint_path(8).read_bytes()
        run.checkpoint_path(8).write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    else:
        shutil.copy(run.checkpoint_path(6), run.checkpoint_path(7))
    cfg("clean --yes")
    assert steps(run) == [8, 7, 6]


def test_the_users_files_and_whatever_is_behind_a_link_stay(cfg, trained):
    cfg("sweep w=0,1,2")
    linked, with_notes, with_link = sorted((trained / "drawn").iterdir())
    linked.rename("elsewhere")
    linked.symlink_to(Path("elsewhere").absolute())
    shutil.copytree("elsewhere", "more")
    (with_link / "v2-20-40-by20").symlink_to(next(Path("more").absolute().glob("v*")))
    shutil.copytree(trained.parent, "outside", symlinks=True)
    Path("runs/link").symlink_to(Path("outside").absolute())
    shutil.copytree(trained, "runs/digits/p_uncond_0.1.bak", symlinks=True)
    own = [
        with_notes / "notes.txt",
        Path("runs/digits/replaced/.partial-abcd1234/a"),
        Path("runs/mine/.partial-abcd1234/a"),
    ]
    own += [Path("runs/digits/.partial-of-mine/a"), Path("runs/cache/references/mine.safetensors")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    places = ["elsewhere", "more", "outside", "runs/digits/p_uncond_0.1.bak"]
    before = list(map(snapshot, places))
    assert "runs/link is left alone" in said(cfg, "clean kinds=all --yes")
    assert list(map(snapshot, places)) == before
    assert all(path.exists() for path in own)
    assert list(with_notes.iterdir()) == own[:1]


def test_cached_images_go_only_while_their_source_is_as_it_was(cfg):
    write_classes("photos")
    cfg(f"train {TINY} train.steps=1 experiment=digits data.path=photos")
    assert "runs/cache/images/v1-" in said(cfg, "clean kinds=cache --all").partition("To delete these")[0]
    assert "This would free" in said(cfg, "clean kinds=cache")
    before = snapshot("runs/cache")
    next(Path("photos").rglob("*.png")).unlink()
    assert "may be the only copy" in said(cfg, "clean kinds=cache --yes")
    shutil.rmtree("photos")
    assert "may be the only copy" in said(cfg, "clean kinds=all --yes")
    assert snapshot("runs/cache") == before


def test_samples_of_unfinished_cells_stay(cfg, trained, monkeypatch):
    cfg("sweep w=0")
    with monkeypatch.context() as patch:
        patch.setattr(sweep, "score_cell", lambda *_: Path("no/such/file").read_text())
        cfg("sweep w=1", fails=True)
    cfg("clean --yes")
    assert "20 samples were there already" in cfg("sweep w=1").out
    assert [path.name[:2] for path in (trained / "drawn").iterdir()] == ["w1"]


def test_a_sweep_that_is_running_loses_nothing_while_other_folders_are_cleaned(cfg, run, monkeypatch):
    cfg("sweep w=0")
    shutil.copytree(run.folder, other := Path("runs/other/p_uncond_0.1"))
    score_cell = sweep.score_cell

    def clean_first(*arguments):
        before = snapshot(run.folder), snapshot("runs/cache")
        assert main(["clean", "kinds=all", "--yes"]) == 0
        assert (snapshot(run.folder), snapshot("runs/cache")) == before
        score_cell(*arguments)

    monkeypatch.setattr(sweep, "score_cell", clean_first)
    assert "runs/digits is left alone, because a command is running" in said(cfg, "sweep w=1")
    assert (snapshot(other / "drawn"), steps(Run(other))) == ({}, [8, 7, 6])


def test_a_training_in_another_process_is_unharmed(cfg, trained):
    training, run = start(f"train train.steps=1000000 {EVERY_STEP} device=cpu compile=false"), Run(trained)
    try:
        wait_for(lambda: steps(run)[0] > 6)
        for _ in range(20):
            assert "left alone" in said(cfg, "clean kinds=all --yes")
            assert f"`cfg train` in digits, as process {training.pid}" in said(cfg, "status")
    finally:
        training.send_signal(signal.SIGTERM)
        finish(training, 128 + signal.SIGTERM)
    assert "stopped" in said(cfg, "status")
    kept = steps(run)
    cfg("clean kinds=all --yes")
    assert steps(run) == kept
    assert f"steps {kept[0] + 1} to" in cfg(f"train train.steps={kept[0] + 2}").out


@pytest.mark.parametrize("runs", ["v1", "v2", "0.1.0/runs"])
def test_earlier_formats_lose_only_statistics(cfg, runs):
    shutil.copytree(ROOT / "tests/formats" / runs, "runs")
    before = snapshot("runs")
    cfg("clean kinds=all --yes")
    assert {path.parent.name for path in before.keys() - snapshot("runs").keys()} == {"references"}
