import errno
import fcntl
import os
import resource
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import chaos
import pytest
import torch
from helpers import TINY, snapshot, write_classes
from processes import contents, finish, start
from safetensors.torch import load_file, save_file

import cfg_guidance
from cfg_guidance.cli import main
from cfg_guidance.errors import UserError
from cfg_guidance.sampling import generator
from cfg_guidance.store.folders import Run
from cfg_guidance.store.shards import Shards, items_saved
from cfg_guidance.training.health import Health
from cfg_guidance.training.trainer import Trainer

SWEEP = "sweep w=1 sample_batch=5"


def before_each(monkeypatch, owner, name, action):
    """Calls `action` with the number of each call of a function, from 1, and that call's arguments."""
    original, calls = getattr(owner, name), []

    def wrapped(*arguments, **named):
        calls.append(arguments)
        action(len(calls), *arguments)
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, wrapped)
    return calls


def stop_sweep_in_third_shard(monkeypatch, line=SWEEP):
    with monkeypatch.context() as patched:
        before_each(patched, generator, "draw", lambda call, *_: call == 3 and signal.raise_signal(signal.SIGTERM))
        assert main(line.split()) == 143


def fid():
    return [row["fid"] for row in cfg_guidance.results("runs/digits")]


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


@pytest.mark.slow
def test_a_short_campaign_of_kills_changes_nothing(tmp_path):
    assert chaos.campaign(tmp_path, kills=7, seed=0, overrides=["T=2"]).total() == 7


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_signal_saves_at_the_next_step(cfg, trained, monkeypatch, capsys, name):
    number, line = signal.Signals[name], f"train {TINY} name=stopped p_uncond=0.1,0.2"
    with monkeypatch.context() as patched:
        before_each(patched, Trainer, "update", lambda call, *_: call == 3 and signal.raise_signal(number))
        assert main(line.split()) == 128 + number
    assert f"Stopped by {name}" in capsys.readouterr().err
    assert "p_uncond=0.1: steps 4 to 6" in cfg(line).out
    assert contents(Run(Path("runs/stopped/p_uncond_0.1"))) == contents()


@pytest.mark.parametrize(("number", "saved"), [(signal.SIGINT, 0), (signal.SIGTERM, 1)])
def test_only_a_second_ctrl_c_stops_without_saving(cfg, monkeypatch, number, saved):
    before_each(
        monkeypatch, Trainer, "update", lambda call, *_: call == 3 and [signal.raise_signal(number) for _ in "12"]
    )
    assert main(f"train {TINY}".split()) == 128 + number
    assert len(list(Path("runs").rglob("checkpoints/step_*.safetensors"))) == saved


def test_a_stopped_cell_keeps_its_shards_even_for_another_batch_size(cfg, trained, monkeypatch):
    cfg(SWEEP)
    unbroken = fid()
    for folder in ("cells", "drawn"):
        shutil.rmtree(trained / folder)
    stop_sweep_in_third_shard(monkeypatch)
    drawn = before_each(monkeypatch, generator, "draw", lambda *_: None)
    cfg("sweep w=1 sample_batch=20")
    assert [arguments[4] for arguments in drawn] == [range(10, 15), range(15, 20)]
    assert fid() == unbroken
    assert not list(trained.glob("shards/*"))


def test_a_stopped_sample_keeps_its_shards_and_the_old_file(cfg, trained, monkeypatch):
    line = "sample out=x.npz sample_batch=5 keep_samples=false"
    cfg(line)
    unbroken = Path("x.npz").read_bytes()
    Path("x.npz").write_text("old")
    stop_sweep_in_third_shard(monkeypatch, line)
    assert Path("x.npz").read_text() == "old"
    drawn = before_each(monkeypatch, generator, "draw", lambda *_: None)
    cfg(line)
    assert (len(drawn), Path("x.npz").read_bytes()) == (2, unbroken)


@pytest.mark.parametrize("damage", ["cut", "empty", "bit", "saved again", "another's"])
def test_a_damaged_shard_is_drawn_again(cfg, trained, monkeypatch, damage):
    cfg(SWEEP)
    unbroken = fid()
    for folder in ("cells", "drawn"):
        shutil.rmtree(trained / folder)
    stop_sweep_in_third_shard(monkeypatch)
    shard, other = sorted(trained.glob("drawn/*/*/*.safetensors"))
    {
        "cut": lambda: os.truncate(shard, shard.stat().st_size - 9),
        "empty": lambda: os.truncate(shard, 0),
        "bit": lambda: flip_last_byte(shard),
        "saved again": lambda: save_file({key: value * 0 for key, value in load_file(other).items()}, shard),
        "another's": lambda: shutil.copy(other, shard),
    }[damage]()
    assert f"{shard} is damaged" in cfg(SWEEP).out
    assert fid() == unbroken


@pytest.mark.parametrize("file", ["references/*all.safetensors", "classifiers/*.safetensors", "images/*/pixels.u8"])
def test_an_altered_cache_is_named_and_never_scored(cfg, trained, file):
    (path,) = Path("runs/cache").glob(file)
    flip_last_byte(path)
    message = cfg("sweep w=1 num_samples=21", fails=True).err
    assert str(path.parent) in message
    assert "damaged" in message
    if "pixels" in file:
        assert "damaged" in cfg(f"train {TINY} train.steps=7", fails=True).err
    shutil.rmtree(path.parent)
    cfg("sweep w=1 num_samples=21")


def test_altered_records_are_noticed(cfg, trained):
    cfg("sweep w=1")
    (cell,) = trained.glob("cells/*.json")
    cell.write_text(cell.read_text().replace('"fid": ', '"fid": 1'))
    assert f"{cell} is damaged" in cfg("table", fails=True).err
    cell.unlink()

    cfg(f"train {TINY} train.steps=7")
    newest = Run(trained).checkpoints()[0]
    newest.write_bytes(newest.read_bytes().replace(b'learning_rate\\": 0.02', b'learning_rate\\": 0.03'))
    assert "Falling back to step 6" in cfg("sweep w=1").out


def test_a_checkpoint_in_the_wrong_folder_is_refused(cfg, trained):
    shutil.copytree(trained, trained.with_name("p_uncond_0.2"))
    assert "holds step 6 of p_uncond=0.1" in cfg("sweep w=1", fails=True).err


def test_a_checkpoint_is_not_pruned_under_an_unfinished_cell(cfg, trained, monkeypatch):
    stop_sweep_in_third_shard(monkeypatch)
    cfg(f"train {TINY} train.steps=10 train.checkpoint_minutes=0")
    assert "at step 6" in cfg(f"{SWEEP} train.steps=6").out


@pytest.mark.parametrize("line", [f"train {TINY} train.steps=7", "sweep w=1", "sample", f"reproduce {TINY} T=2"])
def test_a_full_disk_is_refused_before_the_work(cfg, trained, monkeypatch, line):
    before = snapshot(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    assert "too little disk" in cfg(line, fails=True).err
    assert snapshot(".") == before


@pytest.mark.parametrize("line", [f"train {TINY} train.steps=7", "sweep w=1 num_samples=400", "sample num_samples=400"])
def test_a_write_that_fails_halfway_loses_nothing(cfg, trained, line):
    before, limits = snapshot(trained / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        message = cfg(line, fails=True).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free disk space" in message
    assert snapshot(trained / "checkpoints") == before
    cfg(line)


def test_two_commands_share_the_runs_and_cells_of_a_table(cfg, trained):
    line = f"{TINY} train.steps=40 p_uncond=0.2,0.5 T=4 num_samples=200 name=shared"
    with Run(Path("runs/shared/p_uncond_0.2")).training_lock():
        outcome = cfg(f"train {line}", fails=True)
    assert "p_uncond=0.5: trained" in outcome.out
    assert "another process is training" in outcome.err
    for output in map(finish, [start(f"sweep {line} p_uncond=0.5 w=0,1,2 sample_batch=5") for _ in range(2)]):
        assert output.count("FID") == 3
    assert len(list(Path("runs/shared").glob("*/cells/*.json"))) == 3


def test_processes_that_share_shards_compute_each_once(tmp_path):
    computed, result = Counter(), tmp_path / "result"

    def compute(part, bar):
        computed[part] += 1
        return {"values": torch.tensor(part)}

    def work(size):
        shards = Shards(tmp_path / "shards", "", 1000, size, compute)

        def write():
            computed["result"] += 1
            save_file({"values": torch.cat([shard["values"] for shard in shards])}, result)

        shards.finish([result], write, shards.folder, wait=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [7, 8, 9, 10]))
    assert set(computed.values()) == {1}
    assert load_file(result)["values"].tolist() == list(range(1000))
    assert items_saved(tmp_path / "shards") == 0


def test_a_file_system_without_locks_is_named(cfg, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert "has no locks" in cfg(f"train {TINY}", fails=True).err


def test_a_loss_that_explodes_without_reaching_nan_stops_the_run(cfg):
    assert "training diverged" in cfg(f"train {TINY} train.steps=500 train.learning_rate=30", fails=True).err


def test_a_spike_passes_and_a_collapse_does_not():
    health = Health()
    for step, loss in enumerate([0.02] * 200 + [5.0] * 20 + [0.02] * 100 + [1.0] * 49):
        health.add(step, loss, 1)
        assert health.spiking == (204 <= step < 225 or step >= 324)
    with pytest.raises(UserError, match=r"from 0\.02 to"):
        health.add(369, 1.0, 1)


def test_a_collapse_is_noticed_from_a_high_loss_and_across_a_restart(cfg, trained, monkeypatch):
    def loss(trainer, *_):
        return sum(weight.sum() for weight in trainer.weights) * 0 + (0.3 if trainer.step < 120 else 1.0)

    monkeypatch.setattr(Trainer, "_loss", loss)
    cfg(f"train {TINY} train.steps=120")
    for _ in range(2):
        assert "from 0.3 to 1" in cfg(f"train {TINY} train.steps=900 train.checkpoint_minutes=0", fails=True).err
        assert contents()[0] == 120


def test_what_a_kill_left_on_disk_is_not_counted_twice(cfg, trained, monkeypatch):
    (partial := trained / "checkpoints/.partial-x").mkdir()
    (partial / "half").write_bytes(bytes(2_000_000))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    cfg(f"train {TINY} train.steps=7")
    assert not partial.exists()


def test_a_run_is_scored_in_its_own_precision_on_any_machine(cfg, trained, monkeypatch):
    cfg("sweep w=1")
    has_bf16 = Run(trained).newest_record().recipe.train.precision == "bf16"
    monkeypatch.setattr("cfg_guidance.runtime.device._has_bf16", lambda _: not has_bf16)
    assert "done before" in cfg("sweep w=1").out


def test_a_diverging_run_never_pushes_out_its_good_checkpoints(cfg, trained, monkeypatch):
    loss = Trainer._loss
    monkeypatch.setattr(Trainer, "_loss", lambda self, *part: loss(self, *part) * (100 if self.step >= 30 else 1))
    assert "diverged" in cfg(f"train {TINY} train.steps=1000 train.checkpoint_minutes=0", fails=True).err
    assert contents()[0] <= 35


def test_a_runs_folder_goes_on_where_its_source_images_are_not(cfg):
    write_classes("images")
    cfg(f"train {TINY} experiment=digits data.path=images train.steps=3")
    shutil.copytree("runs", "elsewhere")
    shutil.rmtree("runs")
    shutil.rmtree("images")
    output = cfg(f"reproduce {TINY} runs_dir=elsewhere p_uncond=0.1,0.2 w=1 T=2 num_samples=4").out
    assert "p_uncond=0.1: steps 4 to 6" in output
    assert "Data: images" in cfg(f"train {TINY} runs_dir=elsewhere p_uncond=0.5").out
