"""The cells of trained runs: which are done, and scoring the rest."""

from dataclasses import dataclass
from pathlib import Path

from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.cell import score_cell
from cfg_guidance.evaluation.choice import load_extractor
from cfg_guidance.evaluation.extractor import Extractor
from cfg_guidance.evaluation.reference import RealImages, Reference, load_reference
from cfg_guidance.evaluation.sampler import Sampler, count_passes, sampling_jobs
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.device import Hardware, choose_hardware
from cfg_guidance.runtime.records import Cell, Sampling
from cfg_guidance.runtime.store import cache_folder
from cfg_guidance.settings import Settings, spell
from cfg_guidance.training.trained import TrainedRun, data_settings_of, dataset_of


@dataclass(frozen=True)
class Work:
    """The cells asked of one run, and what scoring them needs."""

    trained: TrainedRun
    hardware: Hardware
    extractor: Extractor
    reference: Reference
    paths: dict[Sampling, Path]

    def pending(self) -> list[Sampling]:
        return [job for job, path in self.paths.items() if not path.exists()]


def sweep(runs: list[TrainedRun]) -> None:
    # All that can be refused is refused here, before the first cell, which may take hours.
    works = [_gather(trained) for trained in runs]
    # The runs share compiled code, so it is the whole sweep that has to pay for it.
    passes = sum(count_passes(work.pending()) for work in works)
    for work in works:
        _score(work, passes)


def scoring_jobs(settings: Settings, hardware: Hardware, p_uncond: float) -> list[Sampling]:
    if settings.num_samples < 2:
        raise UserError("num_samples=1 has no covariance, and so no FID. Use 2 or more; the paper uses 50000")
    return sampling_jobs(settings, hardware, p_uncond)


def _gather(trained: TrainedRun) -> Work:
    run, record, settings = trained.run, trained.checkpoint.record, trained.settings
    hardware = choose_hardware(settings, settings.precision)
    jobs = scoring_jobs(settings, hardware, record.recipe.p_uncond)
    dataset = dataset_of(run, record, settings)
    extractor = load_extractor(settings, hardware.device, lambda: dataset)
    if settings.reference:
        reference = load_reference(settings.reference, data_settings_of(record, settings), extractor, settings)
    else:
        reference = RealImages(dataset, extractor, cache_folder(settings))
    paths = {job: run.cell_path(job, record, extractor.summary, reference.summary) for job in jobs}
    return Work(trained, hardware, extractor, reference, paths)


def _score(work: Work, passes: int) -> None:
    checkpoint, settings, pending = work.trained.checkpoint, work.trained.settings, work.pending()
    record = checkpoint.record
    say(f"p_uncond={spell(record.recipe.p_uncond)} at step {record.step:,}, scored by {work.extractor.summary.name}")
    for job, path in work.paths.items():
        if job not in pending:
            _report(Cell.read(path), "done before")
    if pending:
        _ = work.reference.measured  # Now, so that a fault in it shows before the sampling.
        sampler = Sampler(checkpoint, settings, work.hardware, passes)
        for job in pending:
            cell = score_cell(work.paths[job], sampler, job, work.extractor, work.reference, settings)
            _report(cell, f"{cell.seconds:.0f} s")


def _report(cell: Cell, note: str) -> None:
    job = cell.sampling
    score = cell.scores.inception_score
    scores = f"FID {cell.scores.fid:7.2f}  IS {'-' if score is None else f'{score:.2f}':>6}"
    say(f"  w={spell(job.w):4} T={job.T} seed={job.seed}  {scores}  ({note})")
