"""`make bench-runs`: `cfg table` and `cfg status` on a folder of 200 made-up runs, with 14 cells each.

The runs are ten learning rates by four values of p_uncond by five training seeds. One is really trained for a few
steps and scored once, and the others are copies of its files with other settings and made-up scores.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from cfg_guidance.store.cells import Z_95
from cfg_guidance.store.folders import Run, content_key
from cfg_guidance.store.records import CHECKPOINT_KEY, CommandRecord

RATES, P_UNCOND, SEEDS = [round(2e-4 * i, 4) for i in range(1, 11)], [0.05, 0.1, 0.2, 0.5], range(5)
TEMPLATE = "reproduce p_uncond=0.1 model.channels=8 model.head_channels=8 train.steps=6 T=2 w=1 device=cpu"
TARGETS = {"table": 10, "status": 1}


def cfg(line, runs):
    """(seconds, CPU seconds, peak MB)"""
    started = time.perf_counter()
    command = [sys.executable, "-m", "cfg_guidance", *line.split(), f"runs_dir={runs}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"`cfg {line}` failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def write_runs(template, folder, num_samples):
    random = np.random.default_rng(0)
    shared_noise = random.normal(size=num_samples)
    ((cell_path, cell),) = template.cells().items()
    checkpoint, remembered = template.newest_record(), template.recall()
    for rate, p_uncond, seed in itertools.product(RATES, P_UNCOND, SEEDS):
        keys = {"train.learning_rate": rate, "train.seed": seed}
        run = Run.at(folder, p_uncond, {key: str(value) for key, value in keys.items()})
        train = cell.recipe.train.model_copy(update={"learning_rate": rate, "seed": seed})
        recipe = cell.recipe.model_copy(update={"p_uncond": p_uncond, "train": train})
        own = {"recipe": recipe, "weights_digest": content_key(run.folder.name) * 4}
        commands = [*remembered.commands, CommandRecord(verb="train", keys=keys)]
        remembered.model_copy(update={"commands": commands}).write(run.record_path)
        run.checkpoint_path(cell.step).parent.mkdir()
        metadata = {CHECKPOINT_KEY: checkpoint.model_copy(update=own).text()}
        save_file({"weights": np.zeros(10_000, np.float32)}, run.checkpoint_path(cell.step), metadata)

        luck = random.normal(0, 0.1)
        for w in cell.layout.w:
            noise = shared_noise + 0.5 * random.normal(size=(2, num_samples))
            fid, score = (noise * [[5 + 5 * w], [1]] / num_samples).astype(np.float32)
            scores = {
                "fid": 2 + 100 * abs(rate - 1e-3) + p_uncond + 4 * abs(w - 0.2) ** 1.5 + luck + float(fid.sum()),
                "fid_margin": Z_95 * float(np.linalg.norm(fid)),
                "inception_score": 9.5 - (1 + p_uncond) / (1 + w) + float(score.sum()),
                "inception_score_margin": Z_95 * float(np.linalg.norm(score)),
                "precision": 0.9 - 0.1 / (1 + w) + random.normal(0, 0.005),
                "recall": 0.85 / (1 + w / 2) + random.normal(0, 0.005),
            }
            sampling = cell.sampling.model_copy(update={"w": w, "num_samples": num_samples})
            path = run.cell_path(sampling, own["weights_digest"], [cell.extractor.digest, cell.reference.digest])
            cell.model_copy(update=own | {"sampling": sampling, "scores": cell.scores.model_copy(update=scores)}).write(
                path
            )
            np.savez(path.with_suffix(".npz"), fid=fid, inception_score=score)
            shutil.copy(cell_path.with_suffix(".png"), path.with_suffix(".png"))


def main(scratch, num_samples):
    cfg(TEMPLATE, scratch / "template")
    write_runs(Run.at(scratch / "template/digits", 0.1), scratch / "runs/digits", num_samples)
    print(f"{len(RATES) * len(P_UNCOND) * len(SEEDS)} runs with 14 cells each, of N={num_samples:,}")
    for verb, target in TARGETS.items():
        seconds, cpu, peak = sorted(cfg(verb, scratch / "runs") for _ in range(3))[1]
        print(f"cfg {verb}: {seconds:.2f} s (target {target} s), {cpu:.2f} s of CPU, {peak:.0f} MB. The median of 3")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-samples", type=int, default=1000, help="N, which sets the size of the residual files")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().num_samples)
