"""`make bench`: our guided sampling and training step beside diffusers' UNet2DModel of the same architecture.

Takes cfg's own key=value settings; the default is experiment=imagenet64. `sampling` or `training` runs that half.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import torch
from diffusers.models.attention_processor import Attention
from diffusers.models.resnet import ResnetBlock2D
from helpers import perturb, recipe_for, settings_for
from peer import as_model, peer_of

from cfg_guidance.diffusion.loss import denoising_loss
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.pixels import from_uint8
from cfg_guidance.evaluation.generate import draw
from cfg_guidance.networks.unet import UNet
from cfg_guidance.runtime.device import choose_hardware
from cfg_guidance.runtime.records import Sampling
from cfg_guidance.training.trainer import Trainer

JOBS = {"sampling": "passes/s", "training": "images/s"}
CONTENDERS = ["diffusers stock", "diffusers tuned", "cfg"]
REPEATS, T = 3, 4


class Peer(torch.nn.Module):
    """Stock is eager, in fp16 on a GPU and fp32 on a CPU. Tuned takes our precision, channels-last and compile."""

    def __init__(self, recipe, hardware, *, tuned, training):
        super().__init__()
        self.unet, self.compiled = peer_of(recipe).to(hardware.device).train(training), False
        self.null_label = recipe.data.classes
        self.image_shape = (recipe.data.channels, recipe.data.resolution, recipe.data.resolution)
        if tuned:
            self.dtype = torch.bfloat16 if hardware.bf16 else torch.float32
            self.unet.to(memory_format=torch.channels_last)
            torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1024
            for block in self.unet.modules():
                if isinstance(block, ResnetBlock2D | Attention) and hardware.compile is not False:
                    block.compile(dynamic=False)
        else:
            self.dtype = torch.float16 if hardware.device.type == "cuda" else torch.float32
        self.train(training)
        if not training:
            torch.nn.Module.to(self.unet, self.dtype)

    def forward(self, z, logsnr, c):
        mixed = self.training and self.dtype != torch.float32
        with torch.autocast(z.device.type, self.dtype, enabled=mixed):
            return as_model(self.unet)(z if self.training else z.to(self.dtype), logsnr, c).float()


def sampling(contender, recipe, hardware, batch):
    if contender == "cfg":
        network = perturb(UNet.of(recipe)).place(hardware.device, bf16=hardware.bf16).freeze()
        if hardware.compile is not False:
            network.compile_blocks()
    else:
        network = Peer(recipe, hardware, tuned="tuned" in contender, training=False)
    job = Sampling(guidance="cfg", w=1, sampler="ancestral", T=T, v=0.3, num_samples=batch, seed=0, precision="")
    return lambda: list(draw(network, job, torch.arange(batch) % 10, batch)), 2 * batch * T


def training(contender, recipe, hardware, batch):
    shape = (batch, recipe.data.channels, recipe.data.resolution, recipe.data.resolution)
    pixels = torch.randint(256, shape, dtype=torch.uint8, device=hardware.device)
    positions = torch.arange(batch, device=hardware.device)
    if contender == "cfg":
        trainer = Trainer(recipe, hardware, batch)
        perturb(trainer.model)
        if hardware.compile is not False:
            trainer.model.compile_blocks()
        return lambda: trainer.update(pixels, positions % 10), batch

    peer = Peer(recipe, hardware, tuned="tuned" in contender, training=True)
    weights = list(peer.parameters())
    averages = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.Adam(weights, 1e-5, fused=("tuned" in contender) or None)

    def step():
        noise = Noise(0, Purpose.TRAINING, positions)
        denoising_loss(peer, from_uint8(pixels), positions % 10, noise, p_uncond=0.1, null_label=10).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, 1e-4)

    return step, batch


def seconds(work, device, times=1):
    started = time.perf_counter()
    for _ in range(times):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / times


def measure(job, contender, line, all_compiled, turn):
    """(rate, seconds of the first call, peak GB)"""
    settings, recipe = settings_for(line), recipe_for(line)
    hardware = choose_hardware(settings, settings.precision)
    device, on_gpu = hardware.device, hardware.device.type == "cuda"
    batch = min(512, max(2, int((2.3e9 if on_gpu else 1.5e7) / sum(recipe.plan.activations))))
    batch = settings.sample_batch or 2 ** (batch.bit_length() - 1)
    try:
        work, count = {"sampling": sampling, "training": training}[job](contender, recipe, hardware, batch)
        # Stock has nothing to compile, and would only take the others' memory.
        first = 0 if "stock" in contender else seconds(work, device)
        print(f"{job}, {contender}: ready", file=sys.stderr, flush=True)
        torch.cuda.empty_cache()
    finally:
        if all_compiled.wait() == 0:
            print("Timing", file=sys.stderr, flush=True)
    with turn:
        seconds(work, device)
        rate = count / statistics.median(seconds(work, device, 3 if on_gpu else 1) for _ in range(REPEATS))
        peak = (
            torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        )
        del work
        torch.cuda.empty_cache()
    return rate, first, peak / 1e9, batch


def main():
    line = " ".join(["experiment=imagenet64", *(word for word in sys.argv[1:] if word not in JOBS)])
    settings = settings_for(line)
    hardware = choose_hardware(settings, settings.precision)
    print(f"Experiment {settings.experiment} on {hardware.name}, {hardware.precision}, torch {torch.__version__}")
    cases = list(product([job for job in JOBS if job in sys.argv] or JOBS, CONTENDERS))
    # For a GPU, all compile at once and then take turns to be timed. On a CPU they go one by one.
    workers, context = len(cases) if hardware.device.type == "cuda" else 1, multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context, max_tasks_per_child=1) as pool:
        shared = manager.Barrier(workers), manager.Lock()
        futures = {case: pool.submit(measure, *case, line, *shared) for case in cases}
        for (job, contender), future in futures.items():
            rate, first, peak, batch = future.result()
            ratio = rate / futures[job, CONTENDERS[0]].result()[0]
            print(
                f"{job:9} {contender:16} {rate:9.2f} {JOBS[job]}  {ratio:5.2f}x stock  "
                f"batch {batch}  peak {peak:5.1f} GB  first call {first:4.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
