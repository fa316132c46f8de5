import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, context_for, load_data, network_of, noise_for, perturb, recipe_for, write_classes
from PIL import Image
from scipy import stats
from scipy.spatial.distance import cdist

from cfg_guidance.diffusion.bound import negative_log_likelihood
from cfg_guidance.diffusion.guidance.classifier_free import classifier_free
from cfg_guidance.diffusion.mixture import Mixture
from cfg_guidance.reporting.studies import studies_in
from cfg_guidance.studies import gradient, implicit, price, tilt

MIXTURE = Mixture(noise_for(3, seed=9).normal(4) / 2, torch.tensor([0.05, 0.2, 0.5]).double())
LOGSNR = torch.tensor(0.5)


def images_of_the_mixture(count):
    c = torch.arange(count) % 3
    return MIXTURE.means[c] + MIXTURE.variances[c, None].sqrt() * noise_for(count, seed=1).normal(4), c


@pytest.mark.slow
def test_guided_samples_are_not_the_tilted_density_but_meet_the_closed_forms(monkeypatch):
    monkeypatch.setattr(tilt, "SAMPLES_A_CLASS", 1000)
    monkeypatch.setattr(tilt, "DIRECTIONS", 4)
    distances, variances = tilt.measure([0, 2], seed=0)[0].sheets
    (_, *unguided), (_, ancestral, ddim, by_chance) = distances.rows
    assert max(*unguided, by_chance) < 0.06 < 0.12 < min(ancestral, ddim)
    _, tilted, ancestral, drawn, ddim, drawn_by_ddim = variances.rows[1]
    assert (tilted, ancestral, ddim) == pytest.approx((0.5, 0.3875, 0.25))
    assert (drawn[0], drawn_by_ddim[0]) == pytest.approx((0.3875, 0.25), rel=0.04)


def test_the_tilted_density_is_scipys():
    points, weights = tilt.tilted(2)
    p = np.stack([stats.multivariate_normal(mean, 0.64).pdf(points) for mean in tilt.THREE.means])
    expected = p * (p / p.sum(0)) ** 2
    assert np.allclose(weights, expected / expected.sum(1, keepdims=True), atol=1e-12)


def test_exact_scores_are_gradients_even_when_guided():
    z, c = images_of_the_mixture(6)
    field = classifier_free(context_for(MIXTURE, c, 3), 3)
    assert gradient.asymmetry(gradient.probed(field, z, LOGSNR, noise_for(6).normal(8, 4)))[0] < 1e-12


def test_probes_give_the_asymmetry_of_the_full_jacobian():
    network = perturb(network_of(recipe_for(TINY))).freeze()
    z = noise_for(1).normal(1, 8, 8).float()
    full = torch.autograd.functional.jacobian(lambda z: network(z, LOGSNR[None], torch.tensor([3])), z).view(64, 64)
    field, probes = context_for(network, torch.full((100,), 3), 10).cond, noise_for(100).normal(8, 1, 8, 8).float()
    estimate, margin = gradient.asymmetry(gradient.probed(field, z.repeat(100, 1, 1, 1), LOGSNR, probes))
    assert abs(estimate - (full - full.T).norm() / (2 * full.norm())) < 1.5 * margin < 0.05


def test_the_bound_of_the_ideal_model_is_the_true_likelihood():
    x, c = images_of_the_mixture(3000)
    bound = negative_log_likelihood(MIXTURE, x, torch.stack([c, torch.full_like(c, 3)], 1), noise_for(3000), levels=24)
    log_p = np.stack(
        [
            stats.multivariate_normal(m, v).logpdf(x)
            for m, v in zip(MIXTURE.means, MIXTURE.variances.tolist(), strict=True)
        ]
    )
    exact = [-log_p[c, range(3000)].mean(), -np.log(np.exp(log_p).mean(0)).mean()]
    assert bound.mean(0).tolist() == pytest.approx(exact, abs=0.15)
    assert float((bound[:, 1] - bound[:, 0]).mean()) == pytest.approx(exact[1] - exact[0], abs=0.06)


def test_with_exact_scores_the_implicit_classifier_is_the_real_one(monkeypatch):
    monkeypatch.setattr(implicit, "NOISE_LEVELS", 400)
    x, c = images_of_the_mixture(300)
    logits = implicit.class_logits(MIXTURE, x, noise_for(300), torch.zeros(3))[0]
    exact = MIXTURE.log_densities(x, torch.full((300,), 40.0))
    assert (logits.softmax(1) - exact.softmax(1)).abs().mean() < 0.02
    assert implicit.angle(context_for(MIXTURE, c, 3, MIXTURE.log_densities), x, LOGSNR).max() < 0.01

    def reversed_model(z, logsnr, c):
        return -MIXTURE(z, logsnr, c)

    assert implicit.angle(context_for(reversed_model, c, 3, MIXTURE.log_densities), x, LOGSNR).min() > 179.99


def test_saturation_and_diversity_are_pillows_and_numpys(tmp_path):
    pixels = write_classes(tmp_path, each=3)
    found = price.saturation(torch.from_numpy(pixels))
    hsv = [
        np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("HSV"))[..., 1].mean() / 2.55 for image in pixels
    ]
    assert np.allclose(found["Colour, %"], hsv, atol=0.4)
    assert np.allclose(found["Clipped, %"], 100 * np.isin(pixels, [0, 255]).mean((1, 2, 3)))
    features, labels = noise_for(9).normal(5), torch.arange(9) % 2
    spread = price.spread_within_classes(features, labels)
    assert float(spread[labels == 1].mean()) == pytest.approx(np.cov(features[labels == 1].T).trace())


def test_a_copy_is_found_even_mirrored_and_an_image_is_not_its_own_neighbour(tmp_path, monkeypatch):
    monkeypatch.setattr(price, "ROWS_AT_ONCE", 5)
    write_classes(tmp_path / "data", each=8)
    dataset = load_data(tmp_path / "data", tmp_path / "runs/cache")
    images = dataset.images(np.arange(16))
    queries = torch.from_numpy(np.stack([images[3, ..., ::-1], images[7]]))
    distances, found = price.nearest(queries, dataset, torch.tensor([-1, 7]), mirrored=True)
    others = cdist([images[7].flatten(), images[7, ..., ::-1].flatten()], np.delete(images, 7, 0).reshape(15, -1))
    assert distances.tolist() == pytest.approx([0, others.min() / math.sqrt(192)], abs=0.1)
    assert found[0] == 3


@pytest.mark.figures
def test_the_studies_of_a_run_are_kept_like_cells_and_reach_the_report(cfg, trained):
    line = "analyze study=gradient,implicit,likelihood,price w=0,2 T=2"
    cfg(f"train {TINY} network=classifier")
    output = cfg(line).out
    for text in ["by a twin", "Angle between", "Section 5 says", "classes that lose most", "Asymmetry"]:
        assert text in output
    assert not list((trained / "shards").iterdir())
    assert cfg(line).out.count("done before") == 4
    assert re.findall(r"\n(.*) \(done before", cfg(f"{line} T=3").out) == [
        "Is it a gradient?",
        "The implicit classifier",
    ]
    cfg(f"train {TINY} train.steps=7")
    cfg("table")
    page = Path("runs/digits/report.html").read_text()
    assert "The price (p_uncond=0.1, step 6, not the current weights)" in page
    assert Path("runs/digits/study_gradient.pdf").exists()
    assert Path("runs/digits/training.png").exists()


def test_held_out_images_exclude_those_of_the_training_data(cfg):
    write_classes("seen", each=6)
    write_classes("mixed", each=8)  # Its first twelve images are the same.
    write_classes("others", ("cat", "eel"), seed=1)
    cfg(f"train {TINY} experiment=digits data.path=seen extractor=classifier")
    assert "On 4 images of mixed" in cfg("analyze study=implicit heldout=mixed").out
    assert "holds the training images" in cfg("analyze study=implicit heldout=seen", fails=True).err
    assert "such as eel" in cfg("analyze study=implicit heldout=others", fails=True).err
    assert len(studies_in(Path("runs/digits"))) == 1


def test_what_cannot_be_studied_is_refused_first(cfg, trained, monkeypatch):
    assert "two samples of each class" in cfg("analyze num_samples=10", fails=True).err
    assert "should be 'tilt'" in cfg("analyze study=angle", fails=True).err
    cfg(f"train {TINY} p_uncond=0")
    assert "never seen the null label" in cfg("analyze p_uncond=0", fails=True).err
    assert "with the unconditional one" in cfg("analyze p_uncond=0 study=gradient", fails=True).err
    monkeypatch.setattr(implicit.heldout, "CHEAP_TRAINING", 0)
    assert "Add heldout=" in cfg("analyze study=implicit", fails=True).err
    assert not studies_in(Path("runs/digits"))
