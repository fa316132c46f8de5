"""The cells of trained runs: which are done, and scoring the rest."""

import shutil
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.cell import Scorer, score_cell
from cfg_guidance.evaluation.reference import reference_bytes
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.store.cells import Cell, MetricRecord, codes_behind
from cfg_guidance.store.folders import code_path, current_code
from cfg_guidance.store.records import FIRST_VERSION, CodeRecord
from cfg_guidance.store.shards import items_saved

# Unkept cells whose samples may be on disk at once: the ranks go on to the next while one of them scores the last.
CELLS_IN_FLIGHT = 2
KEEPING = ", with its samples kept (keep_samples=false keeps none),"


def sweep(scorers: list[Scorer]) -> None:
    ranks.from_first(lambda: _begin(scorers))
    # The runs share compiled code, so it is the whole sweep that has to pay for it. Finished cells count
    # too, so that a resumed sweep rounds as an unbroken one does.
    passes = sum(scorer.generator.passes for scorer in scorers)
    for scorer in scorers:
        scorer.generator.passes = passes
        _score(scorer)
        scorer.generator.release()


def cell_bytes(undrawn: Sequence[int], num_samples: int, image_values: int, *, at_once: int | None) -> int:
    """The most that more cells take on disk, given the samples that each lacks. `at_once` is None if all are kept."""
    samples = sum(sorted(undrawn, reverse=True)[:at_once])
    return samples * image_values + len(undrawn) * (8 * num_samples + 10 * image_values + 8192)


def _pending(scorer: Scorer) -> list[SamplingJob]:
    return [job for job in scorer.generator.jobs if not all(path.exists() for path in scorer.results(job))]


def _begin(scorers: list[Scorer]) -> None:
    needed, shared = 0, 0
    for scorer in scorers:
        if pending := _pending(scorer):
            count = pending[0].sampling.num_samples
            undrawn = [count - items_saved(scorer.samples(job).folder, count) for job in pending]
            at_once = None if scorer.keep_samples else CELLS_IN_FLIGHT
            own = cell_bytes(undrawn, count, scorer.weights.image_values, at_once=at_once)
            needed = needed + own if scorer.keep_samples else max(needed, own)
            real = scorer.reference.images_left(count, scorer.shares(pending[0]))
            shared = max(shared, reference_bytes(real, scorer.extractor.dimensions))
    require_disk(scorers[0].run.folder, needed + shared, "the sweep" + KEEPING * scorers[0].keep_samples)
    for scorer in scorers:
        _note_code(scorer)


def _note_code(scorer: Scorer) -> None:
    """A report may not import a component, so this is how it learns which cells are from older code."""
    used = {f"metrics {scorer.metric.name}": scorer.metric.record.code} if scorer.metric else {}
    for job in scorer.generator.jobs:
        used |= codes_behind(job.sampling, scorer.weights.recipe)
    folder = scorer.run.folder.parent
    noted = current_code(folder)
    if used := {part: code for part, code in used.items() if code != noted.get(part, FIRST_VERSION)}:
        with locked(code_path(folder).with_suffix(".lock")):
            CodeRecord(current=current_code(folder) | used).write(code_path(folder))


def _score(scorer: Scorer) -> None:
    pending = _pending(scorer)
    scorer.announce()
    for job in scorer.generator.jobs:
        if job not in pending:
            _report(scorer.results(job), "done before")
            shutil.rmtree(scorer.workplace(job), ignore_errors=True)  # If a kill came just then.
    if not pending:
        return
    # Now, so that every rank takes a share of the reference, and a fault in it shows before the sampling.
    _ = scorer.reference.measured, scorer.reference.floor(pending[0].sampling.num_samples, scorer.shares(pending[0]))
    samples = {job: scorer.samples(job) for job in pending}
    kept = {job: items_saved(shards.folder, shards.total) for job, shards in samples.items()}
    # First whatever nobody else is at, so that no rank idles. Then the wait for the others, or for their death.
    unreported = deque(pending)
    for wait, job in product([False, True], pending):
        results, write = scorer.results(job), partial(score_cell, scorer, job, samples[job])
        samples[job].finish(results, write, scorer.workplace(job), wait=wait)
        while unreported and all(path.exists() for path in scorer.results(unreported[0])):
            done = unreported.popleft()
            _report(scorer.results(done), f"{kept[done]:,} samples were there already" if kept[done] else None)
    if unreported:
        raise UserError(f"{scorer.workplace(unreported[0])} was removed while it was in use. Run this again")


def _report(results: list[Path], note: str | None) -> None:
    cell = Cell.read(results[0])
    job, score = cell.sampling, cell.scores.inception_score
    scores = f"FID {cell.scores.fid:7.2f}  IS {'-' if score is None else f'{score:.2f}':>6}"
    for more in map(MetricRecord.read, results[1:]):
        scores += f"  {more.metric.title or more.metric.name} {'-' if more.value is None else f'{more.value:.4g}'}"
    say(f"  w={spell(job.w):4} T={job.T} seed={job.seed}  {scores}  ({note or f'{cell.seconds:.0f} s'})")
