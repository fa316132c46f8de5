import json
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import TINY, relative_error, table_rows
from processes import RUN, contents, finish, start, start_nodes, wait_for, wait_for_training
from safetensors.torch import load_file

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.device import choose_device
from cfg_guidance.store.folders import Run

EXACT = f"{TINY} precision=fp32 train.flip=true train.micro_batch=2"
ENDLESS = f"train {TINY} model.dropout=0.2 train.steps=1000000 train.preview_every=2 compile=false"
METRICS = ("fid", "is", "fid_floor", "precision", "recall")


def tensors(name, kind):
    found = load_file(Run(Path(f"runs/{name}/p_uncond_0.1")).checkpoints()[0])
    return torch.cat([value.flatten() for key, value in sorted(found.items()) if key.startswith(f"{kind}.")])


def scores(cfg, name="digits"):
    cfg("table")
    return [float(row[metric]) for row in table_rows(name) for metric in METRICS]


def test_a_run_from_two_nodes_goes_on_with_three_ranks_or_one_as_if_it_had_one_throughout(cfg, trained):
    line = f"reproduce {EXACT} p_uncond=0.1 w=0,1 T=3 num_samples=30 train.steps=3"
    first, second = map(finish, start_nodes(*[f"{line} name=many"] * 2))
    assert "the first of 2 ranks" in first
    assert "FID" not in second
    cfg(f"{line} name=alone")
    assert relative_error(tensors("many", "exp_avg"), tensors("alone", "exp_avg")) < 1e-4
    assert scores(cfg, "many") == pytest.approx(scores(cfg, "alone"), rel=1e-3)

    shutil.copytree("runs/many", "runs/fewer")
    assert "steps 4 to 6" in finish(start(f"train {EXACT} name=many devices=3"))  # Shares of 2, 3 and 3.
    cfg(f"train {EXACT} name=fewer")
    cfg(f"train {EXACT} name=alone")
    for name in ("many", "fewer"):
        assert relative_error(tensors(name, "exp_avg"), tensors("alone", "exp_avg")) < 1e-3
        assert relative_error(tensors(name, "ema"), tensors("alone", "ema")) < 1e-3


def test_two_ranks_train_by_the_modern_recipe_and_distil_as_one_does(cfg):
    line = f"train {EXACT} recipe=modern network=student student.steps=3"
    finish(start(f"{line} name=many devices=2"))
    cfg(f"{line} name=alone")
    assert relative_error(tensors("many", "momentum"), tensors("alone", "momentum")) < 1e-2
    assert relative_error(tensors("many", "ema"), tensors("alone", "ema")) < 1e-2
    many, alone = (
        load_file(Run(Path(f"runs/{name}/p_uncond_0.1")).student(6).checkpoints()[0])["momentum.push.weight"]
        for name in ("many", "alone")
    )
    assert relative_error(many, alone) < 1e-2


def test_three_ranks_give_the_cell_and_the_reference_of_one(cfg, trained):
    line = "sweep w=0,1 num_samples=50 precision=fp32"
    cfg(line)
    alone = scores(cfg)
    for folder in (trained / "cells", trained / "drawn", "runs/cache/references"):
        shutil.rmtree(folder)
    assert finish(start(f"{line} devices=3")).count("FID") == 2
    assert scores(cfg) == pytest.approx(alone, rel=1e-3)
    assert not list(trained.glob("shards/*"))


def test_two_ranks_sample_and_score_as_one_does(cfg, trained):
    for name, run in [("alone", cfg), ("many", lambda line: finish(start(f"{line} devices=2")))]:
        run(f"sample out={name}.npz num_samples=31 precision=fp32 keep_samples=false")
        run(f"eval samples=alone.npz experiment=digits out={name}.json")
    alone, many = (np.load(f"{name}.npz") for name in ("alone", "many"))
    assert np.abs(alone["arr_0"].astype(int) - many["arr_0"]).max() <= 1
    assert (alone["arr_1"] == many["arr_1"]).all()
    alone, many = (json.loads(Path(f"{name}.json").read_text()) for name in ("alone", "many"))
    assert [many[key] for key in METRICS] == pytest.approx([alone[key] for key in METRICS], rel=1e-4)
    assert not list(Path().glob("*.shards"))


def test_a_failure_on_one_node_ends_both_with_its_message(cfg):
    for output in [finish(node, 1) for node in start_nodes(ENDLESS, f"{ENDLESS} device=cuda:9")]:
        assert output.count("error: rank 1: device=cuda:9 is not available") == 1


def test_a_rank_that_is_killed_ends_the_other_node(cfg, trained):
    first, second = start_nodes(*["sweep w=1 T=100 seed=range(0,100) sample_batch=10"] * 2)
    wait_for(lambda: list(trained.glob("drawn/*/*/0-*.safetensors")))
    psutil.Process(second.pid).children()[0].kill()
    assert "error: lost contact with a rank" in finish(first, 1)
    finish(second, 1)


def test_ranks_save_and_end_when_torchrun_dies(cfg):
    torchrun = start(ENDLESS, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    wait_for_training()
    torchrun.send_signal(signal.SIGUSR1)
    output = finish(torchrun, -signal.SIGUSR1)  # It returns once the ranks have closed the pipe too.
    assert f"saved at step {contents()[0]}" in output


def test_a_signal_to_one_rank_saves_them_all_and_they_go_on_bit_for_bit(cfg):
    command = start(f"{ENDLESS} devices=2")
    wait_for_training()
    ranks = psutil.Process(command.pid).children()
    next(rank for rank in ranks if rank.environ().get("RANK") == "1").send_signal(signal.SIGUSR1)
    output = finish(command, 128 + signal.SIGUSR1)
    assert output.count("Stopped by SIGUSR1") == 1
    assert "Traceback" not in output
    step = contents()[0]
    assert f"saved at step {step}" in output

    line = f"{ENDLESS} devices=2 train.steps={step + 3} train.preview_every=0"
    for each in [start(line), start(f"{line} name=whole")]:
        finish(each)
    assert contents(RUN) == contents(Run(Path("runs/whole/p_uncond_0.1")))


@pytest.mark.parametrize(
    ("name", "ranks", "expected"),
    [("auto", 1, "cuda:0"), ("cuda", 4, "cuda:3"), ("cuda:2", 1, "cuda:2"), ("cpu", 9, "cpu")],
)
def test_each_rank_takes_its_own_gpu(monkeypatch, name, ranks, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert choose_device(name, last_of=ranks) == torch.device(expected)
    for refused, reason in [(("auto", 5), "this machine has 4"), (("cuda:1", 2), "CUDA_VISIBLE_DEVICES")]:
        with pytest.raises(UserError, match=reason):
            choose_device(*refused)


def test_a_verb_for_one_rank_does_not_wait_for_the_others(cfg, trained):
    first, _ = map(finish, start_nodes(*["analyze study=gradient w=1 num_samples=2"] * 2))
    assert "Asymmetry" in first


def test_two_ranks_train_an_ablation_score_it_as_they_go_and_outlive_a_divergence(cfg, trained):
    line = f"train {TINY} name=both T=2 num_samples=20 train.score_every=3 train.learning_rate=1e30,1e-3 devices=2"
    assert "train.learning_rate=1e+30: training diverged" in finish(start(line), 1)
    sound, diverged = Run.all_in(Path("runs/both"))
    assert sorted(cell.step for cell in sound.cells().values()) == [3, 6]
    assert not diverged.checkpoints()
