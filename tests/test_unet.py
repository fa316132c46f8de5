import copy

import pytest
import torch
from helpers import perturb, recipe_for, relative_error
from peer import as_model, copy_weights, peer_of

from cfg_guidance.networks.unet import UNet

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
    ours, peer = perturb(UNet.of(recipe)).place(CPU, bf16=False).eval(), peer_of(recipe).eval()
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
        assert count(UNet.of(recipe)) == count(peer_of(recipe)) == parameters
    assert recipe.plan.weights == pytest.approx(parameters, rel=0.06)


@pytest.mark.parametrize(
    "line",
    [
        "data.resolution=12 model.channels=6 model.multipliers=[1,3,2] model.heads=2",
        "data.resolution=5 data.channels=3 model.channels=40 model.multipliers=[2] model.head_channels=20",
    ],
)
def test_odd_sizes_start_at_zero_and_use_every_weight(line):
    recipe = recipe_for(line)
    network = UNet.of(recipe).place(CPU, bf16=False)
    z, logsnr, c = inputs(recipe)
    assert torch.equal(network(z, logsnr, c), torch.zeros_like(z))
    perturb(network)(z, logsnr, c).square().sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())


def test_bf16_is_within_rounding_with_an_fp32_head_and_freezing_changes_nothing():
    recipe = recipe_for()
    exact = perturb(UNet.of(recipe)).place(CPU, bf16=False).eval()
    fast = copy.deepcopy(exact).place(CPU, bf16=True)
    with torch.no_grad():
        eps = fast(*inputs(recipe))
        assert 1e-4 < relative_error(eps, exact(*inputs(recipe))) < 2e-2
        assert (eps != eps.bfloat16().float()).float().mean() > 0.9
        assert torch.equal(fast.freeze()(*inputs(recipe)), eps)
