import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from helpers import TINY, all_settings, settings_for, snapshot, table_rows
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from public_models import save_pipeline, small_unet

import cfg_guidance
from cfg_guidance.help import keys_of
from cfg_guidance.settings.verbs import EVERY_VERB, VERBS

PAPER_W = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 3, 4]


@pytest.mark.quick
def test_train_sweep_table_in_order_and_each_says_where_it_runs(cfg):
    lines = [f"train p_uncond=0.1 {TINY} T=4 num_samples=20", "sweep w=0.1,0.3,1,4", "table"]
    for line in lines:
        first = cfg(line).out.splitlines()[0]
        assert first.startswith("Experiment digits")
        assert "on cpu" in first
    rows = table_rows()
    assert [(row["p_uncond"], row["w"], row["T"], row["num_samples"], row["nfe"]) for row in rows] == [
        ("0.1", w, "4", "20", "8") for w in ("0.1", "0.3", "1.0", "4.0")
    ]
    assert [path.name for path in Path().iterdir()] == ["runs"]


@pytest.mark.figures
def test_reproduce_fills_table_1_and_then_has_nothing_to_do(cfg, trained):
    line = f"reproduce {TINY} T=2 num_samples=10"
    assert "p_uncond=0.1: already trained" in cfg(line).out
    assert [(float(row["p_uncond"]), float(row["w"])) for row in table_rows()] == [
        (p, w) for p in (0.1, 0.2, 0.5) for w in PAPER_W
    ]
    before = snapshot("runs")
    assert cfg(line).out.count("done before") == 42
    assert snapshot("runs") == before


def test_a_quick_try_of_reproduce_does_not_shape_the_next(cfg, trained):
    cfg(f"reproduce {TINY} p_uncond=0.1 w=1 T=2 num_samples=10")
    cfg(f"reproduce {TINY} p_uncond=0.1 w=1 num_samples=10")
    assert [row["T"] for row in table_rows()] == ["2", "4"]  # Which `train` was given.


@pytest.mark.quick
def test_reproduce_fills_table_2_from_one_model(cfg, trained):
    cfg(f"reproduce {TINY} table=table2 table.values=[2,3] w=0,1 num_samples=10")
    assert [(row["p_uncond"], row["T"], row["nfe"]) for row in table_rows()] == [
        ("0.1", "2", "2"), ("0.1", "2", "4"), ("0.1", "3", "3"), ("0.1", "3", "6"),
    ]  # fmt: skip
    assert "| T = | 2 / 3 | 2 / 3 |" in Path("runs/digits/table.md").read_text()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("sweep w=abc", "w=abc: should be a valid number"),
        ("sweep w=0.1,nan", "w=nan: should be a finite number"),
        ("sweep w=inf", "w=inf"),
        ("sweep w=true", "w=true: should be a number"),
        ("sweep w=", "w= has no value"),
        ("sweep w=[]", "w=[]"),
        ("sweep w=0.1,", "cannot read w=0.1,"),
        ("sweep w=0.1, 0.3", "'0.3' is not key=value"),
        ("sweep --w=1", "no dashes"),
        ("sweep w=range(0,1,0.0000001)", "more than 1000 values"),
        ("train train.seed=range(0,1000000)", "train.seed=range(0,1000000) has more than 1000 values"),
        ("train train.seed=range(99) v=range(0,1,0.01)", "train.seed and v would repeat the command more than"),
        ("sweep w=range(999) seed=range(999)", "998,001 cells"),
        ("sweep w=[[[[[[[[[1]]]]]]]]]", "brackets more than 8 deep"),
        ("train train.batch_size=2,048", "write train.batch_size=2048"),
        ("train train.steps=2,500", "write train.steps=2500"),
        ("train train.batch_size=1,536", "write train.batch_size=1536"),
        ("train train.seed=shuffle(range(0,100000000))", "more than 1000 values"),
        ("sweep T=1,024", "write T=1024"),
        ("sweep w=0,05", "write w=0.05"),
        ("train data.range=[1,0]", "lower end first"),
        ("sweep w=interval(0,1)", "does not list its values"),
        ("sweep T=0", "T=0: should be greater than or equal to 2"),
        ("sweep T=2.5", "T=2.5"),
        ("sweep t=8", "Did you mean T?"),
        ("sweep seed=-1", "seed=-1"),
        ("sweep num_samples=1", "num_samples=1"),
        ("sweep sampler=euler", "Choose from ancestral, ddim, euler_maruyama, heun"),
        ("sweep guidance_scale=1.5", "use w=0.5"),
        ("sweep +guidance_scale=big", "1 + w"),
        ("sweep p_uncond=0.1,0.2", "Train one first: cfg train experiment=digits p_uncond=0.2"),
        ("sweep experiment=cifar10", "Train one first: cfg train experiment=cifar10 p_uncond=0.1"),
        ("sweep experiment=cifar10 name=digits", "trained with experiment=digits"),
        ("sweep model.channels=64", "trained with model.channels=8"),
        ("sweep extractor.weights=x.pth", "Add extractor=dinov2 or inception"),
        ("sweep extractor=inception extractor.weights=x.pth", "x.pth is not a file"),
        ("sweep device=cuda:99", "This machine has cpu"),
        ("train p_uncond=1.5", "p_uncond=1.5: should be less than 1"),
        ("train p_uncod=0.1", "Did you mean p_uncond?"),
        ("train steps=10", "Did you mean train.steps?"),
        ("train +typo=1", "typo is not a setting"),
        ("train ~train.steps=1000", "is not key=value"),
        ("train train.steps=${nothing}", "nothing"),
        ("train experiment=imagenet", "Choose from adm_64, cifar10, digits"),
        ("train experiment=imagenet64", "Add data.path="),
        ("train experiment=imagenet64 data.path=nowhere", "nowhere does not exist"),
        ("train name=../up", "plain folder name"),
        ("train name=cache", "not 'cache'"),
        ("train name=new data.resolution=9", "Use a multiple of 2"),
        ("train name=new model.head_channels=48", "does not divide the 16 channels"),
        ("train --config-dir nowhere", "nowhere"),
        ("train runs_dir=runs/digits/p_uncond_0.1/run.json", "run.json"),
        ("train model.attention=[16]", "among the levels' [8,4]"),
        ("train --cfg job sampler=ddim,ancestral", "--cfg"),
        ("train --cfg everything", "invalid choice"),
        ("train --resolve", "--resolve"),
        ("train extractor=null", "extractor=null"),
        ("sweep w=range(0,1,0)", "range(0,1,0)"),
        ("sweep w=glob(*)", "glob(*)"),
        ("sweep classes=3", "which is for `cfg sample`"),
        ("sweep reference=nowhere", "nowhere does not exist"),
        ("reproduce reference=nowhere name=new", "nowhere does not exist"),
        ("sample sampler=ddim,ancestral", "writes one file"),
        ("sample w=1,2 out=x.npz", "Give one w"),
        ("sample checkpoint=runs/digits/p_uncond_0.1/checkpoints/step_00000006.safetensors model.blocks=2", "blocks=1"),
        ("eval", "Add samples="),
        ("eval samples=runs/digits/p_uncond_0.1/run.json", "cannot read"),
        ("eval samples=runs reference=runs", "holds no images"),
        ("trian", "Did you mean `cfg train`?"),
        ("w=1 sweep", "The verb comes first"),
        ("table", "has no results yet"),
        ("sample classes=11", "Use 0 to 9"),
        ("sample out=x.jpg", "should end in .png"),
        ("sample checkpoint=nowhere", "is not a file"),
        ("sample checkpoint=runs/digits/p_uncond_0.1/run.json", "neither a checkpoint"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cfg, trained, line, named):
    before = snapshot(".")
    assert named in cfg(line, fails=True).err
    assert snapshot(".") == before


def test_too_little_memory_is_refused_before_the_network_is_built(cfg):
    assert "too little memory" in cfg("train model.channels=65536", fails=True).err


def test_a_failed_allocation_names_the_way_out(cfg, monkeypatch):
    import torch

    monkeypatch.setattr("cfg_guidance.training.trainer.Trainer.update", lambda *_: torch.empty(2**58))
    assert "train.micro_batch" in cfg(f"train {TINY}", fails=True).err


def test_help_and_table_do_not_import_torch(cfg, trained):
    cfg("sweep w=1")
    script = "import sys; from cfg_guidance.cli import main; assert main(%r) == 0; assert not %r & set(sys.modules)"
    for arguments, absent in [(["train", "--help"], {"torch", "hydra", "numpy"}), (["table"], {"torch"})]:
        subprocess.run([sys.executable, "-c", script % (arguments, absent)], check=True, capture_output=True)


@pytest.mark.parametrize("verb", VERBS)
def test_help_explains_keys_with_examples_that_compose(cfg, verb):
    assert verb in cfg("--help").out
    text = cfg(f"{verb} --help").out
    assert "runs_dir" in text
    lines = text.replace("\\\n", "").splitlines()
    examples = [line.split()[2:] for line in lines if line.startswith(f"  cfg {verb}")]
    assert examples
    save_pipeline("google/ddpm-cifar10-32", unet=small_unet())  # A folder of that name is taken before the hub's.
    assert all(len(all_settings(example, verb)) == 1 for example in examples)


@pytest.mark.parametrize("columns", [60, 80])
def test_help_fits_the_terminal_and_lists_each_key_once(cfg, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    overview = cfg("--help").out.splitlines()
    assert any(line.startswith("  cfg reproduce") for line in overview[:12])
    for verb in EVERY_VERB:
        assert any(line.startswith(f"  {verb} ") for line in overview)
        lines = cfg(f"{verb} --help").out.splitlines()
        assert max(map(len, overview + lines)) <= columns
        listed = [line.split()[0] for line in lines if line.startswith("  ") and line[2] != " "]
        assert sorted(key for key in listed if key in keys_of(verb)) == sorted(keys_of(verb))


def test_version(cfg):
    assert cfg("--version").out == f"cfg {cfg_guidance.__version__}\n"


@pytest.mark.parametrize("file", sorted(path.name for path in (files("cfg_guidance.cfg") / "experiment").iterdir()))
def test_every_experiment_composes(cfg, file):
    name = file.removesuffix(".yaml")
    if name == "pretrained":
        assert "checkpoint is missing" in cfg("sweep experiment=pretrained", fails=True).err
        return
    settings = settings_for(f"experiment={name}", "reproduce")
    other_w = {"adm_64": [0], "edm2_s_64": [0], "own_data": [0, 0.3, 1, 2, 4]}
    assert (settings.name, settings.w) == (name, other_w.get(name, PAPER_W))
    assert settings.components["extractor"].name == (
        "classifier" if name in ("digits", "fashion_mnist", "own_data") else "inception"
    )


def test_the_imagenet_experiments_are_the_papers():
    found = [
        (s.train.steps, s.train.batch_size, s.train.learning_rate, s.v, s.num_samples, s.table.columns, s.table.values)
        for s in (settings_for("experiment=imagenet64"), settings_for("experiment=imagenet128"))
    ]
    assert found == [
        (400_000, 2048, 3e-4, 0.3, 50_000, "p_uncond", [0.1, 0.2, 0.5]),
        (2_700_000, 256, 1e-4, 0.2, 50_000, "T", [128, 256, 1024]),
    ]


@pytest.mark.parametrize("line", ["w=0,0.1,0.2,0.3", "-m w=[-0.0,.1,2e-1,0.30,0.3]", "w=range(0,0.35,0.1)"])
def test_spellings_of_one_list(line):
    assert repr(settings_for(line).w) == "[0.0, 0.1, 0.2, 0.3]"


def test_a_list_on_any_other_key_is_a_job_for_each_value():
    jobs = all_settings(["sampler=ancestral,ddim", "w=1,2"])
    assert [(job.components["sampler"].name, job.w) for job in jobs] == [("ancestral", [1, 2]), ("ddim", [1, 2])]


@given(st.text("aé日 =,:'\"\\[](){}#@%-1.", min_size=1, max_size=12))
@pytest.mark.slow
def test_a_path_arrives_as_it_was_typed(name):
    assert all_settings([f"data.path=/data/x{name}"])[0].data.path == Path(f"/data/x{name}")


def test_cfg_job_prints_the_settings_and_does_no_work(cfg):
    printed = yaml.safe_load(cfg("train p_uncond=0.2,0.5 --cfg job").out)
    assert (printed["p_uncond"], printed["data"]["resolution"]) == ([0.2, 0.5], 8)
    assert not Path("runs").exists()


def test_config_dir_adds_an_experiment(cfg):
    Path("mine/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [digits, _self_]\ntrain: {steps: 2}\n"
    Path("mine/experiment/short.yaml").write_text(text)
    assert "steps 1 to 2" in cfg("train --config-dir mine experiment=short").out
    assert Path("runs/short").is_dir()

    Path("mine/experiment/short.yaml").write_text(text.replace("steps", "stepz"))
    assert "train.stepz is not a setting" in cfg("train --config-dir mine experiment=short", fails=True).err
    Path("mine/experiment/short.yaml").write_text(text.replace("train", "trian"))
    assert "trian is not a setting" in cfg("train --config-dir mine experiment=short", fails=True).err
    Path("mine/experiment/short.yaml").write_text(text.replace("# @package _global_", ""))
    assert "already trained for 2 steps" in cfg("train --config-dir mine experiment=short").out
    assert "add the --config-dir" in cfg("sweep experiment=short runs_dir=other", fails=True).err


@pytest.mark.quick
def test_a_lone_checkpoint_samples_as_its_run_does(cfg, trained):
    cfg("sample w=0,1 num_samples=9 classes=3,7 out=run.png")
    Path(trained / "checkpoints/step_00000006.safetensors").rename("lone.safetensors")
    cfg("sample w=0,1 num_samples=9 classes=3,7 out=lone.png checkpoint=lone.safetensors runs_dir=none")
    assert Path("lone.png").read_bytes() == Path("run.png").read_bytes()
    assert Image.open("lone.png").size == (2 * (3 * 54 + 6) + 24, 26 + 3 * 70)  # Two grids of three by three.
