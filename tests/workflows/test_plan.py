import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TINY, snapshot, write_classes
from test_faults import stop_sweep_in_third_shard

from cfg_guidance.networks.unet import UNet

SMALL = f"{TINY} T=4 num_samples=20 w=0,1"


def rows(output):
    lines = [re.split(r"\s{2,}", line.strip()) for line in output.splitlines() if line.startswith(" ")]
    return {name: values for name, *values in lines}


@pytest.mark.figures
def test_a_plan_does_no_work_and_counts_the_passes_and_disk_of_the_real_run(cfg, monkeypatch):
    write_classes("images")
    line = f"{SMALL} experiment=digits data.path=images model.multipliers=[1,2]"
    total = rows(cfg(f"plan {line}").out)["Total"]
    assert not Path("runs").exists()

    forward, passes = UNet.forward, []
    monkeypatch.setattr(UNet, "forward", lambda self, z, *rest: passes.append(len(z)) or forward(self, z, *rest))
    cfg(f"reproduce {line} train.checkpoint_minutes=0")
    assert total[0] == f"{sum(passes):,}"
    used = sum(path.stat().st_size for path in Path("runs").rglob("*") if path.is_file())
    assert 0.75 < float(total[-1].removesuffix(" MB")) * 1e6 / used < 1.5
    assert "The table is complete" in cfg(f"plan {line}").out


@pytest.mark.quick
def test_a_plan_knows_what_is_done_down_to_the_shard(cfg, trained, monkeypatch):
    cfg(f"train {TINY} p_uncond=0.2 train.steps=2")
    cfg("sweep p_uncond=0.1 w=0")
    stop_sweep_in_third_shard(monkeypatch, "sweep p_uncond=0.1 w=1 sample_batch=5")
    before = snapshot("runs")
    found = rows(cfg(f"plan {SMALL}").out)
    assert snapshot("runs") == before
    assert [found[f"Train p_uncond={p}"][:2] for p in (0.1, 0.2, 0.5)] == [
        ["6 steps", "0 steps"], ["2 steps", "4 steps"], ["0 steps", "6 steps"],
    ]  # fmt: skip
    assert found["Sweep p_uncond=0.1"][:3] == ["1 cell", "1 cell", str(10 * 4 * 2)]
    assert "Reference" not in found


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("data.path=nowhere", "nowhere does not exist"),
        ("reference=nowhere", "nowhere does not exist"),
        ("extractor=inception extractor.weights=x.pth", "x.pth is not a file"),
        ("train.seed=1", "Use train.seed=0"),
        ("name=new model.channels=65536", "too little memory"),
        ("devices=9", "9 ranks cannot share train.batch_size=8"),
        ("name=new experiment=digits data.path=images", "torn.png: not an image"),
    ],
)
def test_a_plan_refuses_what_the_run_would(cfg, trained, line, named):
    write_classes("images")
    Path("images/cat/torn.png").write_text("no")
    assert named in cfg(f"plan {SMALL} {line}", fails=True).err


def test_a_disk_that_is_too_small_still_gets_its_price(cfg, trained, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    outcome = cfg(f"plan {SMALL}", fails=True)
    assert max(len(line) for line in outcome.out.splitlines() if line.startswith((" ", "─"))) <= 80
    assert f"needs {rows(outcome.out)['Total'][-1]}" in outcome.err
