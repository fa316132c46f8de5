"""guidance=diffusers, against our own rules and the formulas of the guiders' papers."""

import pytest
import torch
from helpers import context_for, noise_for, table_rows

from cfg_guidance.diffusion import variants
from cfg_guidance.diffusion.guidance.classifier_free import classifier_free
from cfg_guidance.diffusion.guidance.diffusers_guider import diffusers_guider, usable_guiders
from cfg_guidance.diffusion.mixture import Mixture
from cfg_guidance.diffusion.schedule import alpha_sigma

MIXTURE = Mixture(noise_for(3, seed=9).normal(192) / 8, torch.tensor([0.05, 0.06, 0.055]).double())
Z = noise_for(3).normal(3, 8, 8)


def context():
    return context_for(MIXTURE, torch.arange(3), 3)


def at_inner_levels(guided):
    return torch.stack([guided(Z, logsnr) for logsnr in context().levels[1:3]])


def theirs(guider, prediction="velocity", **options):
    return at_inner_levels(diffusers_guider(context(), 2.0, guider=guider, prediction=prediction, **options))


@pytest.mark.parametrize("prediction", ["velocity", "epsilon", "x"])
def test_their_plain_guider_is_the_papers_rule(prediction):
    assert torch.allclose(
        theirs("ClassifierFreeGuidance", prediction), at_inner_levels(classifier_free(context(), 2.0))
    )


def test_their_projected_guider_on_images_is_ours_with_its_momentum():
    ours = variants.projected(classifier_free(own := context(), 2.0), own, 2.0, eta=0.2, momentum=-0.5, norm=None)
    options = {"eta": 0.2, "adaptive_projected_guidance_momentum": -0.5, "adaptive_projected_guidance_rescale": 0}
    cond, uncond = (at_inner_levels(lambda z, logsnr, i=i: context().pair(z, logsnr)[i]) for i in (0, 1))
    # Theirs starts from the unconditional prediction and takes 1 + w updates, and ours takes w from the conditional.
    update = (at_inner_levels(ours) - cond) / 2
    assert update.abs().max() > 1e-3
    assert torch.allclose(theirs("AdaptiveProjectedGuidance", "x", **options), uncond + 3 * update)


def test_cfg_zero_star_rests_at_first_and_then_scales_the_unconditional_velocity():
    own = context()
    guided = diffusers_guider(own, 2.0, guider="ClassifierFreeZeroStarGuidance", prediction="velocity")

    def velocity(eps, logsnr):
        alpha, sigma = alpha_sigma(logsnr)
        return (eps - (Z - sigma * eps) / alpha).flatten(1)

    first, second = own.levels[:2]
    assert velocity(guided(Z, first), first).abs().max() < 1e-9
    cond, uncond = (velocity(eps, second) for eps in own.pair(Z, second))
    uncond = uncond * (cond * uncond).sum(1, keepdim=True) / uncond.square().sum(1, keepdim=True)
    assert torch.allclose(velocity(guided(Z, second), second), 3 * cond - 2 * uncond, atol=1e-5)


def test_frequency_decoupled_guidance_with_equal_shares_is_the_papers_rule():
    plain = theirs("ClassifierFreeGuidance")
    assert torch.allclose(theirs("FrequencyDecoupledGuidance", shares=[1, 1]), plain, atol=1e-6)
    assert not torch.allclose(theirs("FrequencyDecoupledGuidance"), plain, atol=1e-4)


def test_each_guider_has_its_rows_and_takes_its_own_parameters(cfg, trained):
    names = list(usable_guiders())
    assert {"TangentialClassifierFreeGuidance", "MagnitudeAwareGuidance"} < set(names)
    cfg(f"sweep w=1 guidance=diffusers guidance.guider={','.join(names)}")
    cfg("sweep w=1 guidance=cfg,diffusers guidance.stop=0.5")
    cfg("table")
    rows = table_rows()
    assert len(rows) == len(names) + 2
    assert [row["nfe"] for row in rows if row["guidance.stop"]] == ["6"]
    for keys, cause in [
        ("guidance.guider=PerturbedAttentionGuidance", "needs only two predictions"),
        ("guidance.guider=AutoGuidance", "needs only two predictions"),
        ("guidance.guidance_scale=3", "w sets that"),
        ("guidance.zero_init=1", "It has zero_init_steps"),
        ("guidance.zero_init_steps=many", "should be a number"),
        ("guidance.start=2", "cannot take those"),
        ("guidance.prediction=v", "should be velocity"),
    ]:
        assert cause in cfg(f"sweep w=1 guidance=diffusers {keys}", fails=True).err
