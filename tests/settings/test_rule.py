"""The later wins, key by key: packaged defaults, the user's YAML, the run's keys, the command's."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import EXAMPLES, ROOT, TINY, all_settings, table_rows, write_classes

from cfg_guidance.components import catalogue
from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.models.opening import Opener
from cfg_guidance.runtime.spelling import flatten
from cfg_guidance.store.folders import Run


@pytest.fixture
def shown(cfg):
    """The values of some keys, as `--cfg job` prints them."""

    def values(line, *keys):
        found = flatten(yaml.safe_load(cfg(f"{line} --cfg job").out))
        return [found.get(key) for key in keys]

    return values


def write_experiment(text, name="own", defaults="[digits, _self_]", start=""):
    Path("mine/experiment").mkdir(parents=True, exist_ok=True)
    Path(f"mine/experiment/{name}.yaml").write_text(
        f"{start}# @package _global_\ndefaults: {defaults}\n{text}\n", "utf-8"
    )
    return f"--config-dir mine experiment={name}"


def test_each_layer_beats_the_one_before_key_by_key(cfg, trained, shown):
    own = write_experiment("T: 5\nv: 0.5\nseed: 5\napg: {eta: 0.5}")
    cfg(f"train {own} {TINY} v=0.7 seed=7 apg.norm=7")
    keys = "num_samples", "T", "v", "seed", "apg.eta", "apg.norm", "apg.momentum"
    assert shown(f"sweep {own} seed=9 apg.momentum=-0.9", *keys) == [1000, 5, 0.7, 9, 0.5, 7, -0.9]
    write_experiment("v: 0.6\nnum_samples: 6")
    assert shown(f"sweep {own}", *keys[:3]) == [6, 24, 0.7]
    assert shown("sweep experiment=own", *keys[:3]) == shown("sweep name=own", *keys[:3]) == [1000, 5, 0.7]


def test_a_run_keeps_the_packaged_defaults_that_it_was_made_with(cfg, trained, shown, monkeypatch):
    shutil.copytree(ROOT / "cfg", later := Path("later").absolute())
    (later / "config.yaml").write_text((later / "config.yaml").read_text().replace("v: 0.3", "v: 0.9"))
    monkeypatch.setattr(catalogue, "PACKAGED_FOLDER", later)
    assert shown("sweep", "v") + shown("train p_uncond=0.2", "v") + shown("train name=new", "v") == [0.3, 0.3, 0.9]


@pytest.mark.parametrize(
    ("trained_with", "swept_with", "expected"),
    [
        ("sampler=sde2m T=32", "protocol=paper", ["ancestral", 24]),
        ("protocol=fast", "", ["sde2m", 32]),
        ("protocol=fast", "T=5", ["sde2m", 5]),
        ("T=5 sampler=ddim", "protocol=fast", ["sde2m", 32]),
        ("", "T=5 protocol=fast", ["sde2m", 5]),
    ],
)
def test_a_protocol_stands_for_its_keys(cfg, trained, shown, trained_with, swept_with, expected):
    cfg(f"train {trained_with}")
    assert shown(f"sweep {swept_with}", "sampler", "T") == expected


@pytest.mark.parametrize(
    ("text", "form", "expected"),
    [
        ("protocol: fast", {}, ["sde2m", 32]),
        ("T: 3", {"defaults": "[_self_, digits]"}, ["ancestral", 3]),
        ("T: 3", {"start": "\ufeff"}, ["ancestral", 3]),
        ("T: 3", {"start": "---\n"}, ["ancestral", 3]),
        ("sampler: ddim\r\nT: 3\r", {}, ["ddim", 3]),
        ("", {"defaults": "[digits, override /sampler: heun, _self_]"}, ["heun", 24]),
        ("", {"defaults": "[imagenet64, override /protocol: fast, _self_]"}, ["sde2m", 32]),
    ],
)
def test_a_users_file_takes_effect(shown, text, form, expected):
    assert shown(f"sweep {write_experiment(text, **form)}", "sampler", "T") == expected


def test_a_file_with_a_packaged_name_is_refused(cfg):
    assert "fashion_mnist.yaml has the name of" in cfg(f"train {write_experiment('', 'fashion_mnist')}", fails=True).err


def test_nothing_given_to_train_is_typed_again(cfg):
    write_classes("images")
    cfg(
        f"train {TINY} experiment=cifar10 name=mine data.path=images data.resolution=8 model.multipliers=[1] extractor=classifier T=2 num_samples=4 w=1"
    )
    assert "already trained for 6 steps" in cfg("train name=mine").out
    assert "steps 1 to 6" in cfg("train name=mine p_uncond=0.2").out
    cfg("reproduce name=mine")
    assert (
        len(
            {
                (row["model.channels"], row["data.digest"], row["train.steps"], row["T"], row["w"])
                for row in table_rows("mine")
            }
        )
        == 1
    )
    assert len(table_rows("mine")) == 3


def test_a_quick_try_of_reproduce_leaves_only_what_fixed_its_weights(cfg, trained, shown):
    cfg(f"reproduce {TINY} name=try p_uncond=0.1 w=1 T=2 num_samples=4")
    keys = "model.channels", "train.steps", "T", "num_samples"
    assert shown("sweep name=try", *keys[2:]) == [2, 4]
    assert shown("reproduce name=try", *keys) == [8, 1000, 24, 1000]


def test_a_grid_keeps_its_own_size_and_a_file_of_samples_the_runs(trained, shown):
    assert shown("sample out=x.png", "num_samples") + shown("sample out=x.npz", "num_samples") == [64, 20]


def test_a_parameter_stays_with_its_component(cfg, trained, shown):
    own = f"--config-dir {EXAMPLES}"
    cfg(f"train {own} guidance=ramp guidance.power=2")
    assert shown(f"sweep {own} guidance=schedule", "guidance.power", "guidance.shape") == [None, "linear"]
    assert shown(f"sweep {own} guidance=ramp", "guidance.power") == [2]
    assert shown(f"train {own} name=new model=transformer", "model.channels", "model.width") == [None, 64]
    jobs = all_settings([*own.split(), "guidance=cfg,ramp,auto", "guidance.power=1,2", "guide=x"], "sweep")
    assert [(job.components["guidance"].record.label, bool(job.guide)) for job in jobs] == [
        ("classifier-free", False), ("ramp, power=1", False), ("ramp, power=2", False), ("autoguidance", True),
    ]  # fmt: skip


def test_an_edited_file_does_not_pass_for_the_run(cfg, trained):
    shutil.copytree(EXAMPLES, "mine")
    cfg("train --config-dir mine name=own model=transformer train.steps=1")
    (file := Path("mine/model/transformer.yaml")).write_text(file.read_text().replace("depth: 3", "depth: 2"))
    assert "trained with model.depth=3, not model.depth=2" in cfg("train --config-dir mine name=own", fails=True).err
    assert "trained with model=transformer" in cfg("sweep --config-dir mine name=own model=unet", fails=True).err


@pytest.mark.parametrize(
    "line",
    [
        "sweep init=x",
        "sample extractor=dinov2",
        "sweep classifier.steps=1",
        "search metrics=fid",
        "table T=4",
        "train sample_batch=2",
    ],
)
def test_a_key_that_the_verb_would_ignore_is_refused(cfg, line):
    assert f"does not take {line.split()[1].partition('=')[0]}=" in cfg(line, fails=True).err


def test_every_command_in_the_first_releases_manual_still_makes_settings(cfg, monkeypatch):
    address, open_file = PACKAGED.keys_of("experiment", "adm_64")["checkpoint"], Opener.open
    # One of them names a copy of ADM's released model, for which its outline stands in.
    monkeypatch.setattr(Opener, "open", lambda opener, key, path, kind: open_file(opener, key, address, kind))
    write_experiment("model: {channels: 64}\ntable: {values: [0.1, 0.3], w: [0, 1, 2]}", "wide")
    lines = (ROOT / "tests/formats/0.1.0/commands.txt").read_text(encoding="utf-8").splitlines()
    assert len(lines) > 50
    for _, verb, *arguments in map(shlex.split, lines):
        assert all_settings(arguments, verb)


def test_a_file_may_choose_the_classifier_and_name_its_folder_by_a_parameter(cfg, trained):
    own = write_experiment("name: c${model.channels}")
    cfg(f"train {own} {TINY}")
    assert "already trained" in cfg("train experiment=own").out
    write_experiment("name: c8\nnetwork: classifier")
    assert "c8/classifier" in cfg(f"train {own}").out


def test_the_classifier_alone_takes_the_commands_steps(cfg, trained):
    cfg("train network=classifier classifier.steps=2")
    assert "steps 3 to 4" in cfg("train network=classifier train.steps=4").out


def test_a_new_run_starts_from_the_very_weights_that_its_neighbour_did(cfg, trained, shown):
    cfg(f"train {TINY} name=warm init={trained} p_uncond=0 train.steps=0")
    assert shown("train name=warm p_uncond=0.5", "init", "train.steps") == [str(trained), 1000]
    cfg("train train.steps=7")
    assert "started from p_uncond=0.1 at step 6" in cfg("train name=warm p_uncond=0.5", fails=True).err
    cfg("train name=warm p_uncond=0.5 init=null train.steps=1")


def test_train_goes_on_with_the_runs_that_are_there_and_says_what_it_remembers(cfg, trained):
    cfg(f"train {TINY} name=other p_uncond=0.3")
    output = cfg("train name=other train.steps=7").out
    assert "p_uncond=0.3: steps 7 to 7" in output
    assert "Remembered from training: model.channels=8" in output


def test_a_sweep_does_not_pass_over_an_edit_to_the_files_model_or_data_in_silence(cfg, shown):
    write_classes("one"), write_classes("two", seed=1)
    own = write_experiment("data: {path: one}\ntrain: {learning_rate: 0.001}\nT: 2\nnum_samples: 4")
    cfg(f"train {own} {TINY}")
    write_experiment("data: {path: one}\ntrain: {learning_rate: 0.5}\nT: 2\nnum_samples: 4")
    assert "now has train.learning_rate=0.5" in cfg(f"sweep {own} w=1").out
    assert shown(f"sweep {own}", "train.learning_rate", "model.channels") == [0.001, 8]
    write_experiment("data: {path: two}")
    assert "other images or labels" in cfg(f"sweep {own} w=1", fails=True).err


def test_a_stored_record_neither_chooses_where_to_write_nor_reads_the_environment(cfg, trained, shown, monkeypatch):
    monkeypatch.setenv("STEPS", "3")
    cfg(f"train {write_experiment('T: ${oc.env:STEPS}')} {TINY}")
    monkeypatch.delenv("STEPS")
    assert shown("sweep name=own", "T") == ["3"]
    record = Run(trained).recall()
    record.model_copy(update={"defaults": record.defaults | {"out": "elsewhere.png"}}).write(trained / "run.json")
    assert shown("sample", "out") == [None]
    record.model_copy(update={"defaults": record.defaults | {"reference": "${oc.env:HOME}"}}).write(
        trained / "run.json"
    )
    assert "not resolved from a stored file" in cfg("sweep", fails=True).err
