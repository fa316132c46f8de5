"""`cfg sample`"""

import math

import torch

from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.generate import balanced_labels
from cfg_guidance.evaluation.sampler import Sampler, count_passes, sampling_jobs
from cfg_guidance.reporting.grids import side_by_side, tile
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import announce, choose_hardware
from cfg_guidance.runtime.files import atomic
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.checkpoint import Checkpoint
from cfg_guidance.training.trained import trained_runs

# An experiment's own w and num_samples are meant for its table.
DEFAULTS = {"w": [1.0], "num_samples": 64}
LARGEST_GRID = 10_000


def run(settings: Settings) -> None:
    defaults = {key: value for key, value in DEFAULTS.items() if not settings.was_typed(key)}
    checkpoint, settings = _choose_checkpoint(settings)
    settings, record = settings.with_typed(defaults), checkpoint.record
    hardware = choose_hardware(settings, settings.precision)
    announce(settings, hardware)
    jobs = sampling_jobs(settings, hardware, record.recipe.p_uncond)
    if settings.out.suffix.lower() != ".png":
        raise UserError(f"out={settings.out} should end in .png")
    if len(jobs) * settings.num_samples > LARGEST_GRID:
        raise UserError(f"a grid holds at most {LARGEST_GRID:,} images. Lower num_samples")
    chosen = [_class_number(str(wanted), record.class_names) for wanted in settings.classes or []]

    sampler, panels = Sampler(checkpoint, settings, hardware, count_passes(jobs)), []
    for job in jobs:
        if chosen:
            labels = torch.tensor(chosen)[torch.arange(job.num_samples) % len(chosen)]
        else:
            labels = balanced_labels(job.num_samples, len(record.class_names), job.seed)
        pixels = torch.cat([batch.cpu() for batch in sampler.draw(job, labels)])
        panels.append(tile(pixels[labels.argsort(stable=True)].numpy(), math.ceil(math.sqrt(job.num_samples))))
    with atomic(settings.out) as partial:
        side_by_side(panels).save(partial)
    say(f"Wrote {settings.out}: p_uncond={spell(record.recipe.p_uncond)} at step {record.step:,}")


def _choose_checkpoint(settings: Settings) -> tuple[Checkpoint, Settings]:
    if settings.checkpoint:
        checkpoint = Checkpoint.open(settings.checkpoint)
        own = {"experiment": checkpoint.record.experiment, "T": [checkpoint.record.T], "v": checkpoint.record.v}
        return checkpoint, settings.with_typed({key: own[key] for key in own if key not in settings.typed})
    if len(settings.p_uncond) > 1:
        raise UserError("cfg sample draws from one model. Give one p_uncond")
    runs = trained_runs(settings)
    chosen = next((run for run in runs if run.checkpoint.record.recipe.p_uncond in settings.p_uncond), runs[0])
    return chosen.checkpoint, chosen.settings


def _class_number(wanted: str, names: list[str]) -> int:
    if wanted in names:
        return names.index(wanted)
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    raise UserError(
        f"classes={wanted} is no class of this model. Use 0 to {len(names) - 1}, or a name such as {names[0]}"
    )
