"""Nothing of the user's, and no record, is overwritten or deleted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cells import write_cell
from helpers import TINY, encode, snapshot, write_classes
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import Checkpoint, newest_checkpoint
from cfg_guidance.store import records
from cfg_guidance.store.cells import Cell
from cfg_guidance.store.folders import Run
from cfg_guidance.store.outputs import check_out, written_together
from cfg_guidance.training.retention import prune_checkpoints

pytestmark = pytest.mark.usefixtures("cfg")  # For its empty folder.


def keys_of(line):
    """Whichever verbs they belong to."""
    given = {key: Path(value).absolute() for key, value in (word.split("=") for word in line.split())}
    return {"runs_dir": Path("runs").absolute(), "checkpoint": None} | given


@pytest.mark.parametrize(
    ("out", "line", "cause"),
    [
        ("data.npz", "", "is also data.path of .*other"),
        ("link.npz", "", "is also data.path of"),
        ("hard.npz", "", "is also data.path of"),
        ("photos/../real.npz", "reference=real.npz", "is also reference"),
        ("photos/cat/0000.png", "samples=photos", "is inside samples"),
        ("photos/new.png", "data.path=photos", "is inside data.path"),
        ("photos/dataset.json", "", "holds something else"),
        ("statistics.npz", "", "holds something else"),
        ("photos", "checkpoint=photos", "is also checkpoint"),
        ("runs/digits/p_uncond_0.1/run.json", "runs_dir=elsewhere", "keeps for itself"),
        ("runs/digits/p_uncond_0.1/cells/new.png", "", "keeps for itself"),
        ("runs/cache/images/new.npz", "", "keeps for itself"),
        ("x.npz", "", None),
        ("scores.json", "data.path=.", None),
        ("runs/x.png", "data.path=.", None),
        ("runs/digits/p_uncond_0.1/x.png", "checkpoint=runs/digits/p_uncond_0.1", None),
    ],
)
def test_out_replaces_only_an_earlier_output(trained, out, line, cause):
    write_classes("photos")
    for name in ("data", "real", "x"):
        np.savez(name, [1], [2])
    np.savez("statistics", mu=[1], sigma=[2])
    Path("link.npz").symlink_to("data.npz")
    Path("hard.npz").hardlink_to("data.npz")
    Path("photos/dataset.json").write_text('{"labels": []}')
    Path("scores.json").write_text('{"written_by": "cfg-guidance", "format": 1, "fid": 2}')
    records.RunRecord(data_path=Path("data.npz").absolute()).write(Path("runs/other/p_uncond_0/run.json"))
    if cause:
        with pytest.raises(UserError, match=cause):
            check_out(Path(out).absolute(), keys_of(line))
    else:
        assert check_out(Path(out).absolute(), keys_of(line)) is None


@pytest.mark.parametrize(
    "line", ["sample out=runs/cache/x.png", "eval samples=x out=runs/cache/x.json", "export out=runs/cache/x"]
)
def test_every_verb_that_takes_out_is_guarded(cfg, trained, line):
    assert "keeps for itself" in cfg(line, fails=True).err


def test_out_replaces_our_own_files_and_sets_any_other_aside(cfg, trained):
    lines = {"x.npz": "sample", "x.png": "sample", "x.json": "eval experiment=digits samples=x.npz"}
    np.savez("x.npz", [1], [2])  # As a reference that only an earlier command named would be.
    Path("x.png").write_bytes(encode(np.zeros((3, 2, 2), np.uint8)))
    Path("x.json").write_text('{"label": 1}\n{"label": 2}')
    theirs = {name: Path(name).read_bytes() for name in lines}
    for name, line in [*lines.items()] * 2:
        cfg(f"{line} out={name}")
    assert {path.name: path.read_bytes() for path in Path().glob("replaced*/*")} == theirs
    assert len(list(Path().glob("replaced*/*"))) == 3


def test_a_folder_that_has_the_name_of_our_shards_is_kept(cfg, trained):
    write_classes("x.png.shards")
    assert "holds something else" in cfg("sample out=x.png", fails=True).err


def write(**texts):
    with written_together(Path("out")) as scratch:
        for name, text in texts.items():
            (scratch / name).write_text(text)


def texts():
    return {
        str(path.relative_to("out")): text.decode() for path, text in snapshot("out").items() if path.name[0] != "."
    }


def test_only_what_was_recorded_is_replaced_or_deleted():
    write(kept="1", stale="1", edited="1", edited_and_stale="1")
    for name in ("edited", "edited_and_stale", "theirs", "in_the_way"):
        Path("out", name).write_text("mine")
    write(kept="2", edited="2", in_the_way="2")
    Path("out/edited").write_text("again")
    write(kept="2", edited="3")
    assert texts() == {
        **{"kept": "2", "edited": "3", "edited_and_stale": "mine", "theirs": "mine"},
        **{"replaced/edited": "mine", "replaced/in_the_way": "mine", "replaced_2/edited": "again"},
    }


def test_a_failed_write_leaves_the_old_files_whole():
    write(first="1", second="1")
    before = snapshot("out")
    with pytest.raises(TypeError):
        write(first="2", second=None)
    assert snapshot("out") == before


@pytest.mark.figures
def test_a_report_keeps_the_users_figures_and_names_no_path(cfg, tmp_path):
    write_cell(0, 3, 5)
    Path("runs/digits/fid_vs_is_2024.pdf").write_text("mine")
    Path("elsewhere").mkdir()
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir("elsewhere")
        cfg(f"table runs_dir={tmp_path}/runs")
    assert Path("runs/digits/fid_vs_is_2024.pdf").read_text() == "mine"
    assert "runs_dir=…" in Path("runs/digits/claims.md").read_text(encoding="utf-8")
    assert [path for path, content in snapshot("runs").items() if bytes(tmp_path) in content] == []


def test_a_checkpoint_that_ended_a_run_is_kept(cfg, trained):
    cfg(f"train {TINY} train.steps=10 train.checkpoint_minutes=0")
    assert [path.stem[-2:] for path in Run(trained).checkpoints()] == ["10", "09", "06"]


def sound_but_later(values, **changes):
    values |= changes
    return json.dumps(values | {"checksum": records._checksum(values)})


def test_a_file_that_is_not_understood_is_not_taken_for_damaged(trained):
    run = Run(trained)
    with safe_open(sound := run.checkpoint_path(6), "pt") as file:
        record = json.loads(file.metadata()["cfg_guidance"])
    later = {"cfg_guidance": sound_but_later(record, step=7, added_later=1)}
    for metadata, cause in [(later, "understand its added_later. Upgrade"), (None, "not a checkpoint that cfg wrote")]:
        save_file(load_file(sound), run.checkpoint_path(7), metadata)
        before = snapshot(trained)
        with pytest.raises(UserError, match=cause):
            newest_checkpoint(run, Checkpoint.averages)
        assert snapshot(trained) == before

    shutil.copy(sound, run.checkpoint_path(2))
    save_file({"theirs": torch.ones(1)}, run.checkpoint_path(1))
    prune_checkpoints(run)
    assert len(run.checkpoints()) == 4


def test_a_cell_of_a_rule_that_came_later_asks_for_an_upgrade():
    write_cell(0, 3, 5)
    (path,) = Path("runs").rglob("*.json")
    values = json.loads(path.read_text())
    path.write_text(sound_but_later(values, sampling=values["sampling"] | {"guidance": "ramp"}))
    with pytest.raises(UserError, match=r"sampling\.guidance\. Upgrade"):
        Cell.read(path)
