"""Made-up results, for the tests of reports."""

import functools
import itertools
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from helpers import recipe_for, settings_for
from PIL import Image

from cfg_guidance.reporting.contents import contents_of
from cfg_guidance.reporting.formats import to_markdown
from cfg_guidance.reporting.selection import Selection
from cfg_guidance.runtime.spelling import is_under
from cfg_guidance.store.cells import Cell, ExtractorSummary, ReferenceSummary, Sampling, Scores
from cfg_guidance.store.folders import Run, content_key

INCEPTION = ExtractorSummary(name="Inception", digest="6726825d", standard=True, choice="inception")
OTHER = ExtractorSummary(name="small classifier 12345678", digest="12345678", standard=False, choice="classifier")
VARIED = ["train", "model", "objective", "optimizer"]
MINUTES = itertools.count()


@functools.cache
def _settings(line):
    return settings_for(f"sampler=ancestral {line}")


@functools.cache
def _recipe(line):
    return recipe_for(line, classes=1000)


def _protocol(line):
    """Resolving settings is slow, so the keys that are only numbers in a record are put in afterwards."""
    keys = dict(word.split("=", 1) for word in line.split())
    numbers = {key: keys.pop(key) for key in ("p_uncond", "train.seed", "T", "seed", "num_samples") if key in keys}
    rest = " ".join(f"{key}={value}" for key, value in keys.items())
    settings, recipe = _settings(rest), _recipe(rest)
    train = recipe.train.model_copy(update={"seed": int(numbers.get("train.seed", recipe.train.seed))})
    recipe = recipe.model_copy(update={"train": train, "p_uncond": float(numbers.get("p_uncond", recipe.p_uncond))})
    changes = {key: [int(numbers[key])] for key in ("T", "seed") if key in numbers}
    changes["num_samples"] = int(numbers.get("num_samples", settings.num_samples))
    return settings.model_copy(update=changes), recipe


def write_cell(w, fid, score, line="", *, data=None, extractor=INCEPTION, weights=None, name=None, noise=None, cost=2):
    """A made-up result under the protocol that `line` gives, on all of ImageNet unless `data` says otherwise.

    The line's training keys name its run, as in an ablation. Each recipe and step has weights of its own by default.
    """
    settings, recipe = _protocol(line)
    summary = recipe.data.model_copy(update={"images": 1_281_167} | (data or {}))
    shared = {"guidance": settings.components["guidance"].record, "num_samples": settings.num_samples}
    shared["sampler"] = settings.components["sampler"].record
    margin = noise and 1.96 * float(np.linalg.norm(noise))
    minute = next(MINUTES)
    typed = dict(word.split("=", 1) for word in line.split())
    varied = {key: typed[key] for key in typed if is_under(key, VARIED) and key != "train.steps"}
    run = Run.at(Path("runs", name or settings.name), recipe.p_uncond, varied)
    path = run.folder / "cells" / f"w{w}_{minute:016}.json"
    Cell(
        experiment=settings.experiment,
        paper_table=settings.paper_table,
        layout=dict(settings.table),
        recipe=recipe.model_copy(update={"data": summary}),
        step=settings.train.steps,
        weights_digest=weights or content_key(recipe.as_keys(), settings.train.steps),
        sampling=Sampling(**shared, w=w, T=settings.T[0], seed=settings.seed[0], precision="bf16"),
        extractor=extractor,
        reference=ReferenceSummary(digest=summary.digest, description="all of it", recipe="area"),
        scores=Scores(
            fid=fid,
            fid_margin=margin,
            inception_score=score,
            inception_score_margin=margin,
            no_margin_because=None if margin else "64 features need at least 640 samples",
            samples_for_margin=None if margin else 640,
            sfid=None,
            precision=0.75,
            recall=w / 10,
            fid_floor=0.5,
        ),
        nfe=2 * settings.T[0],
        cost=cost * settings.T[0],
        preview_classes=["$\\bad{$", "b"],
        device="cpu",
        software={},
        seconds=1,
        finished=datetime(2000, 1, 1, tzinfo=UTC) + timedelta(minutes=minute),
    ).write(path)
    np.savez(path.with_suffix(".npz"), fid=noise or [], inception_score=noise or [])
    Image.new("L", (16, 8)).save(path.with_suffix(".png"))
    return path


def prose(output):
    """What was printed, without the folding of its lines."""
    return " ".join(output.split())


def contents(*names, **chosen):
    """What `cfg table` would say of these folders, without the time that its figures take."""
    folders = [Path("runs", name).absolute() for name in names or ["digits"]]
    return contents_of(folders, None, Selection(**chosen))


def all_tables(found):
    return [*(table for _, tables in found.panels for table in tables), *found.comparisons, *found.progress_tables]


def markdown(*names, **chosen):
    """Each table by its label."""
    return {table.label: to_markdown(table).replace("\\", "") for table in all_tables(contents(*names, **chosen))}
