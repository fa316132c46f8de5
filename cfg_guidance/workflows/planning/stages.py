"""The stages that a table has left, each with its passes, time and disk."""

import time
from typing import NamedTuple

import psutil
import torch
from joblib import cpu_count

from cfg_guidance.data.convert import WORTH_PROCESSES
from cfg_guidance.evaluation.extractors.classifier import steps_for
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import threads
from cfg_guidance.runtime.wording import count_of
from cfg_guidance.sampling.guides import relative_cost
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.training.monitor import PREVIEW_CLASSES, PREVIEW_ROWS, PREVIEW_T
from cfg_guidance.training.retention import BYTES_A_WEIGHT, KEPT
from cfg_guidance.training.run import steps_left
from cfg_guidance.training.student import STEP_COST
from cfg_guidance.workflows.planning.needs import checkpoint_bytes
from cfg_guidance.workflows.planning.progress import Column, TableProgress, student_steps_left
from cfg_guidance.workflows.planning.throughput import Throughput
from cfg_guidance.workflows.workers import worker_count


class Stage(NamedTuple):
    name: str
    done: str
    left: str
    passes: int = 0
    """Of the networks. A training image counts as one."""
    seconds: float = 0
    disk: int = 0


def estimate(table: TableProgress, scoring: TableProgress | None) -> list[Stage]:
    """`scoring` has the cells of one scoring while training."""
    ranks_asked, cores = table.settings.ranks, torch.get_num_threads()
    if table.hardware.device.type == "cuda" or ranks.LAUNCHED:
        return _stages(table, scoring, trainers=1, samplers=ranks_asked)
    if ranks_asked > 1:  # They would split this machine's cores.
        with threads(each := max(1, cores // ranks_asked)):
            at_once = min(ranks_asked, cores // each)
            return _stages(table, scoring, trainers=at_once / ranks_asked, samplers=at_once)
    if (size := worker_count(table)) > 1:
        with threads(1):
            unfinished = sum(bool(steps_left(*each)) for each in table.starts.items())
            return _stages(table, scoring, trainers=min(size, cores, unfinished), samplers=min(size, cores))
    return _stages(table, scoring, trainers=1, samplers=1)


def _stages(table: TableProgress, scoring: TableProgress | None, *, trainers: float, samplers: int) -> list[Stage]:
    """That many training steps, and that many batches of samples, go on at once at the speed that is timed."""
    throughput = Throughput(table)
    stages = [Stage("Start", "", "", seconds=time.time() - psutil.Process().create_time())]
    stages += [Stage(f"Download {name}", "", "1 file", disk=size) for name, size in table.downloads.items()]
    for images in table.unprepared:
        seconds = images.left * images.seconds_each / (cpu_count() if images.count > WORTH_PROCESSES else 1)
        stages.append(
            Stage(
                f"Prepare {images.name}",
                f"{images.count - images.left:,} images",
                f"{images.left:,} images",
                0,
                seconds,
                images.bytes_left,
            )
        )

    disks = checkpoint_bytes(table.starts)
    for training, start in table.starts.items():
        options, steps = training.options, steps_left(training, start)
        stage = Stage(f"Train {training.run.label}", count_of(options.steps - steps, "step"), count_of(steps, "step"))
        if steps:
            previews = steps // options.preview_every if options.preview_every else 0
            preview = min(table.definition.labels, PREVIEW_CLASSES) * PREVIEW_ROWS * PREVIEW_T * 2
            step = throughput.training_step(training) / (trainers if training.definition.kind == "unet" else 1)
            seconds = steps * step + (previews and previews * preview * throughput.sampling_pass(training.definition))
            stage = stage._replace(passes=steps * options.batch_size, seconds=seconds, disk=disks[training])
        stages.append(stage)
    for column in table.columns:
        if steps := student_steps_left(column.settings):
            teacher = next(each for each in table.starts if each.run == column.settings.run)
            seconds = steps * STEP_COST * throughput.training_step(teacher) / max(trainers, 1)
            disk = KEPT * BYTES_A_WEIGHT * teacher.definition.footprint.weights
            passes = steps * teacher.options.batch_size
            stages.append(Stage(f"Distil {teacher.run.label}", "", count_of(steps, "step"), passes, seconds, disk))
    if table.classifier_left and table.labelled:
        steps = steps_for(table.labelled.count)
        stages.append(Stage("Scoring classifier", "", count_of(steps, "step"), 0, steps * throughput.classifier_step))
    if real := table.reference_left:
        seconds = real * throughput.extracted_image / samplers
        stages.append(Stage("Reference", "", f"{real:,} images", 0, seconds, table.reference_bytes))

    for column in table.columns:
        left = table.cells_left.get(column, {})
        stage = Stage(
            f"Sweep {column.settings.run.label}",
            count_of(len(column.usage) - len(left), "cell"),
            count_of(len(left), "cell"),
        )
        if left:
            passes, seconds = _price(column, left, throughput)
            stage = stage._replace(passes=passes, seconds=seconds / samplers, disk=table.cell_bytes[column])
        stages.append(stage)
    for column in scoring.columns if scoring else []:
        newest = column.settings.run.newest_record()
        count = sum(step > (newest.step if newest else 0) for step in column.settings.train.scored_steps)
        passes, seconds = _price(column, dict.fromkeys(column.usage, column.settings.num_samples), throughput)
        left_over = count_of(count * len(column.usage), "cell")
        name = f"Progress of {column.settings.run.label}"
        stages.append(Stage(name, "", left_over, count * passes, count * seconds / samplers))
    return stages


def _price(column: Column, undrawn: dict[SamplingJob, int], throughput: Throughput) -> tuple[int, float]:
    """The passes and seconds of cells that have still to draw so many samples."""
    ratio = relative_cost(column.guide, column.definition)
    passes = round(sum(samples * column.usage[job].nfe for job, samples in undrawn.items()))
    seconds = len(undrawn) * column.settings.num_samples * throughput.extracted_image
    if cost := sum(samples * column.usage[job].cost(ratio) for job, samples in undrawn.items()):
        seconds += cost * throughput.sampling_pass(column.definition) + sum(undrawn.values()) * throughput.decoded_image
    return passes, seconds
