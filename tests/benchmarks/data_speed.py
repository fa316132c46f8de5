"""`make bench-data`: `cfg prepare` beside a plain Pillow loop, its memory as data grows, and the loader.

`reference` adds the memory of ImageNet-sized statistics. `cell` measures a cell's memory as N grows, and nothing else.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

PILLOW_LOOP = """
import sys, pathlib, numpy as np
from PIL import Image
with open(sys.argv[3], "wb") as out:
    for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.JPEG")):
        image = Image.open(path).convert("RGB")
        if sys.argv[2] == "adm":
            while min(image.size) >= 128:
                image = image.resize((image.width // 2, image.height // 2), Image.BOX)
            image = image.resize([round(side * 64 / min(image.size)) for side in image.size], Image.BICUBIC)
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        out.write(np.asarray(image.crop((left, top, left + side, top + side)).resize((64, 64), Image.BOX)).tobytes())
"""
LOADER = """
import pathlib, sys, time, torch
from helpers import all_settings
from cfg_guidance.data.prepare import prepare
from cfg_guidance.data.batches import batch_rows
(settings,) = all_settings(sys.argv[1:])
dataset, started = prepare(settings.data, settings.runs_dir / "cache"), time.perf_counter()
for step in range(100):
    torch.from_numpy(dataset.images(batch_rows(step, batch_size=2048, images=len(dataset.labels), seed=0)))
print(f"loader: {100 * 2048 / (time.perf_counter() - started):,.0f} images/s")
"""
REFERENCE = """
import torch
from cfg_guidance.evaluation.extractor import Extractor, Features
count, batch = 1_281_167, torch.randn(1024, 2048)
extractor = Extractor(lambda x: Features(x + 1, x[:, :1008] + 1), None, 2048, torch.device("cpu"), 1024)
extractor.measure((batch[: count - start] for start in range(0, count, 1024)), torch.arange(count) % 128 == 0)
"""


def jpegs(size):
    """Windows on scikit-learn's two photographs."""
    random, photos = np.random.default_rng(0), Path(find_spec("sklearn").origin).parent / "datasets/images"
    for i in range(50):
        left, top = int(random.integers(0, 140)), int(random.integers(0, 50))
        photo = Image.open(photos / ("china.jpg", "flower.jpg")[i % 2]).crop((left, top, left + 500, top + 375))
        photo.resize(size).save(file := io.BytesIO(), "JPEG", quality=95)
        yield file.getvalue()


def write_folders(folder, count, size):
    files = list(jpegs(size))
    for i in range(count):
        (path := folder / f"n{i % 100:08}" / f"n{i % 100:08}_{i}.JPEG").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[i % len(files)])
    return folder


def run(*command, cores=None):
    """(seconds, peak MB of the largest process)"""
    started = time.perf_counter()
    pin = cores and (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]))
    quiet = {} if "-c" in command else {"stdout": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)], preexec_fn=pin, **quiet).pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def cell_memory(scratch):
    """At 64 px, where 50,000 samples take 614 MB and their 74 features and logits 15 MB."""
    line = (
        "experiment=imagenet64_small extractor=classifier model.channels=4 model.multipliers=[1,1,1,1] "
        "model.head_channels=4 model.attention=[8] train.steps=1 train.batch_size=4 T=2 w=0 device=cpu"
    )
    keys = [*line.split(), f"data.path={write_folders(scratch / 'few', 200, (64, 64))}", f"runs_dir={scratch}/runs"]
    run("-m", "cfg_guidance", "reproduce", *keys, "p_uncond=0.1", "num_samples=10")
    for count in (5_000, 50_000):
        peak = run("-m", "cfg_guidance", "sweep", *keys, f"num_samples={count}")[1]
        print(f"a cell of {count:,} samples: peak {peak:.0f} MB", flush=True)


def main(scratch):
    def prepare(path, *more, cores=None):
        keys = ["experiment=imagenet64", f"data.path={path}", f"runs_dir={tempfile.mkdtemp(dir=scratch)}", *more]
        return *run("-m", "cfg_guidance", "prepare", *keys, cores=cores), keys

    photos = write_folders(scratch / "photos", count := 10_000, (500, 375))
    for recipe in ("area", "adm"):
        plain = count / run("-c", PILLOW_LOOP, photos, recipe, scratch / "plain", cores=1)[0]
        one, every = (count / prepare(photos, f"data.resize={recipe}", cores=cores)[0] for cores in (1, None))
        print(f"{recipe}: Pillow {plain:.0f}/s; cfg {one:.0f}/s on one core ({one / plain:.2f}x), {every:.0f}/s on all")
    for count in (10_000, 100_000):
        folder = write_folders(scratch / str(count), count, (64, 64))
        subprocess.run(["tar", "cf", archive := scratch / f"{count}.tar", "-C", folder, "."], check=True)
        for form, path in {"tar": archive, "folders": folder}.items():
            seconds, peak, keys = prepare(path)
            print(f"{count:,} small images as {form}: {seconds:.1f} s, peak {peak:.0f} MB", flush=True)
    run("-c", LOADER, *keys)
    if "reference" in sys.argv:
        print("statistics of 1,281,167 feature vectors: {:.0f} s, peak {:.0f} MB".format(*run("-c", REFERENCE)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (cell_memory if "cell" in sys.argv else main)(Path(folder))
