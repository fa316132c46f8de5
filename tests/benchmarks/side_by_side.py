"""Times contenders side by side, each in a process of its own, a few steps into a full-length job."""

import contextlib
import io
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from typing import NamedTuple
from unittest.mock import patch

import psutil
import torch
import torch.nn.functional as F
from helpers import job_for

from cfg_guidance import cli
from cfg_guidance.diffusion.objectives.epsilon import Epsilon
from cfg_guidance.models.definition import Predictor
from cfg_guidance.runtime.device import choose_hardware
from cfg_guidance.sampling.generate import draw
from cfg_guidance.sampling.job import SamplingJob
from cfg_guidance.settings.verbs import VERBS

SPAWN = multiprocessing.get_context("spawn")
HEADINGS = "   ÷ stock  ÷ tuned  of peak  start-up  compile   memory"
WARM_UP, FEWEST_TIMINGS, TIMED_SECONDS = 2, 3, {"cpu": 15, "cuda": 4}


class Result(NamedTuple):
    step_seconds: float
    start_up: float
    first_steps: float
    """What the warm-up took beyond its steps, which is mostly compiling."""
    peak_bytes: float


class Finished(BaseException):
    pass


class Clock:
    """Called before each step. After the warm-up it waits for its turn, times some steps, and ends the work."""

    def __init__(self, device, all_warm, turn):
        self.device, self.all_warm, self.turn = device, all_warm, turn
        # Waiting for a GPU at every step would hide how far the host runs ahead of it.
        self.stride, self.calls, self.times = 4 if device.type == "cuda" else 1, 0, []

    def __call__(self):
        if self.calls == 0:
            self.start_up = time.time() - psutil.Process().create_time()
            self.started = self.now()
        if self.calls == WARM_UP:
            self.warm_up = self.now() - self.started
            torch.cuda.empty_cache()
            self.all_warm.wait()
            self.turn.acquire()
        if self.calls >= WARM_UP and (self.calls - WARM_UP) % self.stride == 0:
            self.times.append(self.now())
            if len(self.times) > FEWEST_TIMINGS and self.times[-1] - self.times[0] > TIMED_SECONDS[self.device.type]:
                raise Finished
        self.calls += 1

    def now(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def before(self, step):
        return lambda *args: self() or step(*args)

    def at_each_sampling_step(self):
        guided = SamplingJob.guided

        def timed(job, context, finite=False):  # Only a rehearsal checks every value.
            return guided(job, context, finite=True) if finite else self.before(guided(job, context))

        return patch.object(SamplingJob, "guided", timed)

    def result(self):
        step = statistics.median(b - a for a, b in pairwise(self.times)) / self.stride
        on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = torch.cuda.max_memory_allocated() if self.device.type == "cuda" else on_host
        return Result(step, self.start_up, max(0, self.warm_up - WARM_UP * step), peak)


def own_keys(line, verb):
    return " ".join(word for word in line.split() if "=" not in word or VERBS[verb].takes(word.partition("=")[0]))


def command(line):
    with contextlib.redirect_stdout(io.StringIO()):
        cli.dispatch([verb := line.split()[0], *own_keys(line.partition(" ")[2], verb).split()])


def sample_from(peer, batch, w):
    """Inside our sampler, so that only the networks differ."""
    for _ in draw(Predictor(peer, Epsilon()), job_for(T=256, w=w), torch.arange(10**6) % 10, batch):
        pass


def apart(function, *arguments):
    """In a process of its own, so that it leaves nothing in memory."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def race(work, contenders, device, *arguments):
    """Of work(contender, *arguments, clock). For a GPU, all compile at once and then take turns to be timed."""
    workers = len(contenders) if device.type == "cuda" else 1
    with SPAWN.Manager() as manager, ProcessPoolExecutor(workers, SPAWN, max_tasks_per_child=1) as pool:
        clock = Clock(device, manager.Barrier(workers), manager.Lock())
        futures = {contender: pool.submit(_measure, work, contender, arguments, clock) for contender in contenders}
        return {contender: future.result() for contender, future in futures.items()}


def _measure(work, contender, arguments, clock):
    try:
        work(contender, *arguments, clock)
    except Finished:
        return clock.result()
    except BaseException:
        clock.all_warm.abort()
        raise
    finally:
        if clock.times:
            clock.turn.release()


def peaks(hardware):
    """Operations a second, of the best of several large convolutions and matrix products."""
    like = {"device": hardware.device, "dtype": torch.bfloat16 if hardware.bf16 else torch.float32}
    clock, scale = Clock(hardware.device, None, None), 16 if hardware.device.type == "cuda" else 1
    choose_hardware(hardware.device.type, hardware.precision)  # For its allocator, and its rule on TF32.

    def rate(operations, function, *inputs):
        times = [clock.now()] + [(function(*inputs), clock.now())[1] for _ in range(20)]
        return operations / min(b - a for a, b in pairwise(times))

    def convolution(channels, side):
        shapes = (8 * scale, channels, side, side), (channels, channels, 3, 3)
        x, weight = (torch.randn(shape, **like).contiguous(memory_format=torch.channels_last) for shape in shapes)
        return rate(2 * 9 * channels * x.numel(), F.conv2d, x, weight, None, 1, 1)

    def product(side):
        return rate(2 * side**3, torch.mm, *torch.randn(2, side, side, **like))

    return max(convolution(192, 64), convolution(384, 32)), max(product(1024 * scale), product(2048 * min(scale, 4)))


def show(title, unit, count, results, stock, tuned, at_peak):
    """`count` is the units in a step, and `at_peak` their rate if the hardware ran at its peak."""
    fastest_tuned = min(results[contender].step_seconds for contender in tuned)
    print(f"\n{title:26}{unit:>10}{HEADINGS}")
    for contender, (step, start_up, first_steps, peak) in results.items():
        print(
            f"{contender:26}{count / step:10.4g}{results[stock].step_seconds / step:10.2f}{fastest_tuned / step:9.2f}"
            f"{count / step / at_peak:9.0%}{start_up:8.0f} s{first_steps:7.0f} s{peak / 1e9:6.1f} GB",
            flush=True,
        )
