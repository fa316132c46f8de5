import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    definition_of,
    guided_by,
    job_for,
    perturb,
    recipe_for,
    relative_error,
    settings_for,
    snapshot,
    textures,
    trainer_of,
    write_classes,
)
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cfg_guidance.data.batches import batch_rows
from cfg_guidance.runtime import memory
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.store.folders import Run
from cfg_guidance.training.trainer import Trainer

FP32 = Hardware(torch.device("cpu"), bf16=False, compile=False)
BATCH = textures(8, 8, seed=0)[:, :1], torch.arange(8)
NOISY = f"{TINY} model.dropout=0.2 train.flip=true train.micro_batch=3"


def checkpoint(name="digits", step=6):
    return Path(f"runs/{name}/p_uncond_0.1/checkpoints/step_{step:08d}.safetensors")


def steps_on_disk():
    return sorted(int(path.stem[5:]) for path in checkpoint().parent.glob("*.safetensors"))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_three_and_three_steps_equal_six_bit_for_bit(cfg, precision):
    line = f"train {NOISY} precision={precision}"
    cfg(f"{line} name=whole train.preview_every=0")
    cfg(f"{line} train.steps=3 train.preview_every=2")
    assert "steps 4 to 6" in cfg(line).out
    assert checkpoint().read_bytes() == checkpoint("whole").read_bytes()


@pytest.mark.quick
def test_the_same_command_resumes_after_an_interruption(cfg, monkeypatch):
    line = f"train {NOISY} train.checkpoint_minutes=0"
    cfg(f"{line} name=whole")
    update = Trainer.update

    def fail_at_step_five(trainer, *batch):
        if trainer.step == 4:
            raise MemoryError
        return update(trainer, *batch)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "update", fail_at_step_five)
        cfg(line, fails=True)
    assert steps_on_disk() == [3, 4]
    assert "steps 5 to 6" in cfg(line).out
    assert checkpoint().read_bytes() == checkpoint("whole").read_bytes()


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ("train.learning_rate=0.1", "train.learning_rate=0.02"),
        ("train.batch_size=4", "train.batch_size=8"),
        ("train.seed=1", "train.seed=0"),
        ("train.steps=5", "train.steps=6"),
        ("model.multipliers=[1,2]", "model.multipliers=[1,1]"),
        ("data.resolution=16", "data.resolution=8"),
    ],
)
def test_a_changed_setting_is_refused_by_name_before_any_run_starts(cfg, trained, change, then):
    before = snapshot("runs")
    message = cfg(f"train {TINY} p_uncond=0.5,0.1 {change}", fails=True).err
    assert f"Use {then} to go on" in message
    assert "name=" in message
    assert snapshot("runs") == before


def test_a_run_keeps_the_precision_that_it_started_in(cfg):
    cfg(f"train {TINY} precision=fp32 train.steps=2")
    assert "in parts of 8, fp32" in cfg(f"train {TINY} train.steps=3").out
    assert "Use train.precision=fp32" in cfg(f"train {TINY} precision=bf16", fails=True).err


def test_a_damaged_cell_stops_the_pruning_and_not_the_training(cfg, trained):
    cfg("sweep w=1")
    next(trained.glob("cells/*.json")).write_text("")
    cfg(f"train {TINY} train.steps=9 train.checkpoint_minutes=0")
    assert steps_on_disk() == [6, 7, 8, 9]
    assert checkpoint().stat().st_mode == (trained / "run.json").stat().st_mode


def test_data_is_known_by_its_content_and_not_by_its_path(cfg):
    write_classes("here")
    cfg(f"train {TINY} experiment=digits data.path=here train.steps=2")
    Path("here").rename("there")
    assert "steps 3 to 4" in cfg(f"train {TINY} experiment=digits data.path=there train.steps=4").out
    assert "Data: here" in cfg(f"train {TINY} train.steps=5").out
    write_classes("there", seed=1)
    assert "other images or labels" in cfg(f"train {TINY} experiment=digits data.path=there", fails=True).err


@pytest.mark.parametrize("damage", ["cut", "averages", "moments"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(cfg, trained, damage):
    cfg(f"train {TINY} train.steps=8")
    sound = checkpoint(step=8).read_bytes()
    damaged = bytearray(sound[: len(sound) // 2] if damage == "cut" else sound)
    if damage != "cut":
        header_size = int.from_bytes(sound[:8], "little")
        name = {"averages": "ema.stem.weight", "moments": "exp_avg.stem.weight"}[damage]
        damaged[8 + header_size + json.loads(sound[8 : 8 + header_size])[name]["data_offsets"][0]] ^= 1
    checkpoint(step=8).write_bytes(damaged)
    output = cfg(f"train {TINY} train.steps=9").out
    assert output.count("Falling back") == 1
    assert "steps 7 to 9" in output
    assert steps_on_disk() == [6, 9]
    assert checkpoint(step=8).with_suffix(".damaged").read_bytes() == damaged


def test_with_no_sound_checkpoint_nothing_is_overwritten(cfg, trained):
    checkpoint().write_bytes(b"torn")
    assert "no checkpoint" in cfg(f"train {TINY}", fails=True).err
    assert checkpoint().read_bytes() == b"torn"


def test_a_failed_save_leaves_the_last_checkpoint(cfg, trained, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = snapshot(checkpoint().parent)
    monkeypatch.setattr("cfg_guidance.store.tensor_files.save_file", fill_the_disk)
    assert "No space left" in cfg(f"train {TINY} train.steps=7", fails=True).err
    assert snapshot(checkpoint().parent) == before


def test_a_newer_format_is_refused_and_not_taken_for_damage(cfg, trained):
    with safe_open(checkpoint(), "pt") as file:
        record = json.loads(file.metadata()["cfg_guidance"])
    assert record["format"] == 4
    save_file(load_file(checkpoint()), checkpoint(step=7), {"cfg_guidance": json.dumps(record | {"format": 5})})
    assert "from a newer release" in cfg(f"train {TINY} train.steps=9", fails=True).err


def test_pruning_keeps_two_and_those_with_results(cfg, trained):
    cfg("sweep w=1")
    cfg(f"train {TINY} train.steps=11 train.checkpoint_minutes=0")
    assert steps_on_disk() == [6, 10, 11]


def test_pruning_keeps_the_weights_that_another_run_started_from(cfg, trained):
    cfg(f"train {TINY} train.steps=8 train.checkpoint_minutes=0")
    cfg(f"train {TINY} name=warm train.steps=1 init={checkpoint(step=7)}")
    cfg(f"train {TINY} train.steps=12")
    assert steps_on_disk() == [6, 7, 8, 11, 12]


def test_divergence_names_the_step_and_keeps_the_last_good_checkpoint(cfg, trained, monkeypatch):
    loss = Trainer._loss
    monkeypatch.setattr(Trainer, "_loss", lambda self, *part: loss(self, *part) * (np.nan if self.step == 7 else 1))
    assert "not finite at step 8" in cfg(f"train {TINY} train.steps=1000", fails=True).err
    assert steps_on_disk() == [6]


def test_curves_and_grids_are_written(cfg):
    cfg(f"train {TINY} train.steps=20 train.preview_every=10")
    events = EventAccumulator("runs/digits/p_uncond_0.1/tensorboard").Reload()
    early, first, second = events.Scalars("train/loss")
    assert (early.step, first.step, second.step) == (3, 10, 20)
    assert second.value < first.value
    run = Run(Path("runs/digits/p_uncond_0.1"))
    assert [path.name for path in run.checkpoints("guides")] == ["step_00000003.safetensors"]
    assert sum(total for step, _, total in run.newest_record().losses if step > 10) == pytest.approx(10 * second.value)
    assert [image.step for image in events.Images("samples")] == [10, 20]
    assert len(list(Path("runs/digits/p_uncond_0.1/samples").glob("*.png"))) == 2


def test_micro_batches_change_only_the_rounding():
    moments = []
    for micro_batch in (8, 3):
        trainer = trainer_of(recipe_for(f"{TINY} train.flip=true"), FP32, micro_batch)
        perturb(trainer.model)
        trainer.update(*BATCH)
        moments.append(flat(state["exp_avg"] for state in trainer.optimizer.state.values()))
    assert relative_error(*moments) < 1e-4


def test_the_average_warms_up_in_fp32_once_a_step():
    trainer = trainer_of(recipe_for(f"{TINY} train.ema=0.22"), Hardware(FP32.device, True, False), micro_batch=2)
    expected = flat(trainer.weights)
    for decay in (1 / 10, 2 / 11, 0.22):
        trainer.update(*BATCH)
        expected = decay * expected + (1 - decay) * flat(trainer.weights)
    assert torch.allclose(flat(trainer.averages), expected, atol=1e-6)
    assert not torch.allclose(flat(trainer.weights), expected, atol=1e-4)


def test_each_image_comes_once_an_epoch_in_a_new_order():
    rows = np.concatenate([batch_rows(step, batch_size=45, images=30, seed=0) for step in range(2)]).reshape(3, 30)
    assert (np.sort(rows) == np.arange(30)).all()
    assert len({tuple(epoch) for epoch in rows}) == 3


@pytest.mark.parametrize(("free", "parts"), [(80e9, range(64, 257)), (16e9, range(4, 33)), (8e9, range(1, 3))])
def test_the_papers_batch_is_split_to_fit(monkeypatch, free, parts):
    monkeypatch.setattr(memory, "free_memory", lambda device: free)
    gpu = Hardware(torch.device("cuda"), bf16=True, compile=None)
    assert memory.micro_batch(definition_of(recipe_for("experiment=imagenet64")).footprint, gpu, 2048, None) in parts


def test_only_long_jobs_are_compiled_and_only_with_a_compiler(monkeypatch):
    automatic = Hardware(FP32.device, False, None)
    tiny, plan = (definition_of(recipe_for(line)).footprint.activations for line in ("", "experiment=fashion_mnist"))
    monkeypatch.setenv("CXX", "sh")
    assert [automatic.should_compile(plan, passes) for passes in (10**4, 10**10)] == [False, True]
    assert [automatic.at(each).should_compile(tiny, 10**10) for each in ("fp32", "bf16")] == [False, True]
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not automatic.should_compile(plan, 10**10)


def test_a_compiler_that_fails_in_the_backward_pass_costs_only_speed(monkeypatch):
    def failing(*_):
        raise RuntimeError("no kernel")

    monkeypatch.setenv("CXX", "sh")
    with torch._dynamo.config.patch(suppress_errors=False):
        assert Hardware(FP32.device, False, None).should_compile(10**5, 10**10)
        backend = aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(graph), bw_compiler=failing)
        x = torch.ones(3, requires_grad=True)
        torch.compile(lambda x: x.sin().sum(), backend=backend)(x).backward()
    assert torch.allclose(x.grad, x.cos())


class OneDevice(TorchDispatchMode):
    """Applies CUDA's rule, which `meta` alone enforces for only some operators: CPU scalars aside, no mixing."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim}
        assert len(devices) <= 1, f"{function} mixes {devices}"
        return function(*args, **kwargs or {})


@pytest.mark.slow
def test_no_tensor_is_left_on_the_cpu_in_a_training_or_sampling_step(monkeypatch):
    meta = torch.device("meta")
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)
    trainer = trainer_of(recipe_for(NOISY), Hardware(meta, False, False), micro_batch=4)
    pixels, labels = (tensor.to(meta) for tensor in BATCH)
    guide = definition_of(trainer.recipe.model_copy(update={"network": "classifier"})).build().place(meta, bf16=False)
    with OneDevice():
        assert trainer.update(pixels, labels).device == meta
        options = {
            "sampler": "sde2m",
            "interval": (-9, 0),
            "apg": {"eta": 0, "momentum": -0.5, "norm": 1},
            "rescale": 1,
        }
        later = [job_for(rule, "heun") for rule in ("schedule", "cfgpp", "icg")]
        for job in [job_for(), job_for(sampler="ddim", guidance="classifier"), job_for(**options), *later]:
            assert job.run(guided_by(job, trainer.averaged, labels, 10, guide), labels, (1, 8, 8)).device == meta
        with pytest.raises(AssertionError, match="mixes"):
            trainer.update(pixels, BATCH[1])


def test_the_noisy_classifiers_of_imagenet_train_as_in_table_12_of_adms_paper():
    for side, theirs in [(64, (300_000, 1024, 6e-4, 0.2)), (128, (300_000, 256, 3e-4, 0.05))]:
        model = settings_for(f"experiment=imagenet{side}")
        own = settings_for(f"experiment=imagenet{side} network=classifier").train
        assert (own.steps, own.batch_size, own.learning_rate, own.weight_decay) == theirs
        assert model.train.weight_decay == 0


def test_weight_decay_is_decoupled():
    trainer = trainer_of(recipe_for(f"{TINY} train.warmup=0 train.learning_rate=0.1 train.weight_decay=0.5"), FP32, 8)
    before = trainer.model.stem.weight.detach().clone()
    trainer.update(*BATCH)  # The head starts at zero, so no gradient reaches the stem.
    assert torch.allclose(trainer.model.stem.weight, (1 - 0.1 * 0.5) * before)
