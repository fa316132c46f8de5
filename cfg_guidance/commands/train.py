"""`cfg train`"""

from dataclasses import replace
from pathlib import Path

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.prepare import prepare
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import Hardware, announce, choose_hardware
from cfg_guidance.runtime.records import CheckpointRecord
from cfg_guidance.runtime.store import Run, cache_folder
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.loop import train
from cfg_guidance.training.recipe import recipe_of, refuse_other_data, resumable
from cfg_guidance.training.trained import dataset_of, last_data_path, remember


def run(settings: Settings) -> None:
    hardware = choose_hardware(settings, settings.train.precision)
    announce(settings, hardware)
    train_all(settings, hardware)


def train_all(settings: Settings, hardware: Hardware, *, forget: bool = False) -> None:
    """With `forget`, the runs remember this command's settings alone, and not those of earlier ones."""
    runs = {p_uncond: Run.at(settings, p_uncond) for p_uncond in settings.p_uncond}
    # Every run is checked before the first one starts, which may take weeks.
    found = {run: resumable(run, settings) for run in runs.values()}
    dataset, data_path = _shared_data({run: start.record for run, start in found.items() if start}, settings)
    say(f"Data: {dataset.summary.describe()}")
    for p_uncond, run in runs.items():
        with run.training_lock():
            start = found[run]
            if run.checkpoints()[:1] != ([start.path] if start else []):  # Another process trained it meanwhile.
                start = resumable(run, settings)
            recipe = (
                start.record.recipe if start else recipe_of(settings, p_uncond, dataset.summary, hardware.precision)
            )
            refuse_other_data(run, recipe.data, dataset.summary)
            remember(run, settings, data_path, afresh=forget or not start)
            if start and start.record.step == settings.train.steps:
                say(f"p_uncond={spell(p_uncond)}: already trained for {start.record.step:,} steps")
            else:
                train(run, recipe, start, dataset, settings, replace(hardware, bf16=recipe.train.precision == "bf16"))


def _shared_data(started: dict[Run, CheckpointRecord], settings: Settings) -> tuple[Dataset, Path | None]:
    """With no data.path, runs go on with the data they had, and new ones take that of the runs beside them."""
    siblings = [run for run in Run.all_in(settings.runs_dir / settings.name) if run.checkpoints()]
    path = settings.data.path or (None if settings.was_typed("data.public") else last_data_path(started or siblings))
    if started and not settings.data.path:
        dataset = dataset_of(*next(iter(started.items())), settings)
    else:
        dataset = prepare(settings.data.model_copy(update={"path": path}), cache_folder(settings))
    for run, record in started.items():
        refuse_other_data(run, record.recipe.data, dataset.summary)
    return dataset, path
