"""What a network may predict, and where a model's levels lie."""

import pytest
import torch
from helpers import job_for, noise_for
from hypothesis import given
from hypothesis import strategies as st

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.diffusion.denoiser import denoiser
from cfg_guidance.diffusion.discrete import logsnrs_of, step_spacing
from cfg_guidance.diffusion.samplers.euler_maruyama import euler_maruyama, sit_levels
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.diffusion.spacing import PAPERS, FlowSpacing, PowerSpacing

SPACINGS = [
    PAPERS,
    step_spacing("linear"),
    step_spacing("cosine"),
    PowerSpacing(),
    PowerSpacing(1348, 0.01, None),
    FlowSpacing(shift=3),
]


@pytest.mark.parametrize("name", ["v", "x", "flow_matching", "score", "edm"])
def test_the_output_of_least_loss_is_read_as_the_true_noise(name):
    objective, x, c = PACKAGED.component("objective", name)(), noise_for(5, seed=1).normal(2, 2, 2), torch.zeros(5)
    seen = []

    def loss_of(output):
        return objective.loss(lambda *inputs: seen.append(inputs) or output, x, c, noise_for(5))

    # The loss is a parabola in each output, so one step of Newton's method finds its least.
    at_zero, at_one = (torch.func.grad(loss_of)(torch.full_like(x, value)) for value in (0, 1))
    best = at_zero / (at_zero - at_one)
    assert loss_of(best) < 1e-12
    noise = noise_for(5)
    logsnr, eps = objective.draw_logsnr(noise), noise.normal(2, 2, 2)
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    read = objective.eps(lambda *inputs: seen.append(inputs) or best, alpha * x + sigma * eps, logsnr, c)
    assert torch.allclose(read, eps)
    assert torch.equal(seen[-1][0], seen[-2][0])


def test_dits_250_levels_are_its_own_steps():
    assert torch.equal(
        step_spacing("linear").levels(250), logsnrs_of("linear")[[round(999 * k / 249) for k in range(249, -1, -1)]]
    )


@given(st.sampled_from(SPACINGS), st.sampled_from(PACKAGED.names("sampler")), st.integers(2, 1100))
def test_any_samplers_levels_rise_within_any_models_range(spacing, sampler, T):
    levels, (low, high) = job_for(sampler=sampler, T=T, spacing=spacing).levels, spacing.levels(2)
    assert len(levels) == T
    assert (levels.diff() > 0).all()
    assert low - 1e-6 <= levels[0] < levels[-1] <= high + 1e-6


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_models_time_falls_evenly_over_its_own_levels(spacing):
    times = [spacing.time_at(float(logsnr)) for logsnr in spacing.levels(10)]
    assert times == pytest.approx(torch.linspace(1, 0, 10).tolist(), abs=2e-3)


def test_sits_sampler_draws_from_a_gaussian_whose_score_it_is_given():
    def exact(z, logsnr):
        alpha, sigma = alpha_sigma(logsnr)
        return sigma * (z - alpha * 0.7) / (alpha**2 * 2.25 + sigma**2)

    noise = noise_for(20_000)
    x = euler_maruyama(denoiser(exact, None), noise.normal(1), sit_levels(250), noise)
    assert (float(x.mean()), float(x.std())) == pytest.approx((0.7, 1.5), abs=0.03)
