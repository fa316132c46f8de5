"""Through `load`, each family gives what its authors' code does."""

import argparse
import json
import math
from pathlib import Path

import diffusers
import pytest
import torch
from dit_files import diffusers_dit, original_state
from edm2_files import write_edm2
from helpers import SHARED_DATA, context_for, noise_for, relative_error, textures
from public_models import save_pipeline, small_unet, small_vae
from safetensors.torch import load_file

import cfg_guidance
from cfg_guidance.diffusion.context import with_null_from
from cfg_guidance.diffusion.denoiser import denoiser
from cfg_guidance.diffusion.guidance.classifier_free import classifier_free
from cfg_guidance.diffusion.noise import Noise, Purpose
from cfg_guidance.diffusion.pixels import from_uint8, to_uint8
from cfg_guidance.diffusion.samplers.heun import edm_levels, heun
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.errors import UserError

pytestmark = pytest.mark.usefixtures("cfg")  # For its empty folder.
MODELS = SHARED_DATA / "models"
Z, C = noise_for(3).normal(3, 8, 8).float(), torch.tensor([0, 3, 1])


def load(source, **keys):
    return cfg_guidance.load(source, **{"device": "cpu", "precision": "fp32"} | keys)


def close(ours, theirs, tolerance=2e-4):
    return (ours - theirs).abs().max() < tolerance


def predicted_image(model, z, logsnr, c=None):
    alpha, sigma = alpha_sigma(logsnr)
    return (z - sigma * model.eps(z, logsnr, c)) / alpha


def sampling_noise(count):
    return Noise(0, Purpose.SAMPLING, torch.arange(count))


@pytest.mark.shared_data
def test_edm2_and_its_sampler_give_the_original_codes_outputs():
    given = load_file(MODELS / "edm2_expected.safetensors")
    model, guide = load(MODELS / "edm2_cond.pkl"), load(MODELS / "edm2_uncond.pkl")
    assert close(model.eps(given["z"], given["logsnr"], given["c"]), given["eps"])
    assert close(guide.eps(given["z"], given["logsnr"]), given["eps_uncond"])
    assert model.logsnr_range == pytest.approx((-8.76, 12.43), abs=0.01)

    both = with_null_from(lambda z, logsnr, c: guide.eps(z, logsnr), model.eps, 10)
    denoise, levels = denoiser(classifier_free(context_for(both, given["c"], 10), 0.5), None), edm_levels(6)
    assert close(heun(denoise, alpha_sigma(levels[0])[1] * given["noise"], levels, None), given["heun_T6_w0_5"])

    # And that is what a command puts together, with no key but these.
    expected = heun(denoise, sampling_noise(5).normal(3, 16, 16), levels, None)
    drawn = model.sample(guide=MODELS / "edm2_uncond.pkl", w=0.5, T=6, classes=given["c"].tolist(), num_samples=5)
    assert (drawn.int() - to_uint8(expected)).abs().max() <= 1


@pytest.mark.shared_data
@pytest.mark.parametrize("family", ["dit", "sit"])
def test_dit_and_sit_give_the_original_codes_outputs(family):
    given = load_file(MODELS / "dit_expected.safetensors")
    model = load(MODELS / "dit_or_sit.pt", format=family, model={"heads": 2})
    assert (model.z_shape, model.image_shape, len(model.class_names)) == ((4, 8, 8), (3, 64, 64), 10)
    assert close(model.eps(given["z"], given["logsnr"], given["c"]), given[f"eps_{family}"])
    assert close(model.eps(given["z"], given["logsnr"]), given[f"eps_{family}_null"])
    if family == "dit":
        learned_v = model._predictor.with_learned_v(given["z"], given["logsnr"], given["c"])[:, 4:]
        assert close(2 * learned_v - 1, given["variance_dit"])


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
        {"beta_schedule": "squaredcos_cap_v2", "num_train_timesteps": 400},
        {"beta_schedule": "sigmoid"},
        {"rescale_betas_zero_snr": True},
        {"trained_betas": torch.linspace(0.001, 0.05, 300).tolist()},
    ],
    ids=lambda config: "-".join(config),
)
def test_a_unet_on_discrete_steps_predicts_the_image_that_its_scheduler_does(prediction, config):
    unet = small_unet(num_class_embeds=4)
    scheduler = diffusers.DDPMScheduler(prediction_type=prediction, clip_sample=False, **config)
    model = load(save_pipeline("pipeline", scheduler, unet=unet))
    assert all(map(math.isfinite, model.logsnr_range))
    for step in (20, 150, 280):
        theirs = scheduler.step(unet(Z, step, C).sample, step, Z).pred_original_sample
        logsnr = torch.logit(scheduler.alphas_cumprod[step].double())
        assert relative_error(predicted_image(model, Z, logsnr, C), theirs.detach()) < 1e-3


@pytest.mark.parametrize(
    "scheduler",
    [
        diffusers.EDMEulerScheduler(),
        diffusers.EDMEulerScheduler(prediction_type="v_prediction", sigma_data=0.8, sigma_max=40, rho=5),
        diffusers.EDMEulerScheduler(sigma_schedule="exponential"),
    ],
)
@torch.no_grad()
def test_a_unet_with_edms_scheduler_is_sampled_as_that_samples_it(scheduler):
    unet = small_unet()
    scheduler.set_timesteps(5)
    y = scheduler.init_noise_sigma * sampling_noise(2).normal(3, 8, 8)
    for t in scheduler.timesteps:
        y = scheduler.step(unet(scheduler.scale_model_input(y, t), t).sample, t, y).prev_sample
    drawn = load(save_pipeline("pipeline", scheduler, unet=unet)).sample(T=5, num_samples=2)
    assert (drawn.int() - to_uint8(y)).abs().max() <= 1
    assert drawn.float().std() > 30


@pytest.mark.parametrize("config", [{}, {"shift": 3.0}, {"invert_sigmas": True}])
@torch.no_grad()
def test_a_step_of_a_flow_is_ddims(config):
    unet, scheduler = small_unet(), diffusers.FlowMatchEulerDiscreteScheduler(**config)
    model = load(save_pipeline("pipeline", scheduler, unet=unet))
    scheduler.set_timesteps(5)
    t, shares = scheduler.timesteps[1], scheduler.sigmas[1:3].double()
    theirs = scheduler.step(unet(Z, t).sample, t, Z).prev_sample
    noise, next_noise = 1 - shares if config.get("invert_sigmas") else shares
    logsnr = -2 * torch.logit(noise)
    z = Z * sum(alpha_sigma(logsnr))
    assert close((1 - next_noise) * predicted_image(model, z, logsnr) + next_noise * model.eps(z, logsnr), theirs)
    middle = sum(model.logsnr_range) / 2
    assert middle == pytest.approx(-2 * math.log(config.get("shift", 1)))


@torch.no_grad()
def test_a_unet_of_scores_gives_tweedies_image_from_0_to_1():
    blocks = {"down_block_types": ["SkipDownBlock2D"] * 2, "up_block_types": ["SkipUpBlock2D"] * 2}
    unet = small_unet(time_embedding_type="fourier", center_input_sample=True, **blocks)
    model = load(save_pipeline("pipeline", diffusers.ScoreSdeVeScheduler(), unet=unet))
    assert model.logsnr_range == pytest.approx((-14.41, 9.21), abs=0.01)
    for s in torch.tensor([0.05, 1, 30]):
        logsnr = -2 * s.double().log()
        ours = predicted_image(model, alpha_sigma(logsnr)[0] * Z, logsnr)
        assert relative_error(ours, Z + s**2 * unet(Z, s).sample) < 1e-3
    assert model.decode(torch.stack([0 * Z[0], 1 + 0 * Z[0]])).flatten(1).unique(dim=1).tolist() == [[0], [255]]


@pytest.mark.parametrize("as_adm", [False, True])
@torch.no_grad()
def test_learned_variances_are_sampled_as_diffusers_samples_them(monkeypatch, as_adm):
    adm = {
        "block_out_channels": [32, 32], "norm_num_groups": 32, "attn_norm_num_groups": 32, "downsample_type": "resnet",
        "upsample_type": "resnet", "resnet_time_scale_shift": "scale_shift",
        "down_block_types": ["ResnetDownsampleBlock2D"] * 2, "up_block_types": ["ResnetUpsampleBlock2D"] * 2,
    }  # fmt: skip
    unet = small_unet(out_channels=6, num_class_embeds=5, **(adm if as_adm else {}))
    scheduler = diffusers.DDPMScheduler(variance_type="learned_range")
    model = load(save_pipeline("pipeline", scheduler, unet=unet), null_class=True)
    assert type(model.network).__name__ == ("UNet" if as_adm else "DiffusersNetwork")
    noise = sampling_noise(3)
    monkeypatch.setattr(diffusers.schedulers.scheduling_ddpm, "randn_tensor", lambda *_, **__: noise.normal(3, 8, 8))
    scheduler.set_timesteps(timesteps=[round(999 * k / 7) for k in range(7, -1, -1)])
    z = noise.normal(3, 8, 8)
    for t in scheduler.timesteps:
        cond, uncond = (unet(z, t, c).sample for c in (C, torch.full_like(C, 4)))
        guided = torch.cat([1.5 * cond[:, :2] - 0.5 * uncond[:, :2], cond[:, 2:]], dim=1)
        z = scheduler.step(guided, t, z).prev_sample
    drawn = model.sample(w=0.5, guided_channels=2, T=8, classes=C.tolist(), num_samples=3)
    assert (drawn.int() - to_uint8(z)).abs().float().mean() < 0.1


@pytest.mark.parametrize("shared", [True, False])
@torch.no_grad()
def test_a_dit_pipeline_is_read_with_its_own_autoencoder(shared):
    dit, vae = diffusers_dit(shared_embedders=shared), small_vae(levels=2, scaling_factor=0.4, shift_factor=0.1)
    scheduler = diffusers.DDIMScheduler(clip_sample=False)
    model = load(save_pipeline("pipeline", scheduler, transformer=dit, vae=vae))
    assert (type(model.network).__name__, model.image_shape) == ("DiT" if shared else "DiffusersNetwork", (3, 8, 8))
    z, steps = noise_for(3).normal(4, 4, 4).float(), torch.tensor([3, 400, 990])
    logsnr = torch.logit(scheduler.alphas_cumprod[steps].double())
    assert close(model.eps(z, logsnr, C), dit(z, steps, C).sample[:, :4], 2e-3)
    assert close(model.eps(z, logsnr), dit(z, steps, torch.full_like(C, 4)).sample[:, :4], 2e-3)
    assert (model.decode(z).int() - to_uint8(vae.decode(z / 0.4 + 0.1).sample)).abs().max() <= 1
    assert model.sample(T=2, num_samples=2).shape == (2, 3, 8, 8)


@torch.no_grad()
def test_a_unet_of_quantised_latents_is_decoded_by_its_own():
    vqvae = diffusers.VQModel(block_out_channels=[4], norm_num_groups=4, scaling_factor=0.5).eval()
    model = load(save_pipeline("pipeline", unet=small_unet(), vqvae=vqvae))
    assert (model.decode(Z).int() - to_uint8(vqvae.decode(2 * Z).sample)).abs().max() <= 1
    images = textures(2, 8, 0)
    assert close(model.encode(images), vqvae.encode(from_uint8(images)).latents / 2)


@torch.no_grad()
def test_edm2s_latents_are_of_images_from_0_to_1():
    write_edm2(Path("latent.pkl"), resolution=4, image_channels=4, latent=True)
    (vae := small_vae()).save_pretrained("vae")
    model, images = load("latent.pkl", vae="vae"), textures(2, 32, 0)
    mean, deviation = torch.tensor([[5.81, 3.25, 0.12, -2.15], [4.17, 4.62, 3.71, 3.28]])[..., None, None]
    raw = vae.encode(images / 255).latent_dist.mean
    assert close(x := model.encode(images), 0.5 * (raw - mean) / deviation)
    assert (model.decode(x) - 255 * vae.decode(raw).sample.clamp(0, 1)).abs().max() < 0.51


@torch.no_grad()
@pytest.mark.slow
def test_the_real_autoencoder_round_trips_images_as_diffusers_own_does():
    try:
        vae = diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-ema")
    except OSError:
        pytest.skip("the Hugging Face hub is out of reach")
    torch.save(original_state(), "dit.pt")
    model, images = load("dit.pt", format="dit", model={"heads": 2}), textures(1, 32, 3)
    raw = vae.encode(from_uint8(images)).latent_dist.mean
    assert close(x := model.encode(images), 0.18215 * raw)
    assert (model.decode(x).int() - to_uint8(vae.decode(raw).sample)).abs().max() <= 1


def test_a_training_script_says_which_family_saved_a_file():
    def saved(**flags):
        state = original_state()
        live = {name: -value for name, value in state.items()}
        torch.save({"model": live, "ema": state, "opt": {}, "args": argparse.Namespace(**flags)}, "trained.pt")
        return "trained.pt"

    torch.save(original_state(), "bare.pt")
    z, heads = noise_for(3).normal(4, 4, 4), {"model": {"heads": 2}}
    for family, flags in [("dit", {"model": "DiT-S/2"}), ("sit", {"path_type": "Linear", "prediction": "velocity"})]:
        assert torch.equal(
            load(saved(**flags), **heads).eps(z, 1, C), load("bare.pt", format=family, **heads).eps(z, 1, C)
        )
    assert len(load(saved(model="DiT-S/2", num_classes=5), **heads).class_names) == 5
    for source, keys, cause in [
        (lambda: "bare.pt", heads, "format=dit or format=sit"),
        (lambda: "bare.pt", {"format": "dit"}, "model.heads="),
        (lambda: saved(path_type="GVP"), heads, "path_type=GVP"),
        (lambda: saved(path_type="Linear"), heads | {"format": "dit"}, "Leave out format=dit"),
    ]:
        with pytest.raises(UserError, match=cause):
            load(source(), **keys)


@pytest.mark.parametrize(
    ("part", "key", "value", "cause"),
    [
        ("unet", "added_later", 1, "added_later"),
        ("unet", "sample_size", [8, 16], "only models of square images"),
        ("unet", "class_embed_type", "identity", "class_embed_type=identity"),
        ("unet", "block_out_channels", [10**6, 10**6], "not as its config says"),
        ("unet", "layers_per_block", 10**9, "more than 1,000 layers"),
        ("unet", "act_fn", "os.system", "not as its config says"),
        ("unet", "_class_name", "UNet2DConditionModel", "UNet2DConditionModel"),
        ("scheduler", "_class_name", "CMStochasticIterativeScheduler", "CMStochastic"),
        ("scheduler", "prediction_type", "flow_prediction", "prediction_type"),
        ("scheduler", "num_train_timesteps", 10**12, "num_train_timesteps"),
        ("scheduler", "beta_schedule", "other", "describes no schedule"),
        ("scheduler", "beta_end", 7, "describes no schedule"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(part, key, value, cause):
    (path,) = Path(save_pipeline("pipeline", unet=small_unet()), part).glob("*config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(UserError, match=cause):
        load("pipeline")


def test_bf16_is_near_fp32_in_diffusers_own_module():
    save_pipeline("pipeline", unet=small_unet())
    assert 0 < relative_error(load("pipeline", precision="bf16").eps(Z, 0.5), load("pipeline").eps(Z, 0.5)) < 0.03
