"""The memory and disk that training needs, checked before any of it starts."""

import math

from cfg_guidance.errors import UserError
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.disk import bytes_in, require_disk
from cfg_guidance.runtime.files import PARTIAL
from cfg_guidance.training.retention import BYTES_A_WEIGHT, KEPT
from cfg_guidance.training.run import Starts, Training, steps_left


def batch_share(training: Training, rank_count: int) -> int:
    if rank_count > (batch_size := training.options.batch_size):
        raise UserError(f"{rank_count} ranks cannot share train.batch_size={batch_size}. Use fewer")
    return math.ceil(batch_size / rank_count)


def checkpoint_bytes(starts: Starts) -> dict[Training, int]:
    """Beyond what is there: each run fills up to those it keeps, and one more is written before any is pruned."""
    unfinished, needed = [each for each, start in starts.items() if steps_left(each, start)], {}
    for each in unfinished:
        files = KEPT - len(each.run.checkpoints()[:KEPT]) + 1 / len(unfinished) + 1 / 4  # A guide is a quarter of one.
        step = start.record.step if (start := starts[each]) else 0
        files += sum(step < kept < each.options.steps for kept in each.options.kept_steps)
        leftovers = bytes_in(each.run.folder, f"checkpoints/{PARTIAL}*/*")
        needed[each] = max(0, int(files * BYTES_A_WEIGHT * each.definition.footprint.weights) - leftovers)
    return needed


def check_training_memory(starts: Starts, hardware: Hardware, rank_count: int) -> None:
    for each, start in starts.items():
        if steps_left(each, start):
            memory.micro_batch(
                each.definition.footprint, hardware, batch_share(each, rank_count), each.options.micro_batch
            )


def check_training(starts: Starts, hardware: Hardware, rank_count: int) -> None:
    check_training_memory(starts, hardware, rank_count)
    require_disk(next(iter(starts)).run.folder, sum(checkpoint_bytes(starts).values()), "saving the checkpoints")
