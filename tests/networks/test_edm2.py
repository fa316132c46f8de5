import copy
from functools import partialmethod
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from edm2_files import LATENT_BIAS, LATENT_SCALE, VAE_NAME, edm2_content, write_edm2, write_edm2_reference, write_pickle
from helpers import SHARED_DATA, relative_error
from safetensors.torch import load_file
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cfg_guidance.errors import UserError
from cfg_guidance.models.edm2_weights import LABELS, read_edm2_weights
from cfg_guidance.networks import edm2_blocks
from cfg_guidance.networks.edm2 import Edm2UNet
from cfg_guidance.networks.edm2_blocks import Layer, WinogradConv

CPU = torch.device("cpu")
SIZES = {"channels": 8, "multipliers": [1, 2], "blocks": 1, "attention": [4], "head_channels": 8, "dropout": 0.0}


def built(file, *, bf16=False):
    weights = dict(file.weights)
    if file.classes:
        weights[LABELS] = torch.cat([weights[LABELS], weights[LABELS].mean(dim=0, keepdim=True)])
    with torch.device("meta"):
        network = Edm2UNet(file.shape, file.classes, **file.sizes)
    network.load_state_dict(weights, assign=True)
    return network.place(CPU, bf16=bf16).eval()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return read_edm2_weights(write_edm2(tmp_path_factory.mktemp("edm2") / "network.pkl"))


@pytest.mark.shared_data
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("name", "key"), [("cond", "eps"), ("uncond", "eps_uncond")])
def test_imported_weights_give_edm2s_output(name, key, frozen):
    given = load_file(Path(SHARED_DATA, "models/edm2_expected.safetensors"))
    file = read_edm2_weights(Path(SHARED_DATA, f"models/edm2_{name}.pkl"))
    network = built(file).freeze() if frozen else built(file)
    z, logsnr, d = given["z"], given["logsnr"], file.sigma_data
    alpha, sigma = (each.sigmoid().sqrt().view(-1, 1, 1, 1) for each in (logsnr, -logsnr))
    r = (sigma**2 + d**2 * alpha**2).sqrt()
    eps = sigma * z / r**2 - d * alpha / r * network(z / r, logsnr, given["c"])
    torch.testing.assert_close(eps, given[key], atol=2e-4, rtol=0)


def test_a_file_gives_its_sizes_and_the_config_has_them_all(file):
    assert (file.sizes, file.shape, file.classes, file.sigma_data, file.latent) == (SIZES, (3, 8, 8), 4, 0.5, None)
    assert file.weights[LABELS].shape == (4, 16)
    assert {value.dtype for value in file.weights.values()} == {torch.float32}
    config = yaml.safe_load((Path(__file__).parents[2] / "cfg/model/edm2.yaml").read_text())
    assert config.keys() == {"_target_", *file.sizes}


def test_a_latent_file_gives_its_encoder(tmp_path):
    file = read_edm2_weights(write_edm2(tmp_path / "a.pkl", image_channels=4, latent=True))
    assert file.latent == (LATENT_SCALE.tolist(), LATENT_BIAS.tolist(), VAE_NAME)


def test_an_unconditional_network_ignores_the_label(tmp_path):
    network = built(read_edm2_weights(write_edm2(tmp_path / "a.pkl", classes=0)))
    z, logsnr, c = network.example(2)
    assert LABELS not in network.state_dict()
    assert torch.equal(network(z, logsnr, c), network(z, logsnr, c + 7))


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [
        ("", "class_name", "EDMPrecond", "EDMPrecond"),
        ("", "sigma_data", 0, "sigma_data=0"),
        ("", "label_dim", 5, r"embedding.label.weight has the shape \(4, 16\)"),
        ("", "img_resolution", 7, "cannot be halved"),
        ("", "unet", None, "no 'unet'"),
        ("unet", "label_balance", 0.4, "label_balance=0.4"),
        ("unet", "concat_balance", 0.4, "concat_balance=0.4"),
        ("unet.emb_noise", "weight", nn.Parameter(torch.ones(32, 8)), "channel_mult_emb"),
        ("unet.emb_noise", "weight", nn.Parameter(torch.ones(16, 16)), "channel_mult_noise"),
        ("unet.dec.8x8_up", "resample_filter", [1, 3, 3, 1], r"resample_filter=\[1, 3, 3, 1\]"),
        ("unet.dec.8x8_up", "clip_act", None, "clip_act=None"),
        ("unet.dec.8x8_up", "res_balance", 0.5, "res_balance=0.5"),
        ("unet.dec.8x8_up", "extra", nn.Parameter(torch.ones(1)), "'extra'"),
        ("unet.dec.8x8_up", "conv_res1", None, "decoder.4.conv2.weight"),
        ("unet.dec.4x4_in0", "num_heads", 1, "channels_per_head"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, module, name, value, cause):
    content = edm2_content()
    setattr(content["ema"].get_submodule(module), name, value)
    with pytest.raises(UserError, match=rf"a\.pkl cannot be read as an EDM2 network: .*{cause}"):
        read_edm2_weights(write_pickle(tmp_path / "a.pkl", content))


def test_other_pickles_are_refused(tmp_path):
    with pytest.raises(UserError, match="holds reference statistics"):
        read_edm2_weights(write_edm2_reference(tmp_path / "a.pkl", fid=(np.zeros(2), np.eye(2))))
    with pytest.raises(UserError, match="no network under `ema`"):
        read_edm2_weights(write_pickle(tmp_path / "a.pkl", [1, 2]))
    content = edm2_content()
    content["encoder"].class_name = "OtherEncoder"
    with pytest.raises(UserError, match="OtherEncoder"):
        read_edm2_weights(write_pickle(tmp_path / "a.pkl", content))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"multipliers": [1] * 5}, "cannot be halved"),
        ({"head_channels": 5}, "model.head_channels=5 does not divide"),
        ({"blocks": 0}, "model.blocks=0"),
        ({"depth": 2}, "model.depth is not a setting"),
    ],
)
def test_sizes_are_checked(change, cause):
    with pytest.raises(UserError, match=cause):
        Edm2UNet((3, 8, 8), 4, **SIZES | change)


@pytest.mark.parametrize("bf16", [False, True])
def test_freezing_keeps_the_output_the_gradient_and_the_given_weights(file, bf16):
    before, exact = copy.deepcopy(file.weights), built(file)
    z, logsnr, c = exact.example(3)
    results = []
    for network in (exact, built(file, bf16=bf16).freeze().freeze()):
        output = network(z.requires_grad_(), logsnr, c)
        results.append((output, *torch.autograd.grad(output.square().sum(), z)))
    for wanted, found in zip(*results, strict=True):
        assert found.dtype == torch.float32
        assert relative_error(found, wanted) < (0.05 if bf16 else 1e-5)
    assert all(torch.equal(value, before[name]) for name, value in file.weights.items())


def test_it_runs_frozen_without_memory():
    with torch.device("meta"):
        network = Edm2UNet((3, 8, 8), 4, **SIZES | {"multipliers": [2, 3]})
    weights = sum(weight.numel() for weight in network.parameters())
    with FlopCounterMode(display=False) as counter:
        assert network.freeze()(*network.example(1)).shape == (1, 3, 8, 8)
    assert counter.get_total_flops() > weights
    assert network.footprint().weights == pytest.approx(weights, rel=0.15)


@pytest.mark.parametrize(("classes", "bf16"), [(4, False), (0, True)])
def test_it_learns_from_scratch_with_its_weights_kept_at_unit_magnitude(classes, bf16):
    torch.manual_seed(0)
    network = Edm2UNet((1, 8, 8), classes, **SIZES | {"dropout": 0.1}).place(CPU, bf16=bf16)
    z, logsnr, c = network.example(4)
    before = copy.deepcopy(network.state_dict())
    assert not network(z, logsnr, c).any()
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())
    optimizer, losses = torch.optim.SGD(network.parameters(), 1.0), []
    for _ in range(12):
        optimizer.zero_grad()
        losses.append((network(z, logsnr + 1, c) - z).square().mean())
        losses[-1].backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters())
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimizer.step()
        network.after_step()
    assert losses[-1] < 0.9 * losses[0]
    assert all(weight.grad.any() for weight in network.parameters())
    for layer in network.modules():
        if isinstance(layer, Layer):
            assert (layer.weight.flatten(1).square().mean(dim=1) - 1).abs().max() < 1e-3
    assert not torch.equal(network(z, logsnr, c), network(z, logsnr, c))
    average = copy.deepcopy(network).eval().requires_grad_(False)
    assert torch.equal(average(z, logsnr, c), copy.deepcopy(average).freeze()(z, logsnr, c))


@pytest.fixture
def uncompiled_winograd(monkeypatch):
    monkeypatch.setattr(edm2_blocks, "for_any_shape", lambda function: function)
    monkeypatch.setattr(edm2_blocks, "WINOGRAD_CHANNELS", 8)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)


def test_winograds_convolution_is_the_plain_one(uncompiled_winograd):
    kernel, x = torch.randn(5, 3, 3, 3), torch.randn(2, 3, 4, 6)
    assert relative_error(WinogradConv(kernel)(x), nn.functional.conv2d(x, kernel, padding=1)) < 1e-5


def test_a_cpu_uses_winograds_convolution_only_when_frozen_and_at_even_sizes(tmp_path, uncompiled_winograd):
    file = read_edm2_weights(write_edm2(tmp_path / "a.pkl", resolution=6))
    exact, training, fast = built(file), built(file, bf16=True), built(file, bf16=True).freeze()
    for network in (training, fast, fast):
        network.compile_blocks()
    counts = [sum(isinstance(layer, WinogradConv) for layer in each.modules()) for each in (training, fast)]
    assert counts == [0, 7]
    assert not fast.compiled
    assert relative_error(fast(*fast.example(3)), exact(*exact.example(3))) < 0.03


@pytest.mark.slow
def test_the_blocks_that_a_gpu_compiles_have_no_graph_breaks(monkeypatch):
    with torch.device("meta"):
        network = Edm2UNet((3, 8, 8), 4, **SIZES | {"dropout": 0.1})
    monkeypatch.setattr(nn.Module, "compile", partialmethod(nn.Module.compile, fullgraph=True, backend="eager"))
    network.compile_blocks()
    assert network.compiled
    assert network(*network.example(2)).requires_grad
