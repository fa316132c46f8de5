"""What several test files and the benchmark build on."""

import csv
import functools
import io
import os
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch_fidelity import FeatureExtractorInceptionV3

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.data.prepare import Origin, prepare
from cfg_guidance.diffusion.context import Context
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.schedule import sampling_levels
from cfg_guidance.evaluation.statistics import Moments
from cfg_guidance.models.definition import Definition
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.settings.arguments import read_command
from cfg_guidance.settings.runs import settings_of
from cfg_guidance.store.records import DataSummary
from cfg_guidance.training.trainer import Trainer
from cfg_guidance.workflows.train import trainings_of

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs/examples"
# Small random networks in other projects' formats, with what those projects' own code computes from them.
SHARED_DATA = Path(os.environ.get("SHARED_DATA", "no/shared/data"))
TINY = "model.channels=8 model.head_channels=8 train.steps=6 train.batch_size=8 train.warmup=2 device=cpu"


class Outcome(NamedTuple):
    out: str
    err: str


def all_settings(arguments, verb="train"):
    """Of each job's first run, in a folder that has none unless the arguments name one."""
    command = read_command(verb, ["runs_dir=no/runs", *arguments])
    return [settings_of(verb, keys, command.catalogue)[0] for keys in command.jobs]


def settings_for(line="", verb="train"):
    (settings,) = all_settings(line.split(), verb)
    return settings


def recipe_for(line="", classes=10):
    settings = settings_for(line)
    shape = settings.data.model_dump(include={"resolution", "channels", "resize", "upright"})
    data = DataSummary(
        digest="0" * 64,
        source="made up",
        images=100,
        classes=classes,
        numbered=False,
        skipped=0,
        stored_side=None,
        squashed=False,
        **shape,
    )
    return trainings_of([settings])[0].recipe(data, "bf16")


def definition_of(recipe):
    return Definition.of_recipe(recipe, PACKAGED)


def blueprint_of(recipe):
    return definition_of(recipe).blueprint


def network_of(recipe):
    return definition_of(recipe).build()


def trainer_of(recipe, hardware, micro_batch):
    return Trainer(
        recipe, definition_of(recipe), PACKAGED.recorded("optimizer", recipe.optimizer), hardware, micro_batch
    )


def job_for(guidance="cfg", sampler="ancestral", weights=(), **changes):
    parts = (
        PACKAGED.component("guidance", guidance),
        PACKAGED.component("sampler", sampler, {"v": 0.3} if sampler == "ancestral" else {}),
    )
    return SamplingJob.of(
        *parts, weights, **{"w": 1, "T": 4, "num_samples": 7, "seed": 0, "precision": "fp32"} | changes
    )


def noise_for(count, seed=0, start=0):
    return Noise(seed, Purpose.SAMPLING, torch.arange(start, start + count), torch.float64)


def context_for(model, labels, num_classes, guide=None):
    return Context(
        model, labels, num_classes=num_classes, levels=sampling_levels(4), noise=noise_for(len(labels)), guide=guide
    )


def guided_by(job, model, labels, num_classes, guide=None):
    return job.guided(job.context(model, guide, labels, torch.arange(len(labels), device=labels.device), num_classes))


def perturb(network, seed=0):
    """Moves every weight, since a new network's zeroed layers hide all that is behind them."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in network.parameters():
            deviation = 0.1 if weight.ndim <= 1 else 0.5 / weight[0].numel() ** 0.5
            weight += deviation * torch.randn(weight.shape, generator=generator).to(weight.device)
    return network


def relative_error(ours, exact):
    return float((ours.double().cpu() - exact.double().cpu()).norm() / exact.double().norm())


def textures(count, side, seed):
    """uint8 colour images, N × 3 × side × side, of varied grain, colour and contrast."""
    random = np.random.default_rng(seed)
    images = []
    for _ in range(count):
        grain = random.integers(2, side + 1)
        coarse = random.uniform(40, 215, 3) + random.uniform(5, 90) * random.normal(size=(grain, grain, 3))
        images.append(np.asarray(Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((side, side))))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()


def encode(image, kind="PNG", **options):
    """The file of a Pillow image, or of channels × height × width pixels."""
    file = io.BytesIO()
    (Image.fromarray(image.transpose(1, 2, 0)) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def write_classes(folder, classes=("cat", "dog"), each=4, side=8, seed=0):
    """Class folders of PNG files. Returns their pixels, class by class."""
    images = textures(len(classes) * each, side, seed)
    for i, image in enumerate(images):
        path = Path(folder) / classes[i // each] / f"{i % each:04d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)
    return images.numpy()


def seeded_inception_weights(path):
    """Random weights with batch norms fitted to some images. Without that, all images get the same features."""
    torch.manual_seed(0)
    with patch("torch.load"), patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
        network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], "no file")
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network.train()(textures(8, 16, seed=99))
    network.fc.weight.mul_(20)
    torch.save(network.state_dict(), path)
    return path


def table_rows(name="digits"):
    with Path(f"runs/{name}/table.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def gaussian_of(*batches):
    moments = Moments()
    for batch in batches:
        moments.add(torch.as_tensor(batch))
    return moments.gaussian()


@functools.cache
def _colour():
    return settings_for("data.channels=3").data


def load_data(path, cache="cache", **changes):
    return prepare(_colour().model_copy(update={"path": path and Path(path).absolute(), **changes}), Path(cache))


def read_data(path, **changes):
    """The labelled pixels of a source and its class names, by the same route as `prepare` but with no cache."""
    origin = Origin(_colour().model_copy(update={"path": Path(path).absolute(), **changes}), Path("no/cache"))
    with origin.source() as source:
        images = list(origin.converted(source, range(source.size)))
    assert [image.problem for image in images if image.problem] == []
    return sorted((image.label, image.pixels) for image in images), source.labels.names


def pairs(images, labels):
    """A set of labelled images, whatever their order."""
    return sorted((int(label), image.tobytes()) for image, label in zip(images, labels, strict=True))
