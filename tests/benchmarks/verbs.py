"""`make bench-verbs`: every verb and every function of the Python interface, on a small input and on a large one.

Each is a whole process. The small input is next to no work, so its time is the fixed overhead.
Takes cfg's own key=value settings, such as experiment=fashion_mnist.
"""

import contextlib
import io
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from data_speed import run, write_folders
from many_runs import write_runs

import cfg_guidance
from cfg_guidance import cli
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.networks.unet import UNet
from cfg_guidance.settings.verbs import EVERY_VERB, VERBS
from cfg_guidance.store.folders import Run

KEYS = ["experiment=digits", "device=cpu", *sys.argv[1:]]
ONE_CELL = "p_uncond=0.1 train.steps=1 w=1 T=2 num_samples=20"


class Case(NamedTuple):
    small: str
    large: str | None = None
    size: str = ""
    """Of the large input, in words."""


# In the order that they run. The folders `small`, `wide` and `many` are there from the start.
COMMANDS = {
    "prepare": Case("name=new runs_dir=empty", "name=new data.path=photos", "20,000 JPEG files"),
    "plan": Case(f"name=new {ONE_CELL}", "name=new", "the whole table"),
    "reproduce": Case(
        f"name=cell {ONE_CELL}", "name=table train.steps=30 T=4 num_samples=100", "3 runs of 30 steps, and all cells"
    ),
    "train": Case("name=step train.steps=1", "name=steps train.steps=200", "200 steps"),
    "table": Case("name=small", "name=many", "200 runs of 14 cells"),
    "status": Case("name=small", "name=many", "200 runs of 14 cells"),
    "sweep": Case("name=small w=2 T=2 num_samples=20", "name=small w=1,2 T=8 num_samples=1000", "2,000 samples, T=8"),
    "search": Case(
        "name=small w=0,1 T=2 num_samples=512", "name=small w=range(0,4,0.5) T=3 num_samples=1024", "8 w, N=1,024"
    ),
    "sample": Case(
        "name=small w=0 T=2 seed=1 num_samples=64 out=few.npz",
        "name=small w=0 T=2 seed=2 num_samples=20000 out=many.npz",
        "20,000 samples, T=2",
    ),
    "eval": Case("name=small samples=few.npz", "name=small samples=many.npz", "20,000 samples"),
    "analyze": Case(
        "name=small study=gradient w=1 num_samples=2", "name=small w=0,1 T=4 num_samples=100", "all five studies"
    ),
    "export": Case("name=small out=small", "name=wide out=wide", "a U-Net of 128 channels"),
    "clean": Case("name=cell --yes", "name=many,table --yes", "203 runs"),
    "completion": Case("bash"),
    "--help": Case(""),
}
CALLS = {
    "train": Case(
        "train(name='py_step', train={'steps': 1}, **keys)",
        "train(name='py_steps', train={'steps': 200}, **keys)",
        "200 steps",
    ),
    "table": Case("table(name='cell')", "table(name='many')", "200 runs of 14 cells"),
    "results": Case("results('runs/cell')", "results('runs/many')", "200 runs of 14 cells"),
    "sweep": Case(
        "sweep(name='small', w=3, T=2, num_samples=20, **keys)",
        "sweep(name='small', w=[3, 4], T=8, num_samples=1000, **keys)",
        "2,000 samples, T=8",
    ),
    "load": Case(
        "load('runs/small/p_uncond_0.1', device='cpu').sample(w=0, T=2, num_samples=64)",
        "load('runs/small/p_uncond_0.1', device='cpu').sample(w=0, T=2, num_samples=20000)",
        "20,000 samples, T=2",
    ),
}
# A call's output goes nowhere, as a command's does.
CALLER = """
import os, sys, yaml, cfg_guidance
keys = {{key: yaml.safe_load(value) for key, value in (each.split("=", 1) for each in sys.argv[1:])}}
sys.stdout = open(os.devnull, "w")
cfg_guidance.{}
"""


def arguments_of(verb, line):
    chosen = [key for key in KEYS if verb in VERBS and VERBS[verb].takes(key.partition("=")[0])]
    return [verb, *chosen, *line.split()]


def timed(*arguments):
    """(seconds, CPU seconds) of Python with these arguments."""
    before = os.times()
    seconds = run(*arguments)[0]
    after = os.times()
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system


def command(verb, line):
    return timed("-m", "cfg_guidance", *arguments_of(verb, line))


def call(_, code):
    return timed("-c", CALLER.format(code), *KEYS)


def report(label, small, large=None, size=""):
    row = "{:<24}{:>6.1f}{:>6.1f}".format(label, *small)
    if large:
        row += "{:>9.1f}{:>6.1f}{:>8.0%}  {}".format(*large, min(1, small[0] / large[0]), size)
    print(row, flush=True)


def share_outside(arguments):
    inside = []

    def counted(owner, name):
        def wrapper(*args, original=getattr(owner, name)):  # noqa: B008
            started = time.perf_counter()
            result = original(*args)
            inside.append(time.perf_counter() - started)
            return result

        return patch.object(owner, name, wrapper)

    started = time.perf_counter()
    with counted(UNet, "forward"), counted(Extractor, "tally"), contextlib.redirect_stdout(io.StringIO()):
        cli.dispatch(arguments)
    seconds = time.perf_counter() - started
    return seconds, 1 - sum(inside) / seconds


def write_inputs():
    """This also fills the cache, so that no timed command trains the scoring classifier."""
    command("reproduce", f"name=small {ONE_CELL}")
    command("train", "name=wide model.channels=128 train.steps=1 train.batch_size=2")
    write_runs(Run.at(Path("runs/small"), 0.1), Path("runs/many"), num_samples=1000)
    write_folders(Path("photos"), 20_000, (64, 64))


def main():
    assert COMMANDS.keys() >= EVERY_VERB.keys(), "a verb has no case"
    assert CALLS.keys() == set(cfg_guidance.__all__) - {"UserError", "__version__"}, "a function has no case"
    write_inputs()
    print(f"{'':<24}{'Small input':>12}{'Large input':>15}\n{'Seconds':<24}  Wall   CPU     Wall   CPU   Fixed")
    report("import torch", timed("-c", "import torch"))
    for label, cases, start in [("cfg {}", COMMANDS, command), ("cfg_guidance.{}", CALLS, call)]:
        for name, (small, large, size) in cases.items():
            report(label.format(name), start(name, small), large and start(name, large), size)
    print("Fixed is the small input's time, as a share of the large one's.")
    seconds, outside = share_outside(arguments_of("sweep", "name=steps w=1,2"))
    print(f"A sweep of {seconds:.0f} s spent {outside:.1%} outside the U-Net and the extractor.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
