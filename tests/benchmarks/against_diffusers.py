"""`make bench`: `cfg sample` and `cfg train` beside diffusers' UNet2DModel of the same architecture, and the peak.

Takes cfg's own key=value settings; the default is experiment=imagenet64. `sampling` or `training` runs that half.
Each contender has a process of its own. Ours is the real command on a full-length job, ended after a few steps.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from helpers import definition_of, network_of, perturb, recipe_for, settings_for, write_classes
from side_by_side import apart, command, own_keys, peaks, race, sample_from, show
from torch.utils.flop_counter import FlopCounterMode

from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.objectives.epsilon import Epsilon, drop_labels
from cfg_guidance.diffusion.pixels import from_uint8
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.device import choose_hardware
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import CheckpointRecord
from cfg_guidance.store.tensor_files import digest_tensors
from cfg_guidance.training.retention import save_checkpoint
from cfg_guidance.training.trainer import Trainer

UNITS = {"sampling": "passes/s", "training": "images/s"}
CONTENDERS = STOCK, *TUNED, OURS = "diffusers stock", "diffusers tuned, eager", "diffusers tuned, compiled", "cfg"
USERS, EXAMPLES = "cfg, with a user's rule", Path(__file__).parents[2] / "docs/examples"


def sampling(contender, line, hardware, batch, scratch, clock):
    with clock.at_each_sampling_step():
        if contender in (OURS, USERS):
            checkpoint = Run(scratch).checkpoints()[0]
            line += f" --config-dir {EXAMPLES} guidance=ramp" * (contender == USERS)
            command(f"sample {line} checkpoint={checkpoint} num_samples=50000 sample_batch={batch} out={scratch}/x.npz")
        sample_from(peer(contender, line, hardware, training=False), batch, w=1)


def training(contender, line, hardware, batch, scratch, clock):
    if contender == OURS:
        with patch.object(Trainer, "update", clock.before(Trainer.update)):
            job = f"train.batch_size={batch} train.micro_batch={batch} train.preview_every=0"
            command(f"train {line} {job} data.path={scratch}/images runs_dir={scratch}/runs")
    network = peer(contender, line, hardware, training=True)
    pixels = torch.randint(256, (batch, *network.image_shape), dtype=torch.uint8, device=hardware.device)
    positions, weights = torch.arange(batch, device=hardware.device), list(network.parameters())
    averages = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.Adam(weights, 1e-5, fused=(contender != STOCK) or None)
    while True:
        clock()
        noise = Noise(0, Purpose.TRAINING, positions)
        labels = drop_labels(positions % 10, noise, p_uncond=0.1, null_label=10)
        Epsilon().loss(network, from_uint8(pixels), labels, noise).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, 1e-4)


def peer(contender, line, hardware, *, training):
    from peer import Peer  # Late, so that diffusers counts in neither our start-up nor our memory.

    compiled = "compiled" in contender
    return Peer(
        recipe_for(own_keys(line, "train")), hardware, tuned=contender != STOCK, compiled=compiled, training=training
    )


def write_inputs(line, scratch):
    """A checkpoint of random weights, and a few images. Returns the operations in one pass of diffusers' network."""
    from peer import as_model, peer_of

    settings, recipe = settings_for(line, "reproduce"), recipe_for(own_keys(line, "train"))
    write_classes(scratch / "images", classes="0123456789", side=recipe.data.resolution)
    weights = {name: value.contiguous() for name, value in perturb(network_of(recipe)).state_dict().items()}
    record = CheckpointRecord(
        experiment=settings.experiment, recipe=recipe, step=1, class_names=list("0123456789"), T=256, v=0.3,
        weights_digest=digest_tensors(weights), training_digest="", device="",
    )  # fmt: skip
    save_checkpoint(Run(scratch).checkpoint_path(1), record, weights, {})
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        side = recipe.data.resolution
        as_model(peer_of(recipe))(torch.ones(1, recipe.data.channels, side, side), torch.ones(1), torch.ones(1).long())
    return counter.get_total_flops()


def batch_for(job, settings, recipe, hardware):
    if job == "sampling":
        return memory.sample_batch(definition_of(recipe).footprint, hardware, 2**16, settings.sample_batch)
    # All the contenders' steps have to fit, and stock diffusers takes twice our memory.
    most = int((2.3e9 if hardware.device.type == "cuda" else 3e8) / definition_of(recipe).footprint.activations)
    return settings.train.micro_batch or min(settings.train.batch_size, 2 ** (max(most, 1).bit_length() - 1))


def main(scratch):
    # The peer trains by the paper's recipe.
    line = " ".join(["experiment=imagenet64", "recipe=paper", *(word for word in sys.argv[1:] if word not in UNITS)])
    settings = settings_for(line, "reproduce")
    hardware = choose_hardware(settings.device, settings.precision, settings.compile)
    print(f"Experiment {settings.experiment} on {hardware.name}, {hardware.precision}, torch {torch.__version__}")
    operations, (convolution, product) = apart(write_inputs, line, scratch), apart(peaks, hardware)
    print(f"A pass is {operations / 1e9:.4g} GFLOP. Peak: convolution {convolution / 1e12:.3g} TFLOP/s, ", end="")
    print(f"matrix product {product / 1e12:.3g}", flush=True)
    for job in [job for job in UNITS if job in sys.argv] or UNITS:
        batch = batch_for(job, settings, recipe_for(own_keys(line, "train")), hardware)
        work, contenders = (sampling, [*CONTENDERS, USERS]) if job == "sampling" else (training, CONTENDERS)
        results = race(work, contenders, hardware.device, line, hardware, batch, scratch)
        count, passes = (2 * batch, 1) if job == "sampling" else (batch, 3)
        show(f"{job}, batch {batch}", UNITS[job], count, results, STOCK, TUNED, convolution / (passes * operations))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
