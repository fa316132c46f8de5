"""The same weights in any wrapper or file give the same network, or a refusal that names the cause."""

import argparse
import functools
import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from diffusers.training_utils import EMAModel
from helpers import blueprint_of, perturb, recipe_for
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from peer import peer_of
from safetensors.torch import save_file
from test_pretrained import WIDE, as_adm, opened

from cfg_guidance.errors import UserError
from cfg_guidance.models.diffusers_scheduler import SAME_PROCESS, read_scheduler
from cfg_guidance.models.reading import AdmFlags

pytestmark = pytest.mark.usefixtures("cfg")  # For its empty folder.
FLAGS = AdmFlags(schedule="cosine", new_order=True, head_channels=4, heads=None)


@functools.cache
def averaged():
    return as_adm(blueprint_of(recipe_for("model.channels=4 model.head_channels=4")))


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def ema_pytorch(live, ema):
    return (
        under("online_model.", live)
        | under("ema_model.", ema)
        | {"initted": torch.tensor(True), "step": torch.tensor(9)}
    )


WRAPPERS = {
    "alone": lambda live, ema: ema,
    "model and ema": lambda live, ema: {"model": live, "ema": ema, "args": argparse.Namespace(lr=1), "step": 9},
    "ema first": lambda live, ema: {"ema_state_dict": ema, "model_state_dict": live, "opt": {"state": {0: {"exp_avg": torch.ones(2, 2)}}}},
    "ema inside": lambda live, ema: live | under("ema.", ema),
    "camel case": lambda live, ema: {"netG": live, "netG_EMA": ema, "avg_loss": torch.ones(3)},
    "other objects": lambda live, ema: {"net": live, "modelEMA": ema, "best": np.float64(1), "rng": np.random.get_state(), "args": argparse.Namespace(out=Path("x")), "log": defaultdict(list, a=[1]), "hparams": OmegaConf.create({"a": [1]})},
    "in the optimiser": lambda live, ema: {"state_dict": live, "optimizer_states": [{"opt": {"square_avg": torch.ones(2, 2)}, "ema": tuple(ema.values())}]},
    "underscores": lambda live, ema: {"model": live, "emas": {name.replace(".", "_"): value for name, value in ema.items()}},
    "ema-pytorch": ema_pytorch,
    "lucidrains": lambda live, ema: {"model": under("model.", live), "ema": ema_pytorch(under("model.", live), under("model.", ema))},
    "AveragedModel": lambda live, ema: under("module.", ema) | {"n_averaged": torch.tensor(4)},
    "lightning": lambda live, ema: {"epoch": 1, "state_dict": under("model.", ema), "optimizer_states": []},
    "lightning's averaging": lambda live, ema: {"current_model_state": under("net.", live), "state_dict": under("net.", ema)},
    "torch-ema": lambda live, ema: {"model": live, "ema": {"decay": 0.9, "shadow_params": list(ema.values()), "collected_params": None}},
    "latent-diffusion": lambda live, ema: {
        "state_dict": under("model.diffusion_model.", live)
        | {"model_ema.decay": torch.tensor(0.9), "betas": torch.ones(9)}
        | {f"model_ema.diffusion_model{name.replace('.', '')}": value for name, value in ema.items()}
    },
}  # fmt: skip


def digest_of(state):
    torch.save(state, "weights.pt")
    return opened("weights.pt", flags=FLAGS).summary.digest


@pytest.mark.parametrize("wrapper", WRAPPERS)
@settings(max_examples=4)
@given(prefix=st.sampled_from(["", "module.", "_orig_mod.", "module._orig_mod."]), is_double=st.booleans())
def test_any_wrapper_gives_the_averaged_weights_and_says_so(capsys, wrapper, prefix, is_double):
    ema = {prefix + name: value.double() if is_double else value for name, value in averaged().items()}
    state = WRAPPERS[wrapper]({name: -value for name, value in ema.items()}, ema)
    capsys.readouterr()
    assert digest_of(state) == digest_of(averaged())
    assert ("weights.pt: taking the" in capsys.readouterr().out) == (wrapper != "alone" or "module" in prefix)


def test_a_safetensors_file_is_known_by_its_contents():
    save_file(under("ema.", averaged()), "weights.ckpt")
    assert opened("weights.ckpt", flags=FLAGS).summary.digest == digest_of(averaged())


def test_the_live_weights_are_never_taken_for_want_of_a_choice():
    ema, other = averaged(), {name: -value for name, value in averaged().items()}
    for state, cause in [
        ({"ema_0.99": ema, "ema_0.999": other}, "different weights under ema_0.99 and ema_0.999"),
        ({"teacher": ema, "student": other}, "different weights under teacher and student"),
        ({"model": other, "ema": list(ema.values())[1:]}, "under ema that cannot be matched"),
    ]:
        with pytest.raises(UserError, match=cause):
            digest_of(state)


@pytest.fixture(scope="module")
def saved_pipeline(tmp_path_factory):
    unet = perturb(peer_of(recipe_for(WIDE))).half().float()
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(
        folder := tmp_path_factory.mktemp("pipeline")
    )
    return unet, folder


@pytest.fixture
def unet(saved_pipeline):
    shutil.copytree(saved_pipeline[1], "pipeline")
    return saved_pipeline[0]


@pytest.mark.parametrize("form", ["bin", "fp16", "fp16 bin", "unet_ema"])
def test_every_way_that_diffusers_saves_gives_the_same_weights(unet, form):
    expected = opened("pipeline").summary.digest
    stem, state = "pipeline/unet/diffusion_pytorch_model", unet.state_dict()
    Path(f"{stem}.safetensors").unlink()
    if form == "unet_ema":
        save_file({name: -value.contiguous() for name, value in state.items()}, f"{stem}.safetensors")
        EMAModel(unet.parameters(), model_cls=type(unet), model_config=unet.config).save_pretrained("pipeline/unet_ema")
    elif form == "fp16":
        save_file({name: value.half().contiguous() for name, value in state.items()}, f"{stem}.fp16.safetensors")
    else:
        torch.save(state, f"{stem}{'.fp16' * ('fp16' in form)}.bin")
    assert opened("pipeline").summary.digest == expected


def test_code_in_a_bin_file_is_named_and_not_run(unet):
    class Code:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("pipeline/unet/diffusion_pytorch_model.safetensors").unlink()
    torch.save(unet.state_dict() | {"extra": Code()}, "pipeline/unet/diffusion_pytorch_model.bin")
    with pytest.raises(UserError, match=r"pickled \w+\.mkdir"):
        opened("pipeline")
    assert not Path("ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", sorted(SAME_PROCESS))
def test_each_scheduler_that_is_read_has_ddpms_process(name):
    theirs = getattr(diffusers, name)(beta_start=1e-4, beta_end=0.02)
    theirs.save_pretrained("scheduler")
    assert read_scheduler(Path("unet")).schedule == "linear"
    assert torch.allclose(theirs.alphas_cumprod, diffusers.DDPMScheduler().alphas_cumprod)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("scheduler", "_class_name", "FlowMatchEulerDiscreteScheduler"),
        ("scheduler", "_class_name", "EDMEulerScheduler"),
        ("scheduler", "_class_name", "ScoreSdeVeScheduler"),
        ("scheduler", "use_flow_sigmas", True),
        ("scheduler", "timestep_type", "continuous"),
        ("scheduler", "predict_epsilon", False),
        ("scheduler", "beta_end", 0.012),
        ("scheduler", "beta_schedule", "sigmoid"),
        ("scheduler", "trained_betas", [0.1] * 10),
        ("scheduler", "added_later", 3),
        ("unet", "added_later", True),
        ("unet", "sample_size", [8, 16]),
        ("unet", "out_channels", 3),
        ("unet", "_class_name", "UNet2DConditionModel"),
    ],
)
def test_a_field_that_changes_the_meaning_is_refused_by_name(unet, part, key, value):
    (path,) = Path("pipeline", part).glob("*config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(UserError, match=value if key == "_class_name" else key):
        opened("pipeline")


def test_a_model_of_latents_is_refused(unet):
    Path("pipeline/vqvae").mkdir()
    with pytest.raises(UserError, match="latents for its vqvae"):
        opened("pipeline")
