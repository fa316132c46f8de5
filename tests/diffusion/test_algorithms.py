import math
from functools import partial

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler
from helpers import context_for, guided_by, job_for, noise_for
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cfg_guidance.diffusion.denoiser import denoiser
from cfg_guidance.diffusion.guidance.classifier_free import classifier_free
from cfg_guidance.diffusion.noise import splitmix64
from cfg_guidance.diffusion.objectives.epsilon import Epsilon, drop_labels
from cfg_guidance.diffusion.pixels import from_uint8, to_uint8
from cfg_guidance.diffusion.samplers.ancestral import ancestral, ancestral_step
from cfg_guidance.diffusion.samplers.ddim import ddim
from cfg_guidance.diffusion.schedule import alpha_sigma, logsnr_at, sampling_levels

NULL = 1


def exact_gaussians(z, logsnr, c):
    """The ideal ε for p(x|c) = N(0, 1) and p(x) = N(0, 2)."""
    alpha, sigma = alpha_sigma(logsnr)
    scale = sigma / (alpha**2 * torch.where(c == NULL, 2, 1) + sigma**2)
    return z * scale.view(-1, *[1] * (z.ndim - 1))


def test_schedule_ends_and_symmetry():
    levels = sampling_levels(257)
    assert levels[[0, 128, -1]].tolist() == pytest.approx([-20, 0, 20], abs=1e-8)
    assert torch.allclose(levels, -levels.flip(0), atol=1e-8)
    assert float(logsnr_at(torch.tensor(1 / 3, dtype=torch.float64))) == pytest.approx(math.log(3), abs=1e-3)


def test_sigma_keeps_its_digits_in_fp32():
    assert float(alpha_sigma(torch.tensor(20.0))[1]) == pytest.approx(math.exp(-10), rel=1e-5)


@pytest.mark.parametrize("w", [0, 1, 2])
@pytest.mark.parametrize("sampler", ["ancestral", "ddim"])
@pytest.mark.slow
def test_variance_on_exact_scores_meets_the_closed_form(sampler, w):
    """Bradley & Nakkiran, arXiv 2408.09000."""
    s = 1 + w
    run, variance = {
        "ancestral": (partial(ancestral, v=0.3), (2 - 2 ** (2 - 2 * s)) / (2 * s - 1)),
        "ddim": (ddim, 2 ** (1 - s)),
    }[sampler]
    guided, noise = classifier_free(context_for(exact_gaussians, torch.zeros(100).long(), NULL), w), noise_for(100)
    x = run(denoiser(guided, limit=lambda x: x), noise.normal(800), sampling_levels(1000), noise)
    assert float(x.var()) == pytest.approx(variance, rel=0.02)
    assert abs(float(x.mean())) < 0.015


def steps_of_diffusers(scheduler, logsnr, next_logsnr, **options):
    alpha_bar = torch.sigmoid(torch.stack([next_logsnr, logsnr]))
    betas = [1 - alpha_bar[0].item(), 1 - (alpha_bar[1] / alpha_bar[0]).item()]
    made = scheduler(2, trained_betas=betas, clip_sample=False, prediction_type="sample", **options)
    made.set_timesteps(2)
    return made


@pytest.mark.parametrize(("v", "variance_type"), [(0, "fixed_small"), (1, "fixed_large")])
def test_ancestral_step_equals_diffusers_at_both_ends_of_v(v, variance_type):
    z, x = noise_for(4).normal(1, 3, 3), noise_for(4, seed=1).normal(1, 3, 3)
    levels = {"logsnr": torch.tensor(-1.0).double(), "next_logsnr": torch.tensor(0.7).double()}

    class SameNoise:
        def normal(self, *shape):
            return torch.randn(4, *shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    scheduler = steps_of_diffusers(DDPMScheduler, **levels, variance_type=variance_type)
    theirs = scheduler.step(x, 1, z, generator=torch.Generator().manual_seed(0)).prev_sample
    assert torch.allclose(ancestral_step(z, x, SameNoise(), **levels, v=v), theirs, atol=1e-5)


def test_ddim_step_equals_diffusers():
    z, x = noise_for(4).normal(1, 3, 3), noise_for(4, seed=1).normal(1, 3, 3)
    levels = {"logsnr": torch.tensor(-1.0).double(), "next_logsnr": torch.tensor(0.7).double()}
    theirs = steps_of_diffusers(DDIMScheduler, **levels).step(x, 1, z).prev_sample
    # The last prediction is z itself, so that the sampler gives back where its one step went.
    ours = ddim(lambda z, logsnr: x if logsnr < 0 else z, z, torch.stack(list(levels.values())), None)
    assert torch.allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(("w", "rows"), [(0, [3]), (0.3, [6])])
def test_w_is_the_scale_less_one_and_both_passes_share_a_batch(w, rows):
    seen = []

    def model(z, logsnr, c):
        seen.append(len(z))
        return (c != 7).double()

    eps = guided_by(job_for(w=w), model, torch.arange(3), 7)(torch.zeros(3), torch.tensor(0.0))
    assert eps.tolist() == pytest.approx([1 + w] * 3)
    assert seen == rows


def test_x_is_clipped_after_the_mix_at_each_of_the_levels():
    predictions, levels = [], []

    def model(z, logsnr, c):  # Conditionally x is 3, unconditionally 4: at w = 2.5 they mix to 0.5.
        levels.append(float(logsnr[0]))
        alpha, sigma = alpha_sigma(logsnr[:, None])
        return (z - alpha * torch.where(c == NULL, 4, 3)[:, None]) / sigma

    for w, expected in [(2.5, 0.5), (0.5, 1.0)]:
        predictions.clear(), levels.clear()
        denoise = denoiser(classifier_free(context_for(model, torch.tensor([0]), NULL), w))

        def noted(z, logsnr, denoise=denoise):
            predictions.append(denoise(z, logsnr))
            return predictions[-1]

        ddim(noted, noise_for(1).normal(1), sampling_levels(5), None)
        assert list(map(float, predictions)) == pytest.approx([expected] * 5, abs=1e-6)
        assert levels == sampling_levels(5).tolist()


@pytest.mark.parametrize("p_uncond", [0, 0.1, 0.5])
def test_each_example_has_its_own_drop_coin(p_uncond):
    c = drop_labels(torch.zeros(100_000, dtype=torch.long), noise_for(100_000), p_uncond=p_uncond, null_label=NULL)
    assert float((c == NULL).double().mean()) == pytest.approx(p_uncond, abs=0.004 if p_uncond else 0)


def test_loss_of_the_ideal_model_meets_the_closed_form():
    """For x ~ N(0, 1) the least error at λ is α², whose mean under a symmetric schedule is a half."""
    x, c = noise_for(50_000, seed=5).normal(1, 2, 2), torch.zeros(50_000, dtype=torch.long)
    loss = Epsilon().loss(exact_gaussians, x, c, noise_for(50_000))
    assert float(loss) == pytest.approx(0.5, abs=0.01)


def test_splitmix64_gives_its_published_outputs():
    outputs = splitmix64(torch.tensor(1234567), torch.arange(1, 4)).tolist()
    assert [value % 2**64 for value in outputs] == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_noise_is_normal_and_uncorrelated():
    noise = noise_for(200)
    draws = [
        noise.normal(500),
        noise.normal(500),
        noise_for(200, seed=1).normal(500),
        noise_for(200, start=1).normal(500),
    ]
    assert stats.kstest(draws[0].flatten(), "norm").pvalue > 0.01
    correlations = torch.corrcoef(torch.stack([*draws, draws[0].roll(1, 1)]).flatten(1))
    assert (correlations - torch.eye(5)).abs().max() < 0.015


@given(seed=st.integers(0, 2**63 - 1), start=st.integers(0, 40), count=st.integers(1, 10))
def test_noise_depends_on_seed_and_position_alone(seed, start, count):
    whole, part = noise_for(50, seed), noise_for(count, seed, start)
    for shape in [(), (3, 5), (17,)]:
        assert torch.equal(whole.normal(*shape)[start : start + count], part.normal(*shape))


def test_all_levels_round_trip_and_pixels_round():
    levels = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(to_uint8(from_uint8(levels)), levels)
    assert torch.equal(to_uint8(from_uint8(levels) - 0.4 / 127.5), levels)
