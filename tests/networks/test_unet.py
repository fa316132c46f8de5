import copy
from functools import partialmethod
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from helpers import definition_of, network_of, perturb, recipe_for, relative_error
from peer import as_model, copy_weights, peer_of

from cfg_guidance.networks.blocks import Dropout, UpsampledConv, attend
from cfg_guidance.networks.norm import _averaging_matrix, normalise

CPU = torch.device("cpu")


def inputs(recipe):
    side = recipe.data.resolution
    z = torch.randn(3, recipe.data.channels, side, side, generator=torch.Generator().manual_seed(1))
    return z, torch.tensor([-20.0, 0.3, 12.0]), torch.tensor([0, 4, recipe.data.classes])


def count(network):
    return sum(weight.numel() for weight in network.parameters())


@pytest.mark.parametrize(
    "line",
    [
        "experiment=imagenet64 data.resolution=16 model.channels=32 model.attention=[8,4,2] model.head_channels=16",
        "experiment=imagenet128 data.resolution=32 model.channels=64 model.attention=[8,4,2] model.blocks=1",
        "experiment=fashion_mnist",
    ],
)
def test_output_and_gradient_equal_diffusers(line):
    recipe = recipe_for(line)
    ours, peer = perturb(network_of(recipe)).place(CPU, bf16=False).eval(), peer_of(recipe).eval()
    copy_weights(ours, peer)
    mine, theirs = ours(*inputs(recipe)), as_model(peer)(*inputs(recipe))
    assert theirs.std() > 0.1
    assert relative_error(mine.detach(), theirs.detach()) < 1e-4
    (mine.square().sum() + theirs.square().sum()).backward()
    assert relative_error(ours.stem.weight.grad, peer.conv_in.weight.grad) < 1e-3
    assert relative_error(ours.embedding.label.weight.grad, peer.class_embedding.weight.grad) < 1e-3


@pytest.mark.parametrize(("experiment", "parameters"), [("imagenet64", 295_900_035), ("imagenet128", 421_523_715)])
def test_parameter_counts(experiment, parameters):
    recipe = recipe_for(f"experiment={experiment}", classes=1000)
    with torch.device("meta"):
        assert count(network_of(recipe)) == count(peer_of(recipe)) == parameters
    assert definition_of(recipe).footprint.weights == pytest.approx(parameters, rel=0.06)


@pytest.mark.parametrize(
    "line",
    [
        "data.resolution=12 model.channels=6 model.multipliers=[1,3,2] model.heads=2",
        "data.resolution=5 data.channels=3 model.channels=40 model.multipliers=[2] model.head_channels=20",
    ],
)
def test_odd_sizes_start_at_zero_and_use_every_weight(line):
    recipe = recipe_for(line)
    network = network_of(recipe).place(CPU, bf16=False)
    z, logsnr, c = inputs(recipe)
    assert torch.equal(network(z, logsnr, c), torch.zeros_like(z))
    perturb(network)(z, logsnr, c).square().sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())


def test_bf16_is_within_rounding_with_an_fp32_head_and_freezing_changes_nothing():
    recipe = recipe_for()
    exact = perturb(network_of(recipe)).place(CPU, bf16=False).eval()
    fast = copy.deepcopy(exact).place(CPU, bf16=True)
    with torch.no_grad():
        eps = fast(*inputs(recipe))
        assert 1e-4 < relative_error(eps, exact(*inputs(recipe))) < 2e-2
        assert (eps != eps.bfloat16().float()).float().mean() > 0.9
        assert torch.equal(fast.freeze()(*inputs(recipe)), eps)


@pytest.mark.parametrize("line", ["", "experiment=fashion_mnist"])
@pytest.mark.slow
def test_the_compiled_bf16_network_is_within_rounding_of_diffusers_in_fp32(line):
    recipe = recipe_for(line)
    fast, peer = perturb(network_of(recipe)).place(CPU, bf16=True), peer_of(recipe)
    copy_weights(fast, peer)
    fast.compile_blocks()
    mine, theirs = fast(*inputs(recipe)), as_model(peer)(*inputs(recipe))
    assert relative_error(mine.detach(), theirs.detach()) < 2e-2
    (mine.square().sum() + theirs.square().sum()).backward()
    assert relative_error(fast.stem.weight.grad, peer.conv_in.weight.grad) < 3e-2


def test_the_upsampled_convolution_is_nearest_upsampling_and_then_a_convolution():
    layer, x = UpsampledConv(3, 5).double(), torch.randn(2, 3, 4, 7, dtype=torch.float64)
    ours, plain = layer(x), F.conv2d(F.interpolate(x, scale_factor=2), layer.weight, layer.bias, padding=1)
    assert torch.allclose(ours, plain, atol=1e-12)
    assert torch.allclose(*(torch.autograd.grad(y.square().sum(), layer.weight)[0] for y in (ours, plain)))


def test_bf16_attention_in_parts_is_within_rounding_of_torchs():
    q, k, v = (2 * torch.randn(3, 5, 4, 512, 64, generator=torch.Generator().manual_seed(0))).bfloat16()
    assert relative_error(attend(q, k, v), F.scaled_dot_product_attention(q.float(), k.float(), v.float())) < 2e-2


@pytest.mark.parametrize("shape", [(8, 32, 32, 32), (7, 3, 99, 101)])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(shape):
    torch.manual_seed(0)
    x = torch.ones(shape).contiguous(memory_format=torch.channels_last)
    y = Dropout(0.1)(x)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert y.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)
    dropped = (y == 0).permute(0, 2, 3, 1).flatten().float()
    assert float(dropped.mean()) == pytest.approx(0.1, abs=0.003)
    assert float((dropped[1:] * dropped[:-1]).mean()) == pytest.approx(0.01, abs=0.001)
    assert torch.equal(Dropout(0.1).eval()(x), x)


def test_the_norm_that_gpus_use_equals_torchs():
    x, weight, bias = torch.randn(2, 9, 12) + 3, torch.randn(12), torch.randn(12)
    ours = normalise(x, weight, bias, torch.zeros(2, 24), groups=4, silu=False)
    assert torch.allclose(ours, F.group_norm(x.mT, 4, weight, bias).mT, atol=1e-4)


@pytest.mark.parametrize("groups", [4, _averaging_matrix(12, 4)], ids=["as on a GPU", "as on a CPU"])
def test_the_norm_keeps_its_digits_beside_a_large_mean(groups):
    x = 3000 + torch.randn(2, 256, 12, generator=torch.Generator().manual_seed(0))
    ours = normalise(x, torch.ones(12), torch.zeros(12), None, groups, silu=False)
    assert torch.allclose(ours.double(), F.group_norm(x.double().mT, 4).mT, atol=2e-3)


@pytest.mark.slow
def test_the_blocks_that_a_gpu_compiles_have_no_graph_breaks():
    recipe, meta = recipe_for("model.dropout=0.1"), torch.device("meta")
    network = network_of(recipe).place(meta, bf16=False)
    with patch.object(
        torch.nn.Module, "compile", partialmethod(torch.nn.Module.compile, fullgraph=True, backend="eager")
    ):
        network.compile_blocks()
    assert network.compiled
    network(*(each.to(meta) for each in inputs(recipe))).sum().backward()


@pytest.mark.parametrize(("channels", "groups"), [(4, 1), (16, 2), (24, 2), (32, 4), (64, 8), (128, 32), (192, 32)])
def test_a_narrow_network_has_groups_of_several_channels(channels, groups):
    network = network_of(recipe_for(f"model.channels={channels} model.head_channels=4"))
    assert {layer.num_groups for layer in network.modules() if isinstance(layer, torch.nn.GroupNorm)} == {groups}


@pytest.mark.parametrize(("keys", "sees_it"), [("", True), ("model.groups=32", False)])
def test_the_output_layer_of_fashion_mnist_sees_a_channels_mean(keys, sees_it):
    head = perturb(network_of(recipe_for(f"experiment=fashion_mnist {keys}"))).head
    h = torch.randn(1, 32, 28, 28, generator=torch.Generator().manual_seed(0))
    brighter = h + torch.linspace(-1, 1, 32).view(-1, 1, 1)
    assert (relative_error(head(brighter).detach(), head(h).detach()) > 1e-3) == sees_it
