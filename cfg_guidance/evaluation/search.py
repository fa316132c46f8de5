"""The search for the best w, run on trained models. Its samples are the first of those that a sweep would draw."""

import shutil
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from cfg_guidance.evaluation.cell import Scorer
from cfg_guidance.evaluation.extractor import batched
from cfg_guidance.evaluation.successive_halving import BUDGET, JACKKNIFE_GROUPS, ROUNDS, successive_halving
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.locks import locked
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.sampling.generator import SampleReader, samples_place
from cfg_guidance.store.cells import SearchRecord
from cfg_guidance.store.folders import content_key
from cfg_guidance.store.shards import Shards

FEWEST_SAMPLES = int(4 * JACKKNIFE_GROUPS / ROUNDS[0])


def search(scorer: Scorer) -> None:
    scorer.announce()
    path = scorer.run.search_path(content_key(sorted(scorer.results(job)[0].name for job in scorer.generator.jobs)))
    # Two commands take turns, since samples that are not kept go when the first has finished.
    with locked(path.with_suffix(".lock")) if ranks.FIRST and not path.exists() else nullcontext():
        if not ranks.from_first(path.exists):
            _run(scorer, path)
    if ranks.FIRST:
        _report(SearchRecord.read(path))


def _run(scorer: Scorer, path: Path) -> None:
    jobs, run, weights = {job.sampling.w: job for job in scorer.generator.jobs}, scorer.run, scorer.weights
    whole, real = scorer.generator.jobs[0].sampling.num_samples, scorer.reference.measured.gaussian
    needed = int(BUDGET * whole * len(jobs) * weights.image_values)
    ranks.from_first(lambda: require_disk(run.folder, needed, "the search"))
    scorer.generator.passes = int(BUDGET * scorer.generator.passes)
    known, unkept = (
        {w: torch.empty(0, scorer.extractor.dimensions) for w in jobs},
        run.shards_of(weights.step) / f"search_{path.stem}",
    )

    def measure(shards: Shards, first: int) -> Tensor:
        images = islice((image for pixels in SampleReader(shards) for image in pixels.numpy()), first, None)
        return scorer.extractor.tally(batched(images, scorer.extractor.batch_size))["pooled"]

    def features(w: float, count: int) -> Tensor:
        first, job = len(known[w]), jobs[w]
        kept = run.samples_folder(job.sampling, weights.weights_digest)
        folder = samples_place(kept, unkept / kept.name, count, keep=scorer.keep_samples)
        shards = scorer.generator.shards(folder, job, scorer.labels(job), count)
        shards.fill(wait=True)
        known[w] = torch.cat([known[w], ranks.from_first(partial(measure, shards, first)).view(count - first, -1)])
        return known[w]

    result = successive_halving(list(jobs), features, real, whole, agreed=ranks.from_first)
    scorer.generator.release()
    if ranks.FIRST:
        SearchRecord(
            best=jobs[result.best].sampling,
            tied=result.tied,
            unfinished=result.unfinished,
            standings=sorted((w, each.samples, each.fid) for w, each in result.standings.items()),
            extractor=scorer.extractor.summary,
            weights_digest=weights.weights_digest,
        ).write(path)
        shutil.rmtree(unkept, ignore_errors=True)


def _report(record: SearchRecord) -> None:
    ends = {
        "best": [record.best.w],
        "tied": record.tied,
        "behind, though not clearly, and left for lack of samples": record.unfinished,
    }
    for w, samples, fid in record.standings:
        end = next((how for how, ws in ends.items() if w in ws), "clearly behind")
        say(f"  w={spell(w):4} {samples:7,} samples  FID about {fid:7.2f}  {end}")
    spent, whole = sum(samples for _, samples, _ in record.standings), record.best.num_samples * len(record.standings)
    say(f"Best: w={spell(record.best.w)}. That took {spent:,} samples, {spent / whole:.0%} of a sweep's.")
