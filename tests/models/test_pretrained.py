"""Weights from and for other tools, and warm starts."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from helpers import (
    SHARED_DATA,
    TINY,
    blueprint_of,
    definition_of,
    noise_for,
    perturb,
    recipe_for,
    settings_for,
    snapshot,
    table_rows,
    write_classes,
)
from huggingface_hub import snapshot_download
from peer import as_model, peer_of
from safetensors import safe_open
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.diffusion import discrete
from cfg_guidance.models import adm
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.opening import Opener
from cfg_guidance.models.pretrained import LABELS
from cfg_guidance.models.reading import AdmFlags, Reading
from cfg_guidance.runtime.device import Hardware

NO_FLAGS = AdmFlags(schedule=None, new_order=None, head_channels=None, heads=None)
WIDE = "model.channels=32 model.head_channels=16 model.attention=[4] train.batch_size=4 device=cpu precision=fp32"
Z, LOGSNR, C = noise_for(3).normal(1, 8, 8).float(), torch.tensor([-7.0, 0.3, 6]), torch.tensor([0, 9, 10])


def opened(path, network="unet", flags=NO_FLAGS):
    guide_file = dict.fromkeys(["format", "null_class", "heads"])
    reading = Reading(
        adm=flags, guide_file=guide_file, format=None, null_class=None, vae=None, resolution=8, heads=None
    )
    return Opener(PACKAGED, reading).open("init", Path(path).absolute(), network)


def predictor_of(model):
    return model.ready(Hardware(torch.device("cpu"), bf16=False, compile=False))


def logsnr_of_steps(name):
    return torch.logit(DDPMScheduler(beta_schedule=name).alphas_cumprod.double())


def as_adm(blueprint):
    """A state dict with guided-diffusion's names, for tests of what follows the reading. The next test checks those."""
    network = Definition.of_blueprint(blueprint).build()
    ours = (perturb(network) if blueprint.resolution < 64 else network).state_dict()
    names = adm.ENDS | adm.HEADS[blueprint.network]
    for block, _, theirs, index in adm._places(blueprint):
        names |= {f"{block}.residual.{mine}": f"{theirs}.{index}.{name}" for mine, name in adm.RESIDUAL.items()}
        names |= {f"{block}.attention.{mine}": f"{theirs}.{index + 1}.{name}" for mine, name in adm.ATTENTION.items()}
    state = {adm.POSITIONS: ours.pop("head.positions")} if blueprint.network == "classifier" else {}
    for name, value in ours.items():
        layer, _, kind = name.rpartition(".")
        state[f"{names[layer]}.{kind}"] = value[:-1] if name == LABELS else value
    return state


@pytest.mark.shared_data
@pytest.mark.parametrize("name", ["new_order", "legacy_order", "classifier"])
def test_imported_weights_give_guided_diffusions_output(name):
    path = SHARED_DATA / f"adm_{name}.safetensors"
    with safe_open(path, "pt") as file:
        config, given = json.loads(file.metadata()["config"]), load_file(path)
    heads = {"head_channels": config.get("num_head_channels"), "heads": config.get("num_heads")}
    flags = AdmFlags(schedule="linear", new_order=config.get("use_new_attention_order"), **heads)
    network = predictor_of(opened(path, "classifier" if name == "classifier" else "unet", flags))
    logsnr = torch.from_numpy(np.interp(given["t"], range(1000), logsnr_of_steps("linear"))).float()
    if name == "classifier":
        ours, theirs = network(given["x"], logsnr), given["out"]
    else:
        eps, learned_v = network.with_learned_v(given["x"], logsnr, given["y"]).chunk(2, dim=1)
        ours, theirs = torch.cat([eps, 2 * learned_v - 1], dim=1), given["out"]
    assert (ours - theirs).abs().max() < 1e-4


def test_the_old_order_has_each_heads_q_k_and_v_together():
    rows = torch.arange(12)  # Two heads of two channels.
    assert adm._reordered(rows, 2, new_order=False).view(3, 4).tolist() == [[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11]]
    assert torch.equal(adm._reordered(rows, 2, new_order=True), rows)


@pytest.mark.parametrize(("schedule", "theirs"), [("linear", "linear"), ("cosine", "squaredcos_cap_v2")])
def test_each_step_of_a_discrete_schedule_is_found_from_its_logsnr(schedule, theirs):
    assert torch.allclose(
        discrete.time_input(logsnr_of_steps(theirs), schedule), torch.arange(1000.0).double(), atol=0.01
    )
    assert discrete.time_input(torch.tensor([-25.0, 20]), schedule).tolist() == [999, 0]


@pytest.mark.parametrize(
    ("experiment", "parameters", "schedule"),
    [("imagenet64", 65_438_568, "cosine"), ("imagenet128", 42_568_040, "linear")],
)
def test_the_released_networks_are_known_by_their_shapes(experiment, parameters, schedule):
    for network in ("unet", "classifier"):
        blueprint = blueprint_of(recipe_for(f"experiment={experiment} network={network} model.dropout=0", 1000))
        with torch.device("meta"):
            state = as_adm(blueprint)
        count = sum(key.startswith("input_blocks") and key.endswith("in_layers.2.weight") for key in state)
        resolution, flags = adm.RELEASED[network, blueprint.model.channels, count]
        found = adm._blueprint(network, state, count, resolution, NO_FLAGS.model_copy(update=flags))
        assert found == blueprint.model_copy(update={"schedule": schedule})
    assert sum(value.numel() for value in state.values()) == parameters


def test_costs_count_the_operations_of_a_pass_as_in_diffusers_network():
    recipe = recipe_for("experiment=fashion_mnist")
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        as_model(peer_of(recipe))(torch.ones(1, 1, 28, 28), torch.ones(1), torch.ones(1).long())
    # Ours never convolves an upsampled copy.
    assert 0.85 < definition_of(recipe).operations / counter.get_total_flops() < 1


def test_adms_model_and_classifier_are_scored_as_they_are(cfg, trained):
    blueprint = blueprint_of(recipe_for(WIDE))
    torch.save({f"module.{key}": value.half() for key, value in as_adm(blueprint).items()}, "model.pt")
    torch.save(as_adm(blueprint.model_copy(update={"network": "classifier"})), "classifier.pt")
    flags = "data.resolution=8 adm.schedule=cosine adm.new_order=true adm.head_channels=16"
    assert "adm.schedule=cosine|linear, adm.new_order" in cfg("sample checkpoint=model.pt", fails=True).err
    assert "never seen the null" in cfg(f"sample checkpoint=model.pt {flags} w=1", fails=True).err
    cfg(f"sample checkpoint=model.pt {flags} guidance=classifier guide=classifier.pt T=3 num_samples=2")

    start = f"train name=adm init=model.pt {flags} train.steps=0"
    assert "Add model.channels=32 model.attention=[4] model.groups=32" in cfg(start, fails=True).err
    assert "Add model.groups=32" in cfg(f"{start} {WIDE}", fails=True).err
    assert "use p_uncond=0" in cfg(f"{start} {WIDE} model.groups=32", fails=True).err
    cfg(f"{start} {WIDE} model.groups=32 p_uncond=0")
    stored, given = opened("runs/adm/p_uncond_0"), opened("model.pt", flags=settings_for(flags).adm)
    assert torch.equal(predictor_of(stored)(Z, LOGSNR, C), predictor_of(given)(Z, LOGSNR, C))
    cfg("sweep name=adm guidance=classifier guide=classifier.pt w=0,1 T=3 num_samples=10")
    assert "Departure from the paper: a warm start from model.pt" in cfg("table name=adm").out
    assert [row["guide"].split(",")[0] for row in table_rows("adm")] == ["", "classifier.pt"]
    assert "should be a noisy classifier" in cfg("sweep name=adm guidance=classifier guide=model.pt", fails=True).err


@pytest.mark.quick
def test_an_export_loads_in_diffusers_and_comes_back(cfg):
    cfg(f"train {WIDE} model.groups=4 train.steps=3 train.warmup=0 train.learning_rate=0.01")
    cfg("export out=exported")
    ours, theirs = opened("runs/digits/p_uncond_0.1"), UNet2DModel.from_pretrained("exported")
    eps = predictor_of(ours)(Z, LOGSNR, C)
    assert eps.std() > 0.05
    assert torch.allclose(as_model(theirs)(Z, LOGSNR, C), eps, atol=1e-4)
    levels = torch.logit(DDPMScheduler.from_pretrained("exported").alphas_cumprod)
    assert torch.allclose(discrete.time_input(levels, "continuous"), torch.arange(1000.0).clamp(min=0.5), atol=0.05)
    back = opened("exported")
    assert (back.class_names, back.has_null, back.definition.blueprint) == (
        ours.class_names,
        True,
        ours.definition.blueprint,
    )
    assert torch.equal(predictor_of(back)(Z, LOGSNR, C), eps)
    assert "holds something else" in cfg("export out=runs", fails=True).err


def test_a_model_of_v_is_exported_with_a_scheduler_that_reads_it_so(cfg):
    cfg(f"train {TINY} recipe=modern precision=fp32")
    cfg("export out=exported")
    network, scheduler = UNet2DModel.from_pretrained("exported"), DDPMScheduler.from_pretrained("exported")
    scheduler.register_to_config(clip_sample=False)
    signal = scheduler.alphas_cumprod[600]
    eps = predictor_of(opened("runs/digits/p_uncond_0.1"))(Z, signal.logit().expand(3), C)
    theirs = scheduler.step(network(Z, 600, C).sample, 600, Z).pred_original_sample
    assert torch.allclose(theirs, (Z - (1 - signal).sqrt() * eps) / signal.sqrt(), atol=1e-3)

    ours, back = opened("runs/digits/p_uncond_0.1"), opened("exported")
    assert (back.class_names, back.has_null) == (ours.class_names, True)
    assert torch.equal(predictor_of(back)(Z, LOGSNR, C), predictor_of(ours)(Z, LOGSNR, C))
    assert "starting from exported" in cfg(f"train {TINY} name=warm recipe=modern init=exported").out


@pytest.mark.parametrize(("keys", "cause"), [("model.groups=32", "multiple of model.groups"), ("objective=x", "=x")])
def test_a_network_that_diffusers_cannot_hold_is_refused(cfg, keys, cause):
    cfg(f"train {TINY} {keys}")
    assert cause in cfg("export out=exported", fails=True).err
    assert not Path("exported").exists()


def test_a_diffusers_pipeline_is_a_warm_start(cfg):
    theirs = perturb(peer_of(recipe_for(WIDE)))
    DDPMPipeline(theirs, DDPMScheduler(beta_schedule="squaredcos_cap_v2")).save_pretrained("pipeline")
    cfg(f"train {WIDE} init=pipeline train.steps=0 p_uncond=0")
    steps = torch.tensor([3, 500, 990])
    ours = predictor_of(opened("runs/digits/p_uncond_0"))(Z, logsnr_of_steps("squaredcos_cap_v2")[steps].float(), C)
    assert torch.allclose(ours, theirs(Z, steps, C).sample, atol=1e-3)

    DDPMScheduler(prediction_type="v_prediction").save_pretrained("pipeline/scheduler")
    assert "should predict ε" in cfg(f"train {WIDE} init=pipeline", fails=True).err
    DDPMScheduler().save_pretrained("pipeline/scheduler")
    config = Path("pipeline/unet/config.json")
    config.write_text(config.read_text().replace('"freq_shift": 0', '"freq_shift": 1'))
    assert "its freq_shift is 1, not 0" in cfg(f"train {WIDE} init=pipeline", fails=True).err


def test_a_warm_start_resumes_exactly_and_keeps_its_origin(cfg, trained):
    cfg(f"train {TINY} name=whole init={trained}")
    cfg(f"train {TINY} name=parts init={trained} train.steps=3")
    cfg(f"train {TINY} name=parts")
    whole, parts = (opened(f"runs/{name}/p_uncond_0.1") for name in ("whole", "parts"))
    assert whole.summary.digest == parts.summary.digest != opened(trained).summary.digest
    assert parts.record.recipe.init == opened(trained).summary
    before = snapshot("runs")
    assert "started from random weights" in cfg(f"train {TINY} init=runs/whole/p_uncond_0.1", fails=True).err
    assert snapshot("runs") == before


def test_classes_keep_their_rows_by_name_and_the_null_row_starts_at_their_mean(cfg):
    write_classes("old", ("cat", "dog"))
    write_classes("new", ("ant", "dog", "eel"))
    cfg(f"train {TINY} experiment=digits data.path=old p_uncond=0")
    line = f"train {TINY} name=new experiment=digits data.path=new init=runs/digits/p_uncond_0"
    assert "has not learnt 2" in cfg(f"{line} p_uncond=0 train.steps=0", fails=True).err
    assert "2 of 3 classes are new" in cfg(f"{line} train.steps=1 train.learning_rate=1e-12").out
    old, new = (opened(f"runs/{run}").weights[LABELS] for run in ("digits/p_uncond_0", "new/p_uncond_0.1"))
    mean = old[:2].mean(0)
    assert torch.allclose(new, torch.stack([mean, old[1], mean, mean]), atol=1e-7)


@pytest.mark.parametrize("content", [b"", b"not weights", [1, 2], {"a": torch.ones(1)}, math.sqrt])
def test_other_files_are_refused_and_run_no_code(cfg, content):
    Path("x.pt").write_bytes(content) if isinstance(content, bytes) else torch.save(content, "x.pt")
    cause = "holds a pickled math.sqrt" if content is math.sqrt else "nor the weights of a guided-diffusion network"
    assert cause in cfg("train init=x.pt", fails=True).err


def test_a_model_from_the_hub_gives_photographs(cfg):
    try:
        snapshot_download("google/ddpm-cifar10-32", allow_patterns="config.json")
    except OSError:
        pytest.skip("the Hugging Face hub is out of reach")
    said = cfg("sample checkpoint=google/ddpm-cifar10-32 sampler=sde2m T=16 num_samples=3 device=cpu out=x.npz").out
    assert "Licence of google/ddpm-cifar10-32: apache-2.0" in said
    x = torch.from_numpy(np.load("x.npz")["arr_0"]).permute(0, 3, 1, 2) / 127.5 - 1
    # In photographs, neighbouring pixels and colours go together, and few values are at the ends of the range.
    for a, b in [(x[..., 1:], x[..., :-1]), (x[:, 0], x[:, 1])]:
        assert torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1] > 0.75
    assert 0.2 < x.std() < 0.7
    assert (x.abs() > 0.99).float().mean() < 0.05
