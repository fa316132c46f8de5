import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, snapshot

from cfg_guidance.runtime.locks import locked
from cfg_guidance.sampling.generator import SampleGenerator
from cfg_guidance.store import inventory
from cfg_guidance.store.claims import claimed
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import CommandRecord
from cfg_guidance.store.shards import Shards, items_saved


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def said(cfg, line="status"):
    """With the wrapping undone, once it is seen to fit. A path is never broken."""
    text = cfg(line).out
    assert [each for each in text.splitlines() if len(each) > 80 and len(each.split()) > 1] == []
    return " ".join(text.split())


def ask_for(run, steps):
    record = run.recall()
    commands = [*record.commands, CommandRecord(verb="train", keys={"train.steps": steps})]
    record.model_copy(update={"final_steps": [*record.final_steps, steps], "commands": commands}).write(run.record_path)


@pytest.mark.quick
def test_it_counts_what_is_there_and_writes_nothing(cfg, trained):
    cfg("sweep w=0,1")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    text = said(cfg)
    assert "runs/digits: 1 run, 2 cells" in text
    assert "p_uncond=0.1 6/6 2" in text
    assert "Unfinished" not in text
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
    disk = inventory.folder_state(trained.parent).disk + inventory.cache_state(Path("runs/cache")).disk
    assert disk.total() == sum(map(len, snapshot("runs").values()))
    assert disk["kept samples"] == sum(map(len, snapshot(trained / "drawn").values()))


def test_the_command_that_it_offers_finishes_a_stopped_run(cfg, trained):
    ask_for(Run(trained), 9)
    Path("runs").rename("my runs")
    text = cfg("status", "runs_dir=my runs").out
    assert "6/9" in text
    assert "stopped" in text
    (command,) = [line for line in text.splitlines() if line.startswith("    cfg train")]
    assert "steps 7 to 9" in cfg("", *shlex.split(command)[1:]).out
    assert "9/9" in cfg("status", "runs_dir=my runs").out


def test_the_latest_command_says_how_many_steps_are_asked_for(cfg, trained):
    ask_for(Run(trained), 1000)
    cfg("train train.steps=7")
    assert "7/7 0" in said(cfg)


def test_an_interrupted_cell_shows_its_share_of_samples(cfg, trained, monkeypatch):
    save = Shards._save

    def stop_after_one(shards, part, bar):
        if shards.folder.parent.name == "drawn" and part.start:
            raise OSError("stopped")
        return save(shards, part, bar)

    with monkeypatch.context() as patch:
        patch.setattr(SampleGenerator, "at_once", lambda *_: 5)
        patch.setattr(Shards, "_save", stop_after_one)
        cfg("sweep w=1", fails=True)
    (folder,) = (trained / "drawn").iterdir()
    assert items_saved(folder) == 5
    # As a program that syncs folders names a second copy.
    next(folder.glob("v*/0-*.safetensors")).with_name("0-2-laptop-2.safetensors").touch()
    assert items_saved(folder) == 5
    assert "w=1 T=4 seed=0 at step 6, 5 of 20 samples drawn (25%) To go on" in said(cfg)
    with locked(next(folder.glob("v*/*.lock"))):
        assert "(25%), running now" in said(cfg)
    cfg("sweep w=1")
    assert "Unfinished" not in said(cfg)


def test_it_tells_what_is_running_queued_and_half_prepared(cfg, trained):
    (Run(trained).shards_of(6) / "queued").mkdir(parents=True)
    Path("runs/cache/preparing/0123456789abcdef").mkdir(parents=True)
    with Run(trained).training_lock(), claimed(Path("runs"), "train", ["digits"]):
        text = said(cfg)
    assert f"`cfg train` in digits, as process {os.getpid()}" in text
    assert "MB training" in text
    assert "sent to the queue for its checkpoint at step 6" in text
    assert "half prepared in runs/cache/preparing/0123456789abcdef" in text
    assert "Running" not in said(cfg)


def test_damaged_files_are_named_and_the_rest_is_shown(cfg, trained):
    cfg("sweep w=0,1")
    damaged = [trained / "run.json", Run(trained).checkpoint_path(6), next(trained.glob("cells/*.json"))]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-20])
    text = said(cfg)
    assert "1 run, 1 cell" in text
    assert all(f"{path.relative_to(Path.cwd())} is damaged" in text for path in damaged)


def test_files_may_vanish_while_it_looks(cfg, trained, monkeypatch):
    cfg("sweep w=0,1")
    entries_in = inventory.entries_in

    def then_gone(folder):
        found = entries_in(folder)
        if Path(folder).parent.name == "p_uncond_0.1":
            shutil.rmtree(folder, ignore_errors=True)
        return found

    monkeypatch.setattr(inventory, "entries_in", then_gone)
    assert "Damaged" not in said(cfg)


def test_a_large_ablation_fits_one_screen_and_shows_what_is_unfinished(cfg, trained):
    for seed in range(40):
        run = Run.at(trained.parent, 0.1, {"train.seed": str(seed), "train.learning_rate": "0.002"})
        shutil.copytree(trained, run.folder)
    ask_for(run, 2_700_000)
    assert len(cfg("status").out.splitlines()) <= 24
    assert "train.seed=39 6/2,700,000" in (text := said(cfg))
    assert "The other runs: 40 trained." in text
    assert said(cfg, "status --all").count("trained") == 40


@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        ("v1", "digits: 1 run, 2 cells"),
        ("0.1.0/runs", "digits: 2 runs, 12 cells, 1 search, 1 study"),
        ("v2", "w=1 T=3 seed=0 at step 30, 24 samples drawn"),
    ],
)
def test_earlier_formats_open(cfg, runs, shown):
    shutil.copytree(ROOT / "tests/formats" / runs, "runs")
    assert shown in said(cfg)
    assert "Damaged" not in said(cfg)


def test_keys_choose_folders(cfg, trained):
    shutil.copytree(trained, "runs/other\x1b/p_uncond_0.1")
    assert "runs/other?: 1 run" in said(cfg)
    assert "other" not in said(cfg, "status experiment=digits")
    assert "Did you mean name=digits?" in cfg("status name=digit", fails=True).err
    assert "It takes experiment=, name=, runs_dir=, --all" in cfg("status w=1", fails=True).err
    assert "is not a folder" in cfg("status runs_dir=nowhere", fails=True).err


def test_with_no_runs_it_says_what_to_type(cfg):
    assert "`cfg reproduce`" in said(cfg)
    assert "nothing to free" in said(cfg, "clean --yes")
    assert not Path("runs").exists()


@pytest.mark.parametrize("verb", ["status", "clean"])
def test_no_slow_library_is_imported(cfg, trained, verb):
    script = f"import sys; from cfg_guidance.cli import main; assert main([{verb!r}]) == 0; "
    script += "assert not {'torch', 'hydra', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
