"""Where a table stands: its inputs, checked, and how much of each stage is done. It does none of the work."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from cfg_guidance.data.cache import Dataset
from cfg_guidance.data.convert import refuse_unreadable
from cfg_guidance.data.journal import Journal
from cfg_guidance.data.options import DataOptions
from cfg_guidance.data.prepare import Origin
from cfg_guidance.data.selection import find_data, refuse_other_data
from cfg_guidance.evaluation.cell import ScoredWeights, cells_samples, results_of
from cfg_guidance.evaluation.extractor import ExtractorContext
from cfg_guidance.evaluation.extractors.loading import load_extractor
from cfg_guidance.evaluation.reference import RealImages, Reference, holds_statistics, reference_bytes, statistics_in
from cfg_guidance.evaluation.scoring import yardstick_of
from cfg_guidance.evaluation.sweep import CELLS_IN_FLIGHT, KEEPING, cell_bytes
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.fetching import at_hand, fetched
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.disk import require_disk
from cfg_guidance.runtime.fields import Location, name_of
from cfg_guidance.sampling.class_shares import shares_of
from cfg_guidance.sampling.generator import count_passes, rehearse_all
from cfg_guidance.sampling.guides import Guide, load_guide
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.sampling.usage import Usage
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.shards import items_saved
from cfg_guidance.training.run import Starts, Training, steps_left
from cfg_guidance.workflows.parts import guide_of, hardware_for, opener_of, sampling_hardware, scoring_precision
from cfg_guidance.workflows.planning.needs import check_training_memory, checkpoint_bytes
from cfg_guidance.workflows.scorers import further_metric, refuse_unscorable, scoring_jobs

TRIED_PICTURES = 200


@dataclass(frozen=True)
class Images:
    """A set of images, in the cache or still to be prepared."""

    name: str
    count: int
    class_sizes: list[int]
    data: DataOptions
    dataset: Dataset | None
    left: int = 0
    seconds_each: float = 0
    """To prepare an image on one core, as the first few took."""
    problems: list[str] = field(default_factory=list)

    @classmethod
    def cached(cls, dataset: Dataset, data: DataOptions) -> "Images":
        return cls(dataset.summary.source, dataset.summary.images, dataset.class_sizes, data, dataset)

    @classmethod
    def at(cls, origin: Origin) -> "Images":
        if dataset := origin.cached():
            return cls.cached(dataset, origin.data)
        with origin.source() as source:
            started = time.perf_counter()
            tried = list(origin.converted(source, range(min(TRIED_PICTURES, source.size))))
            seconds = (time.perf_counter() - started) / max(len(tried), 1)
        row_bytes = origin.data.image_values
        left = source.size - Journal.rows_in(origin.scratch, origin.stamp, row_bytes)
        problems = [image.problem for image in tried if image.problem]
        sizes = np.bincount(source.labels.numbers).tolist()
        return cls(origin.name, source.size, sizes, origin.data, None, left, seconds, problems)

    @property
    def classes(self) -> int:
        return len(self.class_sizes)

    @property
    def bytes_left(self) -> int:
        return self.left * self.data.image_values


@dataclass(frozen=True, eq=False)
class Column:
    """One model of the table, and its cells."""

    settings: Settings
    definition: Definition
    hardware: Hardware
    """For sampling."""
    finished: ScoredWeights | None
    """If it and its guide have no training or downloading left."""
    guide: Guide | None
    usage: dict[SamplingJob, Usage]


def student_steps_left(settings: Settings) -> int:
    if not settings.trains_student:
        return 0
    newest = settings.run.student(settings.train.steps).newest_record()
    return max(0, settings.student.steps_after(settings.train.steps) - (newest.step if newest else 0))


class TableProgress:
    def __init__(self, runs: list[Settings], starts: Starts, hardware: Hardware):
        """A lone model has no `starts`, and may have no data."""
        self.settings, self.hardware, self.cache = runs[0], hardware, runs[0].cache
        self.starts, self.data = starts, None
        if starts:
            self.data = data = self._training_data()
            models = (each for each in zip(runs, starts, strict=True) if each[0].kind == "unet")
            self.columns = [self._trained_column(*each, data) for each in models]
        else:
            if self.settings.data.path or self.settings.data.public:
                self.data = Images.at(Origin(self.settings.data, self.cache, need_labels=False))
            self.columns = [self._lone_column()]
        self.definition, self.real = self.columns[0].definition, self._real_images()
        self.labelled = self.data or self.real
        """What the small classifier learns from."""
        shape, classes = self.definition.image_shape, self.definition.labels
        context = ExtractorContext(
            hardware.device, shape, lambda: self.labelled.dataset if self.labelled else None, self.cache, classes
        )
        self.extractor, self.metric = (
            load_extractor(self.settings.components["extractor"], context),
            further_metric(self.settings),
        )
        self.classifier_left, self.reference = not self.extractor.summary.digest, self._reference()

    def check_inputs(self) -> None:
        for images in self.unprepared:
            refuse_unreadable(images.problems, images.data)
        if self.data and self.data.dataset:
            self.data.dataset.verify()

    def check_memory(self) -> None:
        settings = self.settings
        check_training_memory(self.starts, self.hardware, settings.ranks)
        for each in self.columns:
            memory.sample_batch(each.definition.footprint, each.hardware, settings.num_samples, settings.sample_batch)

    def check_disk(self) -> None:
        stages = [
            *checkpoint_bytes(self.starts).values(),
            *self.downloads.values(),
            self.reference_bytes,
            *self.cell_bytes.values(),
        ]
        needed = sum(stages) + sum(images.bytes_left for images in self.unprepared)
        require_disk(self.settings.runs_dir, needed, "the rest of the table" + KEEPING * self.settings.keep_samples)

    @property
    def unprepared(self) -> list[Images]:
        sets = [self.data, *([self.real] if self.real and self.real is not self.data else [])]
        return [images for images in sets if images and not images.dataset]

    @property
    def downloads(self) -> dict[str, int]:
        """The files that are not here yet, each with its size as far as that can be told."""
        settings, guide = self.settings, self.columns[0].guide
        networks = {settings.checkpoint: self.definition, guide and guide.path: guide and guide.model.definition}
        sizes = {source: 4 * each.footprint.weights for source, each in networks.items() if source and each}
        sizes |= {settings.reference: 0} if settings.reference else {}
        return {name_of(source): size for source, size in sizes.items() if not at_hand(source)}

    @property
    def passes(self) -> int:
        """Of all the cells, done or not."""
        return sum(count_passes(column.usage) for column in self.columns)

    @cached_property
    def cells_left(self) -> dict[Column, dict[SamplingJob, int]]:
        """For each column that has unscored cells, how many samples each of those has still to draw."""
        left: dict[Column, dict[SamplingJob, int]] = defaultdict(dict)
        for column in self.columns:
            run, weights = column.settings.run, column.finished
            for job in column.usage:
                count, folder = (
                    job.sampling.num_samples,
                    weights and run.samples_folder(job.sampling, weights.weights_digest),
                )
                if weights and self.reference:
                    results = results_of(run, job, weights, yardstick_of(self.extractor, self.reference), self.metric)
                    if all(path.exists() for path in results):
                        continue
                    folder = cells_samples(run, job, weights, results, keep=column.settings.keep_samples)
                left[column][job] = count - (items_saved(folder, count) if folder else 0)
        return dict(left)

    @property
    def reference_left(self) -> int:
        """Real images that have still to go through the extractor."""
        if not self.cells_left:
            return 0
        if self.reference:
            job = next(iter(self.columns[0].usage)).sampling
            shares = shares_of(job.class_shares, self.definition.labels, self.data.class_sizes if self.data else None)
            return self.reference.images_left(job.num_samples, shares)
        return self.real.count + self.settings.num_samples if self.real else 0

    @property
    def reference_bytes(self) -> int:
        return reference_bytes(self.reference_left, self.extractor.dimensions)

    @property
    def cell_bytes(self) -> dict[Column, int]:
        """Samples that are not kept take their room once, in the first column."""
        return {
            column: cell_bytes(
                list(left.values()),
                column.settings.num_samples,
                column.settings.data.image_values,
                at_once=None if column.settings.keep_samples else 0 if number else CELLS_IN_FLIGHT,
            )
            for number, (column, left) in enumerate(self.cells_left.items())
        }

    def _training_data(self) -> Images:
        training, start = next(iter(self.starts.items()))
        found = find_data(training.data, start.record if start else None, training.run.folder)
        data = Images.at(found) if isinstance(found, Origin) else Images.cached(found, self.settings.data)
        for each, start in self.starts.items():
            if data.dataset and each.data.reread:
                refuse_other_data(each.run.folder, start.record if start else None, data.dataset.summary)
        return data

    def _trained_column(self, settings: Settings, training: Training, data: Images) -> Column:
        start, rule, guide, finished = self.starts[training], settings.components["guidance"], None, None
        recipe = start.record.recipe if start else None
        definition = training.definition_for(data.classes, recipe)
        needed = [each for each in self.starts if each is training or each.definition.kind == "classifier"]
        is_trained = not any(steps_left(each, self.starts[each]) for each in needed)
        if start and is_trained and not student_steps_left(settings):
            model = Pretrained.of(start, settings.catalogue)
            guide, finished = guide_of(settings, model), ScoredWeights.of(settings.run, model)
        elif settings.guide:
            guide = load_guide(rule, settings.guide, opener_of(settings), definition, None)
        trained_in = recipe.train.precision if recipe else training.options.precision
        hardware = hardware_for(settings, scoring_precision(settings, trained_in))
        jobs = scoring_jobs(settings, hardware.precision, definition, guide, data.class_sizes)
        usage = rehearse_all(jobs, definition, hardware.device, has_null=training.p_uncond > 0)
        return Column(settings, definition, hardware, finished, guide, usage)

    def _lone_column(self) -> Column:
        settings = self.settings
        model = opener_of(settings, downloads=False).open("checkpoint", cast(Location, settings.checkpoint), "unet")
        refuse_unscorable(settings, model)
        guide, hardware = guide_of(settings, model, downloads=False), sampling_hardware(settings, model)
        sizes = self.data.class_sizes if self.data and model.definition.classes else model.class_sizes
        jobs = scoring_jobs(settings, hardware.precision, model.definition, guide, sizes)
        usage = rehearse_all(jobs, model.definition, hardware.device, has_null=model.has_null_class)
        finished = ScoredWeights.of(settings.run, model) if model.weights else None
        return Column(settings, model.definition, hardware, finished, guide, usage)

    def _real_images(self) -> Images | None:
        """None if the reference is a file of statistics."""
        if not (source := self.settings.reference):
            return self.data
        if not at_hand(source) or holds_statistics(path := fetched(source)):
            return None
        return Images.at(Origin(self.settings.data.model_copy(update={"path": path}), self.cache, need_labels=False))

    def _reference(self) -> Reference | None:
        if self.real:
            return RealImages(self.real.dataset, self.extractor, self.cache) if self.real.dataset else None
        source = cast(Location, self.settings.reference)
        return (
            statistics_in(fetched(source), self.settings.data, self.extractor, self.cache) if at_hand(source) else None
        )
