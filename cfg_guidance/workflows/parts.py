"""From settings to the parts that the layers below take."""

import shlex
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.data.selection import load_data
from cfg_guidance.errors import UserError
from cfg_guidance.models.checkpoint import Checkpoint, newest_checkpoint
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.opening import Opener
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say, say_once
from cfg_guidance.runtime.device import Hardware, choose_hardware
from cfg_guidance.runtime.fields import Precision
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.class_shares import choose_shares
from cfg_guidance.sampling.guides import Guide, default_guide, load_guide, student_in
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.classes import pair_classes
from cfg_guidance.store.folders import RUN_NAME, Run, place_of


def hardware_for(settings: Settings, precision: Precision) -> Hardware:
    return choose_hardware(settings.device, precision, settings.compile)


def scoring_precision(settings: Settings, trained_in: Precision) -> Precision:
    """By default the run's own, so that its table is one table on any machine."""
    return trained_in if settings.precision == "auto" else settings.precision


def sampling_hardware(settings: Settings, model: Pretrained) -> Hardware:
    return hardware_for(
        settings, scoring_precision(settings, model.record.recipe.train.precision if model.record else "auto")
    )


def announce(settings: Settings, hardware: Hardware) -> None:
    """The first line of a command's output."""
    others = f", the first of {ranks.COUNT} ranks" if ranks.COUNT > 1 else ""
    say(f"Experiment {settings.experiment} on {hardware.name}{others}, {hardware.precision}")
    for note in settings.notes:
        say_once(note)
    is_alone = hardware.device.type == "cuda" and settings.ranks == 1 and ":" not in settings.device
    if is_alone and (gpus := torch.cuda.device_count()) > 1:
        say(f"This uses one of the {gpus} GPUs here. devices={gpus} shares training and sampling between all")


def opener_of(settings: Settings, *, downloads: bool = True) -> Opener:
    return Opener(settings.catalogue, settings.reading, settings.opened, downloads)


def models_of(runs: list[Settings]) -> list[Pretrained]:
    """The one that checkpoint= names, or else each run's. The first rank looks, so that all see the same ones."""
    if checkpoint := runs[0].checkpoint:
        return [opener_of(runs[0]).open("checkpoint", checkpoint, "unet")]
    if missing := [each.run for each in runs if not each.run.checkpoints()]:
        first, wanted = runs[0], f"p_uncond={','.join(dict.fromkeys(spell(run.p_uncond) for run in missing))}"
        if missing[0].record_path.exists():
            raise UserError(
                f"{first.folder} has no checkpoint for {wanted} yet. Let its training run, or start it again"
            )
        place = [f"{key}={value}" for key, value in place_of(first.folder, first.experiment).items()]
        command = shlex.join(["cfg", "train", *place, wanted]) + " data.path=…" * (
            not first.data.public and not first.data.path
        )
        others = [each.name for each in sorted(first.runs_dir.glob("*/")) if each != first.folder and Run.all_in(each)]
        advice = f"Train one first: {command}"
        if others and not first.folder.exists():
            advice = f"To use the runs that you have, add {shlex.quote(f'name={others[0]}')}\n{advice}"
        raise UserError(f"{first.folder} has no trained model with {wanted}. {advice}")

    def find(settings: Settings) -> Checkpoint:
        if settings.step is None:
            return newest_checkpoint(settings.run, Checkpoint.averages)
        return Checkpoint.open(settings.run.checkpoint_path(settings.step))

    found = zip(ranks.from_first(lambda: list(map(find, runs))), runs, strict=True)
    return [Pretrained.of(each, settings.catalogue).decoded_by(settings.vae) for each, settings in found]


def refuse_unknown_null(model: Pretrained) -> None:
    """Before any measurement, which would count samples of the null class as those of a real one."""
    if model.null_is_unknown:
        raise UserError(
            f"{model.summary.name} does not say whether the last of its {model.definition.classes:,} class rows is the "
            "null one. Add null_class=true or null_class=false"
        )


def data_of(settings: Settings, model: Pretrained) -> Dataset | None:
    """A lone model needs none. Any that it is given must have its classes, in its order."""
    if not settings.checkpoint:
        return load_data(settings.data_choice, model.record, settings.run.folder)
    if not (settings.data.path or settings.data.public):
        return None
    dataset, classes = prepare(settings.data, settings.cache, need_labels=bool(model.definition.classes)), model.classes
    if classes.size and pair_classes(dataset.classes, classes, model.summary.name) != list(range(classes.size)):
        raise UserError(
            f"{dataset.summary.describe()} does not have the {classes.size:,} classes of {model.summary.name}. To "
            "score against those images, give them as reference="
        )
    return dataset


def guide_of(settings: Settings, model: Pretrained, *, downloads: bool = True) -> Guide | None:
    rule, path = settings.components["guidance"], settings.guide
    if rule.traits.get("_guide_") == "student" and model.record:
        named = path or settings.checkpoint or settings.run.folder
        if isinstance(named, Path) and (run := _run_at(named)):
            path = student_in(run, model.record)
    elif not path and not settings.checkpoint and model.record:
        path = default_guide(rule, settings.run, model.record.step)
    return load_guide(rule, path, opener_of(settings, downloads=downloads), model.definition, model, settings.run)


def _run_at(path: Path) -> Run | None:
    """The model's run that has this folder or this checkpoint."""
    folder = path.parents[1] if path.parent.name == "checkpoints" else path
    return Run(folder) if RUN_NAME.fullmatch(folder.name) else None


def sampling_jobs(
    settings: Settings,
    precision: str,
    model: Definition,
    guide: Guide | None,
    class_sizes: Sequence[int] | None,
    weights: Sequence[float] = (),
) -> list[SamplingJob]:
    """One for each combination of seed, T and w."""
    if settings.vae and not model.encoding.is_latent:
        raise UserError("vae= is for a model of latents, and this one makes pixels. Leave it out")
    shared = {
        key: getattr(settings, key) for key in ("num_samples", "threshold", "interval", "rescale", "guided_channels")
    }
    shared |= {
        "apg": dict(settings.apg),
        "guide": guide and guide.summary,
        "precision": precision,
        "model_code": model.code,
        "clip": model.clips if settings.clip == "auto" else settings.clip,
        "vae": model.codec.summary,
    }
    shared["class_shares"] = choose_shares(settings.class_shares, class_sizes)
    parts = settings.components["guidance"], settings.components["sampler"], weights, model.spacing
    return [
        SamplingJob.of(*parts, **shared, w=w, T=T, seed=seed)
        for seed, T, w in product(settings.seed, settings.T, settings.w)
    ]
