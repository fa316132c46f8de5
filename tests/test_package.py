import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import TINY

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_from_an_empty_folder(tmp_path):
    source, site, empty = tmp_path / "source", tmp_path / "site", tmp_path / "empty"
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

    empty.mkdir()
    command = [site / "bin/cfg", "reproduce", *TINY.split(), "p_uncond=0.1", "w=1", "T=2", "num_samples=10"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "| w = 1.0 | **" in (empty / "runs/digits/table.md").read_text(encoding="utf-8")
