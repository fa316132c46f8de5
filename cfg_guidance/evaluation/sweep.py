"""The cells of trained runs: which are done, and scoring the rest."""

from cfg_guidance.data.cache import Dataset
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.cell import score_cell
from cfg_guidance.evaluation.classifier import load_classifier
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.inception import load_inception
from cfg_guidance.evaluation.reference import Reference
from cfg_guidance.evaluation.sampler import Sampler, sampling_jobs
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import Hardware, choose_hardware
from cfg_guidance.runtime.records import Cell, Sampling
from cfg_guidance.runtime.store import cache_folder
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.trained import TrainedRun, dataset_of


def sweep(trained: list[TrainedRun]) -> None:
    # Every run's request is checked before the first cell starts, which may take hours.
    hardware = [choose_hardware(each.settings, each.settings.precision) for each in trained]
    jobs = [
        scoring_jobs(each.settings, machine, each.checkpoint.record.recipe.p_uncond)
        for each, machine in zip(trained, hardware, strict=True)
    ]
    for work in zip(trained, jobs, hardware, strict=True):
        _sweep_run(*work)


def scoring_jobs(settings: Settings, hardware: Hardware, p_uncond: float) -> list[Sampling]:
    if settings.num_samples < 2:
        raise UserError("num_samples=1 has no covariance, and so no FID. Use 2 or more; the paper uses 50000")
    return sampling_jobs(settings, hardware, p_uncond)


def _sweep_run(trained: TrainedRun, jobs: list[Sampling], hardware: Hardware) -> None:
    run, record, settings = trained.run, trained.checkpoint.record, trained.settings
    dataset = dataset_of(run, record, settings)
    extractor = _load_extractor(settings, dataset, hardware)
    say(f"p_uncond={spell(record.recipe.p_uncond)} at step {record.step:,}, scored by {extractor.summary.name}")
    digests = {
        "weights": record.weights_digest,
        "extractor": extractor.summary.digest,
        "reference": dataset.summary.digest,
    }
    paths = {job: run.cell_path(job, **digests) for job in jobs}
    pending = [job for job in jobs if not paths[job].exists()]
    for job in jobs:
        if job not in pending:
            _report(Cell.read(paths[job]), "done before")
    if pending:
        sampler = Sampler(trained.checkpoint, pending, hardware, settings.sample_batch)
        reference = Reference(dataset, extractor, cache_folder(settings))
        for job in pending:
            cell = score_cell(paths[job], sampler, job, reference, settings)
            _report(cell, f"{cell.seconds:.0f} s")


def _load_extractor(settings: Settings, dataset: Dataset, hardware: Hardware) -> Extractor:
    if settings.extractor.network == "inception":
        return load_inception(settings.extractor.weights, hardware.device)
    return load_classifier(dataset, cache_folder(settings), hardware.device)


def _report(cell: Cell, note: str) -> None:
    job = cell.sampling
    say(
        f"  w={spell(job.w):4} T={job.T} seed={job.seed}  FID {cell.fid:7.2f}  IS {cell.inception_score:6.2f}  ({note})"
    )
