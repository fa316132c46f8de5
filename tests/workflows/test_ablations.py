"""Lists on training keys: which runs they make, and which runs later commands mean."""

import shutil
from pathlib import Path

import pytest
import yaml
from helpers import TINY, snapshot, write_classes
from processes import contents

import cfg_guidance
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.settings.arguments import arguments_of, read_command
from cfg_guidance.store.folders import Run
from cfg_guidance.training import runs

QUICK = "T=2 num_samples=20 w=1"


def all_runs(name="digits"):
    return Run.all_in(Path("runs", name))


def trained_with(*keys, name="digits"):
    records = (run.newest_record().as_keys() for run in all_runs(name))
    return sorted(tuple(record.get(key) for key in keys) for record in records)


def test_two_lists_make_six_runs_in_one_folder_each_as_if_trained_alone(cfg, trained):
    before = contents(Run(trained))
    said = cfg("train train.learning_rate=1e-3,2e-2 train.seed=0,1,2").out
    assert trained_with("train.learning_rate", "train.seed") == [(rate, n) for rate in (1e-3, 2e-2) for n in range(3)]
    assert said.count("already trained") == 1  # The run that was there is one of the six.
    assert contents(Run(trained)) == before

    cfg(f"train {TINY} name=alone train.learning_rate=1e-3 train.seed=2")
    among = Run(Path("runs/digits/train.learning_rate=0.001+train.seed=2+p_uncond_0.1"))
    assert contents(among) == contents(*all_runs("alone"))

    cfg(f"sweep {QUICK}")
    rows = cfg_guidance.results("runs/digits")
    assert len({(row["train.learning_rate"], row["train.seed"], row["fid"]) for row in rows}) == len(rows) == 6
    assert not any(row["superseded"] for row in rows)


def test_later_commands_mean_every_run_that_their_keys_leave(cfg, trained):
    cfg("train train.seed=0,1")
    cfg("train train.steps=7")
    assert trained_with("train.seed", "train.steps") == [(0, 7), (1, 7)]
    cfg("train train.seed=2")
    cfg("train p_uncond=0.2 train.seed=1")
    cfg("train p_uncond=0.5")
    assert trained_with("p_uncond", "train.seed") == [
        *((0.1, seed) for seed in range(3)),
        (0.2, 1),
        *((0.5, seed) for seed in range(3)),
    ]
    assert cfg("train p_uncond=0.2").out.count("already trained") == 1
    assert len(all_runs()) == 7

    cfg(f"sweep {QUICK} train.seed=2")
    assert [(row["p_uncond"], row["train.seed"]) for row in cfg_guidance.results("runs/digits")] == [(0.1, 2), (0.5, 2)]
    assert "no run with train.seed=3" in cfg(f"sweep {QUICK} train.seed=3", fails=True).err
    assert "train.seed=2 p_uncond=0.2" in cfg(f"sweep {QUICK} train.seed=2 p_uncond=0.2", fails=True).err
    assert "Choose one with train.seed" in cfg("sample out=x.png", fails=True).err
    cfg("sample train.seed=1 num_samples=2 out=x.png")
    cfg("sample run=train.seed=1+p_uncond_0.1 num_samples=2 out=y.png")
    assert Path("x.png").read_bytes() == Path("y.png").read_bytes()


def test_one_other_value_is_refused_and_the_list_that_is_offered_works(cfg, trained):
    offered = cfg("train train.ema=0.5", fails=True).err.split()[-1]
    assert offered == "train.ema=0.9999,0.5"
    cfg(f"train {offered}")
    cfg("train train.warmup=choice(1)")
    assert trained_with("train.ema", "train.warmup") == [(0.5, 1), (0.5, 2), (0.9999, 1), (0.9999, 2)]


def test_components_take_lists_and_a_parameter_goes_to_the_one_that_has_it(cfg, trained):
    cfg("train model=unet,dit model.width=8,16 model.depth=1 objective=epsilon,v")
    found = {tuple(map(run.newest_record().as_keys().get, ["model", "model.width", "objective"])) for run in all_runs()}
    networks = [("unet", None), ("dit", 8), ("dit", 16)]
    assert found == {(*network, objective) for network in networks for objective in ("epsilon", "v")}
    assert cfg("train").out.count("already trained") == len(all_runs()) == 6
    cfg(f"sweep {QUICK} model.width=16")
    assert {row["objective"] for row in cfg_guidance.results("runs/digits")} == {"epsilon", "v"}


def test_each_run_has_its_own_data_and_start(cfg, trained):
    write_classes("images", side=8)
    line = f"{TINY} data.path=images data.channels=3 name=sizes"
    cfg(f"reproduce {line} {QUICK} p_uncond=0.1 data.resolution=4,8")
    assert [row["data.resolution"] for row in cfg_guidance.results("runs/sizes")] == [4, 8]

    cfg_guidance.train(**dict(word.split("=") for word in TINY.split()) | {"name": "starts", "init": [None, trained]})
    assert sorted(bool(run.newest_record().recipe.init) for run in all_runs("starts")) == [False, True]
    assert not any(str(Path.cwd().name) in run.folder.name for run in all_runs("starts"))
    assert cfg("train name=starts").out.count("already trained") == 2


def test_a_list_of_steps_is_one_run_that_keeps_each(cfg, trained):
    for _ in range(2):
        cfg(f"reproduce {TINY} {QUICK} name=steps p_uncond=0.1 train.steps=9,2,4,6")
    assert [row["train.steps"] for row in cfg_guidance.results("runs/steps")] == [2, 4, 6, 9]
    (run,) = all_runs("steps")
    assert Checkpoint.open(run.checkpoint_path(6)).record.weights_digest == Run(trained).newest_record().weights_digest


def test_a_stopped_ablation_goes_on_whole(cfg, trained, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(runs, "train_run", lambda *_: (_ for _ in ()).throw(cfg_guidance.UserError("stopped")))
        cfg("train train.seed=1,2", fails=True)
    cfg("train")
    assert trained_with("train.seed") == [(0,), (1,), (2,)]


def test_a_run_that_diverges_does_not_stop_the_others(cfg):
    said = cfg(f"train {TINY} data.resolution=4,8 train.learning_rate=1e30,1e-3", fails=True).err
    assert "train.learning_rate=1e+30: training diverged" in said
    assert [bool(run.checkpoints()) for run in all_runs()] == [True, False] * 2


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("train.learning_rate=1e-3,-1", "train.learning_rate=-1"),
        ("model.head_channels=8,3", "does not divide"),
        ("optimizer=adam,adma", "adma"),
        ("precision=bf16,fp32", "train.precision=bf16,fp32"),
        ("train.precision=auto,bf16", "train.precision=bf16,fp32"),
        ("data.resolution=4,8 guidance=classifier", "one classifier"),
        ("classifier.steps=2,3", "one classifier"),
        ("network=classifier train.seed=1,2", "one classifier"),
        ("train.steps=8,many", "train.steps=many"),
        ("train.seed=1,2 train.keep_at=7", "past the end"),
        ("train.seed=0,1 train.warmup=3", "train.warmup=2"),
    ],
)
def test_a_fault_in_any_run_is_refused_before_the_first_starts(cfg, trained, keys, named):
    before = snapshot("runs/digits")
    assert named in cfg(f"train {keys}", fails=True).err
    assert snapshot("runs/digits") == before


def test_copies_of_runs_do_not_count_and_a_siblings_checkpoint_is_noticed(cfg, trained):
    cfg("train train.seed=1,2")
    _, one, two = all_runs()
    for name in (f"{one.folder.name}.bak", f"old_{one.folder.name}"):
        shutil.copytree(one.folder, one.folder.with_name(name))
    assert len(all_runs()) == 3
    shutil.copy(one.checkpoint_path(6), two.checkpoint_path(6))
    assert "not what its path says" in cfg(f"sweep {QUICK}", fails=True).err


def test_a_key_in_an_experiments_name_still_gives_a_folder_for_each_value(cfg):
    Path("cfg/experiment").mkdir(parents=True)
    Path("cfg/experiment/mine.yaml").write_text("# @package _global_\ndefaults: [digits]\nname: seed${train.seed}\n")
    cfg(f"train {TINY} experiment=mine train.seed=1,2")
    assert [run.folder.name for name in ("seed1", "seed2") for run in all_runs(name)] == ["p_uncond_0.1"] * 2


def test_the_settings_of_every_run_can_be_printed(cfg):
    documents = yaml.safe_load_all(cfg("train train.seed=4,5 p_uncond=0.1,0.2 --cfg job").out)
    assert [(each["train"]["seed"], each["p_uncond"]) for each in documents] == [(4, [0.1, 0.2]), (5, [0.1, 0.2])]


def test_a_new_run_is_the_same_network_as_the_others_of_its_kind(cfg):
    cfg(f"train {TINY} model=unet,dit model.depth=1 model.width=8")
    cfg("train model=unet,dit train.seed=0,1")
    cfg("train model.channels=8,16")
    sizes = [(each.newest_record().recipe.model.parameters) for each in all_runs()]
    found = sorted((size.get("head_channels", 0), size.get("channels", 0), size.get("width", 0)) for size in sizes)
    assert found == sorted(2 * [(0, 0, 8), (8, 8, 0), (8, 16, 0)])


def test_every_p_uncond_of_an_ablation_goes_on_and_no_other_joins_it(cfg, trained):
    cfg("train p_uncond=0.5")
    cfg("train p_uncond=0.1,0.2 train.seed=0,1")
    cfg("train train.seed=0,1 train.steps=7")
    assert trained_with("p_uncond", "train.steps") == [*2 * [(0.1, 7)], *2 * [(0.2, 7)], (0.5, 6)]


def test_each_precision_is_trained_and_all_are_sampled_alike(cfg, trained):
    cfg(f"train {TINY} name=both train.steps=1 train.precision=fp32,bf16 train.learning_rate=1e-3")
    cfg(f"reproduce name=both {QUICK} p_uncond=0.1")
    rows = cfg_guidance.results("runs/both")
    assert {(row["train.precision"], row["sampling.precision"]) for row in rows} == {("fp32", "fp32"), ("bf16", "fp32")}

    cfg(f"train {TINY} name=apart train.steps=1 precision=bf16")
    cfg("train name=apart p_uncond=0.2 precision=fp32")
    cfg("train name=apart p_uncond=0.1,0.2 train.seed=0,1")
    assert trained_with("p_uncond", "train.precision", name="apart") == 2 * [(0.1, "bf16")] + 2 * [(0.2, "fp32")]


def test_a_run_has_the_value_in_its_name_whatever_the_file_says_now(cfg):
    file, text = Path("cfg/experiment/mine.yaml"), "# @package _global_\ndefaults: [digits]\ntrain.learning_rate: "
    file.parent.mkdir(parents=True)
    file.write_text(f"{text}0.001")
    cfg(f"train {TINY} experiment=mine")
    cfg("train experiment=mine train.learning_rate=choice(0.004)")
    file.write_text(f"{text}0.005")
    cfg("train experiment=mine p_uncond=0.2")
    assert {rate for (rate,) in trained_with("train.learning_rate", name="mine")} == {0.001, 0.004}


def test_a_run_that_has_not_started_finds_its_images_in_the_cache(cfg, monkeypatch):
    write_classes("images")
    cfg(f"train {TINY} experiment=digits data.path=images")
    shutil.rmtree("images")
    with monkeypatch.context() as patched:
        patched.setattr(runs, "train_run", lambda *_: (_ for _ in ()).throw(cfg_guidance.UserError("stopped")))
        cfg("train train.seed=1,2", fails=True)
    cfg("train")
    assert trained_with("train.seed") == [(0,), (1,), (2,)]


def test_null_can_be_among_the_choices_and_reaches_other_processes(cfg, trained):
    words = [*TINY.split(), "name=starts", "init=choice(null,runs/digits/p_uncond_0.1)"]
    command = read_command("train", words)
    cfg("train", *arguments_of(*command.jobs, command.catalogue))
    assert sorted(bool(run.newest_record().recipe.init) for run in all_runs("starts")) == [False, True]
    assert cfg("train", *words).out.count("already trained") == 2
