"""All that needs a GPU: `make gpu-check`. Without one these fail, so that a skip is never taken for a pass."""

import copy
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY,
    network_of,
    perturb,
    recipe_for,
    relative_error,
    table_rows,
    textures,
    trainer_of,
    write_classes,
)
from public_models import QUICK, drawn_in_every_way, write_family

from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.evaluation.extractors.inception import load_inception
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import Hardware, choose_hardware

pytestmark = pytest.mark.gpu
CPU = torch.device("cpu")
NETWORKS = ["model.channels=64", "model=edm2", "model=dit"]
FAMILIES = ["edm2", "dit", "sit", "unet"]
EXAMPLES = Path(__file__).parents[1] / "docs/examples"


@pytest.fixture(autouse=True)
def cuda():
    assert torch.cuda.is_available(), "make gpu-check needs a CUDA device"
    return choose_hardware("auto", "auto").device


def test_noise_is_the_same_as_on_the_cpu(cuda):
    draws = [Noise(3, Purpose.SAMPLING, torch.arange(64, device=device)).normal(3, 64, 64) for device in (CPU, cuda)]
    assert torch.allclose(draws[0], draws[1].cpu(), atol=1e-6)


def test_the_296m_network_in_fp32_and_bf16_agrees_with_the_cpu(cuda):
    exact = perturb(network_of(recipe_for("experiment=imagenet64"))).place(CPU, bf16=False).freeze()
    inputs = torch.randn(2, 3, 64, 64), torch.tensor([-20.0, 2.0]), torch.tensor([3, 10])
    expected = exact(*inputs)
    for bf16, tolerance in [(False, 1e-4), (True, 3e-2)]:
        network = copy.deepcopy(exact).place(cuda, bf16=bf16).freeze()
        assert relative_error(network(*(each.to(cuda) for each in inputs)), expected) < tolerance


@pytest.mark.parametrize("model", NETWORKS)
def test_a_frozen_and_compiled_bf16_network_agrees_with_fp32_on_the_cpu(cuda, model):
    exact = perturb(network_of(recipe_for(model))).place(CPU, bf16=False).eval()
    fast = copy.deepcopy(exact).place(cuda, bf16=True).freeze()
    fast.compile_blocks()
    inputs = torch.randn(16, 1, 8, 8), torch.linspace(-20, 20, 16), torch.arange(16) % 11
    with torch.no_grad():
        assert relative_error(fast(*(each.to(cuda) for each in inputs)), exact(*inputs)) < 3e-2


@pytest.mark.parametrize("model", NETWORKS)
def test_compiled_bf16_gradients_and_outputs_agree_with_fp32_on_the_cpu(cuda, model):
    exact = perturb(network_of(recipe_for(model))).place(CPU, bf16=False)
    fast = copy.deepcopy(exact).place(cuda, bf16=True)
    fast.compile_blocks()
    inputs = torch.randn(16, 1, 8, 8), torch.linspace(-20, 20, 16), torch.arange(16) % 11
    expected, found = exact(*inputs), fast(*(each.to(cuda) for each in inputs))
    expected.square().mean().backward()
    found.square().mean().backward()
    assert relative_error(found.detach(), expected.detach()) < 3e-2
    gradients = [torch.cat([weight.grad.flatten() for weight in each.parameters()]) for each in (fast, exact)]
    assert relative_error(*gradients) < 3e-2


@pytest.mark.parametrize("model", [*NETWORKS, "recipe=modern"])
def test_a_training_step_never_waits_for_the_device(cuda, model):
    recipe = recipe_for(f"{model} train.batch_size=8 train.flip=true")
    trainer = trainer_of(recipe, Hardware(cuda, True, False), micro_batch=4)
    batch = textures(8, 8, 0)[:, :1].to(cuda), torch.arange(8, device=cuda)
    trainer.update(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = trainer.update(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.isfinite().all()


def test_the_extractors_agree_with_the_cpu(cuda, inception_weights, tiny_dinov2):
    from cfg_guidance.evaluation.extractors.dinov2 import load_dinov2

    for load, weights in [(load_inception, inception_weights), (load_dinov2, str(tiny_dinov2))]:
        features = [load(weights, device).measure([textures(8, 64, 0)]).features for device in (cuda, CPU)]
        assert relative_error(*features) < 1e-3


def test_digits_resume_on_the_gpu_and_show_the_trade_off(cfg):
    assert "Experiment digits on cuda:0" in cfg("train train.steps=20 device=cuda").out
    assert "steps 21 to 40" in cfg("train train.steps=40 device=cpu").out
    assert "steps 41 to 800" in cfg("train train.steps=800").out
    cfg("sweep w=0.1,4")
    cfg("table")
    weak, strong = table_rows()
    assert float(weak["fid"]) < 10 < float(strong["fid"])
    assert 0 < float(weak["fid_margin"]) < float(weak["fid"])
    assert float(weak["recall"]) > float(strong["recall"])
    assert 8.5 < float(weak["is"]) < float(strong["is"])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_rule_and_sampler_draws_the_cpus_samples_from_every_family(cfg, family):
    keys = write_family(family)
    drawn = [drawn_in_every_way(keys, device=device, precision="fp32") for device in ("cuda", "cpu")]
    for found, expected in zip(*drawn, strict=True):
        assert (found.float() - expected).abs().mean() < 0.5


@pytest.mark.parametrize("family", FAMILIES)
def test_a_public_model_is_planned_swept_and_studied(cfg, family):
    keys, quick = write_family(family), QUICK.replace("device=cpu precision=fp32", "")
    assert "2 cells" in cfg(f"plan {keys} {quick} w=0,1").out
    assert "on cuda:0" in cfg(f"reproduce {keys} {quick} w=0,1").out
    assert len({row["fid"] for row in table_rows("model")}) == 2
    line = f"analyze {keys} T=3 num_samples=8 w=0,1 extractor=classifier"
    assert "Implicit, by the bound" in cfg(f"{line} study=gradient,likelihood,implicit heldout=real").out


def test_the_classifier_the_search_the_studies_and_a_warm_start_run(cfg):
    tiny, few = TINY.replace("device=cpu", ""), "T=4 num_samples=100"
    cfg(f"train {tiny}")
    cfg(f"train {tiny} network=classifier classifier.steps=4")
    cfg(f"sweep {few} guidance=cfg,classifier w=1")
    cfg("sweep num_samples=100 protocol=fast interval=[-1,3] w=1")
    cfg("search T=4 num_samples=512 p_uncond=0.1")
    assert "Nearest training images" in cfg("analyze T=4 num_samples=20 w=0,1").out
    cfg(f"train {tiny} name=warm init=runs/digits/p_uncond_0.1")
    cfg("table")
    assert {row["guidance"] for row in table_rows()} == {"cfg", "classifier"}


def test_the_modern_recipe_learns_digits_and_its_student_follows_it(cfg):
    cfg("reproduce recipe=modern train.steps=600 p_uncond=0.1 guidance=cfg,distilled w=0.3,1")
    fid = {(row["guidance"], row["w"]): float(row["fid"]) for row in table_rows()}
    assert fid["cfg", "0.3"] < 5
    assert fid["distilled", "1.0"] == pytest.approx(fid["cfg", "1.0"], rel=0.3)


def test_own_images_get_the_gpus_choice_and_an_ablation_is_scored_as_it_trains(cfg):
    write_classes("photos", each=32, side=32)
    quick = "train.steps=4 train.score_every=2 T=2 num_samples=40 w=1"
    assert "on a GPU, cfg chose" in cfg(f"reproduce data.path=photos train.seed=0,1 {quick}").out
    assert {(row["train.seed"], row["train.steps"]) for row in table_rows("photos")} == set(product("01", "24"))


def test_a_users_components_run(cfg):
    shutil.copytree(EXAMPLES, "mine")
    cfg(f"train {TINY.replace('device=cpu', '')} --config-dir mine objective=flow")
    cfg("sweep --config-dir mine guidance=cfg,ramp sampler=dpm2m w=1 T=4 num_samples=100")
    cfg("table")
    assert len({row["fid"] for row in table_rows()}) == 2


@pytest.mark.parametrize(("experiment", "side"), [("imagenet64", 64), ("imagenet128", 128)])
def test_the_papers_networks_train_at_the_papers_batch_and_fill_a_cell(cfg, inception_weights, experiment, side):
    write_classes("images", each=32, side=side)
    cfg(f"train experiment={experiment} data.path=images train.steps=1 compile=false")
    cfg(f"sweep experiment={experiment} w=0.3 T=2 num_samples=512 extractor.weights={inception_weights}")
    assert "Departure from the paper: train.steps=1," in cfg("table").out
    assert min(float(table_rows(experiment)[0][metric]) for metric in ("fid", "sfid")) > 0


def test_a_batch_that_does_not_fit_gets_one_message(cfg):
    write_classes("images", side=64)
    outcome = cfg("train experiment=imagenet64 data.path=images train.micro_batch=2048 compile=false", fails=True)
    assert "out of memory" in outcome.err
    assert "train.micro_batch" in outcome.err


def test_gradients_pass_through_nccl_unchanged(cuda, monkeypatch, tmp_path):
    """One GPU allows only a group of one, which still runs DDP's buckets and NCCL around compiled blocks."""
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    moments = []
    for joined in (False, True):
        trainer = trainer_of(recipe_for("train.batch_size=8"), Hardware(cuda, False, False), micro_batch=4)
        perturb(trainer.model).compile_blocks()
        with monkeypatch.context() as patched:
            patched.setattr(ranks, "COUNT", 1 + joined)
            trainer.join_ranks()
        trainer.update(textures(8, 8, 0)[:, :1].to(cuda), torch.arange(8, device=cuda))
        moments.append(torch.cat([state["exp_avg"].flatten() for state in trainer.optimizer.state.values()]))
    torch.distributed.destroy_process_group()
    assert relative_error(*moments) < 1e-3
