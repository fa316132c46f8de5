import copy
from pathlib import Path

import pytest
import torch
from dit_files import diffusers_dit, original_state
from helpers import SHARED_DATA, relative_error
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.errors import UserError
from cfg_guidance.models.dit_weights import from_diffusers, from_original
from cfg_guidance.networks.dit import DiT

CPU, PATH = torch.device("cpu"), Path("dit.pt")
SIZES = {"width": 16, "depth": 2, "heads": 2, "patch": 2}
Z = torch.randn(3, 4, 4, 4, generator=torch.Generator().manual_seed(1))
LOGSNR, C = torch.tensor([-7.0, 0.3, 6]), torch.tensor([0, 3, 4])


def built(read, *, bf16=False, schedule="linear"):
    with torch.device("meta"):
        network = DiT(
            read.shape, read.rows - 1, schedule=schedule, learned_variance=read.learned_variance, **read.sizes
        )
    network.load_state_dict(read.weights, assign=True)
    return network.place(CPU, bf16=bf16).eval()


def small(**sizes):
    return from_original(PATH, original_state(depth=2, **sizes), 2)


def gradient(network):
    z = Z.clone().requires_grad_()
    return torch.autograd.grad(network(z, LOGSNR, C).square().sum(), z)[0]


@pytest.mark.shared_data
@pytest.mark.parametrize("frozen", [False, True])
@torch.no_grad()
def test_output_equals_the_original_codes(frozen):
    path = Path(SHARED_DATA, "models/dit_or_sit.pt")
    read, given = from_original(path, torch.load(path), 2), load_file(path.with_name("dit_expected.safetensors"))
    dit, sit = (built(read, schedule=schedule) for schedule in ("linear", "sit"))
    if frozen:
        dit, sit = dit.freeze(), sit.freeze()
    z, logsnr = given["z"], given["logsnr"]
    t = torch.sigmoid(logsnr / 2).view(-1, 1, 1, 1)
    x_t = z / (logsnr.sigmoid().sqrt() + (-logsnr).sigmoid().sqrt()).view(-1, 1, 1, 1)
    ours = {"variance_dit": dit(z, logsnr, given["c"])[:, 4:]}
    for suffix, c in {"": given["c"], "_null": torch.full_like(given["c"], dit.null_label)}.items():
        ours[f"eps_dit{suffix}"] = dit(z, logsnr, c)[:, :4]
        ours[f"eps_sit{suffix}"] = x_t - t * sit(x_t, logsnr, c)[:, :4]
    for name, value in ours.items():
        assert (value - given[name]).abs().max() < 2e-4, name


@pytest.mark.parametrize("config", [{}, {"attention_bias": False, "out_channels": None, "norm_eps": 0.1, "side": 6}])
@torch.no_grad()
def test_output_equals_diffusers(config):
    peer, t = diffusers_dit(**config), torch.tensor([0.0, 400, 999])
    read = from_diffusers(dict(peer.config), peer.state_dict())
    z = torch.randn(3, *read.shape, generator=torch.Generator().manual_seed(1))
    assert relative_error(built(read, schedule=lambda t: t).freeze()(z, t, C), peer(z, t, C).sample) < 1e-5


def test_diffusers_legacy_class_is_read_only_with_dits_norm():
    peer = diffusers_dit()
    config = {key: value for key, value in peer.config.items() if key != "norm_eps"}
    config["_class_name"] = "Transformer2DModel"
    assert from_diffusers(config, peer.state_dict()).sizes["mlp_norm_eps"] == 1e-5
    del config["norm_type"]
    assert from_diffusers(config, peer.state_dict()) is None


@pytest.mark.parametrize(
    "config",
    [{"shared_embedders": False}, {"activation_fn": "gelu"}, {"norm_elementwise_affine": True}, {"out_channels": 5}],
)
def test_what_only_diffusers_computes_is_left_to_it(config):
    peer = diffusers_dit(**config)
    assert from_diffusers(dict(peer.config), peer.state_dict()) is None


def test_sizes_come_from_the_shapes_and_are_all_settings():
    read = from_original(PATH, original_state(side=12, channels=3, width=384, patch=4, learned_variance=False), None)
    assert (read.shape, read.rows, read.learned_variance) == ((3, 12, 12), 5, False)
    defaults = PACKAGED.component("model", "dit").parameters
    assert read.sizes == defaults | {"width": 384, "depth": 1, "heads": 6, "patch": 4}


@pytest.mark.parametrize(
    ("changes", "heads", "message"),
    [
        ({}, None, "Add model.heads=<n>"),
        ({}, 3, "model.heads=3 does not divide"),
        ({"blocks.0.mlp.fc2.bias": None}, 2, "lacks blocks.0.mlp.fc2.bias"),
        ({"blocks.0.attn.q_norm.weight": torch.ones(8)}, 2, "also holds blocks.0.attn.q_norm.weight"),
        ({"blocks.0.attn.qkv.bias": torch.ones(8)}, 2, "shape of blocks.0.attn.qkv.bias"),
        ({"pos_embed": torch.ones(1, 5, 16)}, 2, "positions"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(changes, heads, message):
    state = {name: value for name, value in (original_state() | changes).items() if value is not None}
    with pytest.raises(UserError, match=message):
        from_original(PATH, state, heads)


@pytest.mark.parametrize(("key", "value"), [("patch", 3), ("heads", 3), ("width", 18), ("depth", 0)])
def test_sizes_that_do_not_fit_are_refused(key, value):
    with pytest.raises(UserError, match=f"model.{key}={value}"):
        DiT((4, 4, 4), 4, **SIZES | {key: value})


def test_the_variance_can_be_left_out():
    read = small()
    weights = {name: value for name, value in read.weights.items() if not name.startswith("variance.")}
    without = built(read._replace(learned_variance=False, weights=weights))
    assert torch.equal(without(Z, LOGSNR, C), built(read)(Z, LOGSNR, C)[:, :4])


@pytest.mark.parametrize("bf16", [False, True])
def test_freezing_keeps_the_output_the_gradient_and_the_given_weights(bf16):
    read = small()
    before, exact = copy.deepcopy(read.weights), built(read)
    frozen = built(read, bf16=bf16).freeze().freeze()
    output = frozen(Z, LOGSNR, C)
    assert output.dtype == torch.float32
    assert relative_error(output, exact(Z, LOGSNR, C).detach()) < (0.02 if bf16 else 1e-5)
    assert relative_error(gradient(frozen), gradient(exact)) < (0.05 if bf16 else 1e-5)
    torch.testing.assert_close(read.weights, before, rtol=0, atol=0)


@pytest.mark.parametrize("bf16", [False, True])
def test_it_trains_from_zero_output_and_every_weight_has_a_gradient(bf16):
    torch.manual_seed(0)
    network = DiT((4, 4, 4), 4, learned_variance=True, **SIZES).place(CPU, bf16=bf16)
    average, optimizer = copy.deepcopy(network).eval(), torch.optim.Adam(network.parameters(), lr=0.02)
    assert not average(Z, LOGSNR, C).any()
    for _ in range(20):
        optimizer.zero_grad()
        (network(Z, LOGSNR, C)[:, :4] - Z).square().mean().backward()
        assert all(weight.grad is not None for weight in network.parameters())  # Or DDP would wait for it.
        optimizer.step()
    average.load_state_dict(network.state_dict())
    assert (average(Z, LOGSNR, C)[:, :4] - Z).square().mean() < 0.3


def test_xl_has_the_published_size_and_work():
    with torch.device("meta"):
        network = DiT((4, 32, 32), 1000, learned_variance=True, width=1152, depth=28, heads=16, patch=2)
    assert network.footprint().weights + network.positions.numel() == 675_129_632
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.freeze()(*network.example(1))
    assert counter.get_total_flops() / 2 == pytest.approx(118.6e9, rel=1e-3)
