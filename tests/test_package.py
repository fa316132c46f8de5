"""The installed wheel, away from the checkout: by itself, and with each idea in docs/examples."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import EXAMPLES, ROOT, TINY, table_rows
from processes import RUN, contents, finish, wait_for

pytestmark = pytest.mark.slow
QUICK = "p_uncond=0.1 w=1 T=3 num_samples=20"
OWN_MODEL = "model=transformer model.width=16 model.depth=1 train.batch_size=8 train.warmup=2 device=cpu"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in ("cfg", "cfg_guidance"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--no-compile", "--target", site, source], check=True)

    def shipped(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}

    configs = {"cfg" / path for path in shipped(source / "cfg")}
    assert shipped(site / "cfg_guidance") == shipped(source / "cfg_guidance") | configs
    return site


@pytest.fixture
def installed(site, tmp_path, monkeypatch, trained_once):
    """Starts the wheel's `cfg` in a folder that has only the digits' cache."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained_once / "cache", "runs/cache")

    def start(line):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([site / "bin/cfg", *line.split()], env=os.environ | {"PYTHONPATH": str(site)}, **pipes)

    return start


def copy_example(group, name):
    Path("mine", group).mkdir(parents=True, exist_ok=True)
    for file in (f"{name}.py", f"{group}/{name}.yaml"):
        shutil.copy(EXAMPLES / file, Path("mine", file))


@pytest.mark.parametrize(
    ("group", "name", "column", "shown"),
    [
        ("guidance", "ramp", "guidance.power", "| ramp, power=1 |"),
        ("sampler", "dpm2m", "sampler._code_", "dpm2m sampler"),
        ("model", "transformer", "model.depth", "Training used model=transformer, patch=2"),
        ("objective", "flow", "objective.spread", "Training used objective=flow, spread=1.5"),
        ("optimizer", "adamw", "optimizer.betas", "Training used optimizer=adamw"),
        ("metrics", "kid", "kid", "| Model | KID, degree=3 (↓) |"),
    ],
)
def test_each_example_is_two_files_that_reach_a_table(installed, group, name, column, shown):
    copy_example(group, name)
    keys = f"{OWN_MODEL} train.steps=6" if group == "model" else f"{TINY} {group}={name}"
    assert "Warning" not in finish(installed(f"reproduce --config-dir mine {keys} {QUICK}"))
    (row,) = table_rows()
    assert row[column]
    assert (row.get(group, name), row["nfe"]) == (name, "6")
    assert shown in Path("runs/digits/table.md").read_text(encoding="utf-8")


def test_a_users_network_on_two_ranks_ends_after_a_kill_as_an_unbroken_run_does(installed):
    for example in [("model", "transformer"), ("objective", "flow"), ("optimizer", "adamw")]:
        copy_example(*example)
    line = f"--config-dir mine {OWN_MODEL} objective=flow optimizer=adamw devices=2 compile=false"
    killed = installed(f"train {line} train.steps=1000000 train.checkpoint_minutes=0.001")
    wait_for(RUN.checkpoints)
    ranks = psutil.Process(killed.pid).children()
    for process in [killed, *ranks]:
        process.kill()
    finish(killed, -signal.SIGKILL)
    psutil.wait_procs(ranks)
    steps = contents()[0] + 5
    assert f"steps {steps - 4} to {steps}" in finish(installed(f"reproduce {line} {QUICK} train.steps={steps}"))
    finish(installed(f"train {line} name=whole train.steps={steps}"))
    assert contents() == contents(type(RUN)(Path("runs/whole/p_uncond_0.1")))
    assert [row["model"] for row in table_rows()] == ["transformer"]
