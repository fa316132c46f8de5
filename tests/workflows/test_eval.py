"""`cfg eval`, references from files, and the extractors other than the default."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TINY, settings_for, table_rows, textures, write_classes
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.transforms.functional import gaussian_blur
from transformers import BitImageProcessor, Dinov2Model

from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractor import ExtractorContext
from cfg_guidance.evaluation.extractors import classifier, dinov2, inception
from cfg_guidance.evaluation.statistics import frechet_distance
from cfg_guidance.evaluation.statistics_file import StatisticsFile

CPU = torch.device("cpu")


@pytest.fixture
def evaluate(cfg, tiny_dinov2):
    def run(line, fails=False):
        outcome = cfg(f"eval out=out.json extractor=dinov2 extractor.weights={tiny_dinov2} {line}", fails=fails)
        return outcome.err if fails else json.loads(Path("out.json").read_text())

    return run


def nhwc(images):
    return np.ascontiguousarray(np.asarray(images).transpose(0, 2, 3, 1))


@pytest.mark.quick
def test_an_exported_cell_scores_as_the_sweep_did_in_any_order(cfg, trained):
    cfg("sweep w=1 num_samples=700")
    cfg("table")
    (cell,) = table_rows()
    cfg("sample w=1 num_samples=700 out=x.npz")
    with np.load("x.npz") as file:
        images, labels = file["arr_0"], file["arr_1"]
    assert (images.shape, images.dtype, sorted(labels[:10])) == ((700, 8, 8, 3), np.uint8, list(range(10)))
    np.savez("sorted.npz", images[labels.argsort()], np.sort(labels))
    for name in ("x", "sorted"):
        cfg(f"eval experiment=digits samples={name}.npz out={name}.json")
    same, ordered = (json.loads(Path(f"{name}.json").read_text()) for name in ("x", "sorted"))
    for key in ("fid", "fid_margin", "is", "precision", "recall", "fid_floor"):
        assert same[key] == pytest.approx(float(cell[key]), rel=1e-5)
    assert ordered["fid"] == pytest.approx(same["fid"], rel=1e-5)
    assert abs(ordered["is"] - same["is"]) < same["is_margin"]


def test_adms_reference_gives_its_statistics_and_its_images_serve_only_precision(cfg, served_weights, narrow_inception):
    extractor = inception.load_inception(served_weights, CPU)
    samples, whole_set = textures(6, 16, seed=1), extractor.measure([textures(8, 16, seed=2)])
    statistics = {key: value.numpy() for key, value in whole_set.tensors().items() if key != "pooled"}
    np.savez("VIRTUAL_set.npz", arr_0=nhwc(samples), **statistics)
    np.savez("x.npz", nhwc(samples))
    assert "by Inception\n" in cfg("eval samples=x.npz reference=VIRTUAL_set.npz out=x.json").out
    found, own = json.loads(Path("x.json").read_text()), extractor.measure([samples])
    assert found["fid"] == pytest.approx(frechet_distance(own.gaussian, whole_set.gaussian), rel=1e-4)
    assert found["sfid"] == pytest.approx(frechet_distance(own.spatial, whole_set.spatial), rel=1e-4)
    assert min(found["fid"], found["sfid"]) > 1
    assert (found["precision"], found["recall"], found["fid_margin"]) == (1, 1, None)

    write_classes("images", side=32)
    cfg(
        f"train {TINY} data.path=images data.resolution=16 data.channels=3 extractor=inception",
        "reference=VIRTUAL_set.npz",
    )
    cfg("sweep w=1 T=2 num_samples=7")
    output = cfg("table").out
    assert "The reference is the statistics in VIRTUAL_set.npz. It has too few images" in output
    assert "Departure: the reference's resize recipe is adm, the data's area." in output


@pytest.mark.slow
def test_sfid_takes_seven_channels_of_mixed_6d_with_channels_last(inception_weights):
    from torch_fidelity import FeatureExtractorInceptionV3

    theirs, image = FeatureExtractorInceptionV3("", ["768"], inception_weights), textures(1, 16, seed=0)
    blocks = []
    theirs.Mixed_6d.register_forward_hook(lambda *call: blocks.append(call[2]))  # Its first channels are that branch.
    theirs(image)
    expected = [blocks[0][0, c, y, x] for y in range(17) for x in range(17) for c in range(7)]
    assert torch.allclose(
        inception.load_inception(inception_weights, CPU).network(image).spatial[0], torch.stack(expected), atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "arrays", "cause"),
    [
        (
            "VIRTUAL_a",
            {"mu_s": np.zeros(2), "sigma_s": np.eye(2)},
            "from the standard Inception network, not from DINOv2",
        ),
        ("a", {"mu": np.zeros(2048)}, "comes from another extractor"),
        ("a", {"arr_0": np.zeros((4, 32, 32, 3), np.uint8)}, "for images of shape (32, 32, 3), and the samples have 8"),
        ("a", {"mu": np.full(16, np.nan)}, "not finite"),
    ],
)
def test_statistics_known_to_differ_are_refused(evaluate, name, arrays, cause):
    np.savez(name, **{"mu": np.zeros(16), "sigma": np.eye(16)} | arrays)
    write_classes("samples")
    assert cause in evaluate(f"samples=samples reference={name}.npz", fails=True)


@pytest.mark.parametrize("layout", ["grey", "colour", "channels first"])
def test_a_references_statistics_and_images_may_have_other_axes(layout, tmp_path):
    grey, cpu = textures(12, 8, seed=0)[:, :1], torch.device("cpu")
    extractor, colour = (
        classifier.classifier(ExtractorContext(cpu, (1, 8, 8), lambda: None, tmp_path, 2)),
        grey.expand(-1, 3, -1, -1),
    )
    images = {"grey": grey[:, 0], "colour": nhwc(colour), "channels first": colour / 255}[layout]
    np.savez(tmp_path / "real.npz", images, mu=np.ones((1, 64)), sigma=np.eye(64, dtype=np.float32))
    found = StatisticsFile(tmp_path / "real.npz", settings_for().data, extractor, tmp_path).measured
    assert torch.equal(found.gaussian.mean, torch.ones(64).double())
    assert torch.allclose(found.features, extractor.measure([grey]).features)


def test_samples_that_are_mostly_blank_are_not_scored(evaluate):
    images = nhwc(textures(8, 8, seed=0))
    np.savez("real.npz", images)
    np.savez("blank.npz", images * (np.arange(8) < 3)[:, None, None, None])
    assert "5 of the 8 images in blank.npz" in evaluate("samples=blank.npz reference=real.npz", fails=True)


def test_dinov2s_positions_are_sampled_where_its_own_code_samples_them():
    """On a ramp, bicubic resizing gives back about the place that it read: (i + 0.5) · 37 / 16.1 − 0.5."""
    stored = torch.cat([torch.tensor([-7.0]), torch.arange(37.0).repeat(37)]).view(1, -1, 1)
    network = SimpleNamespace(
        embeddings=SimpleNamespace(position_embeddings=stored), config=SimpleNamespace(patch_size=14)
    )
    dinov2._resize_positions(network)
    assert stored[0, 0, 0] == -7
    assert torch.allclose(stored[0, 2:16, 0], (torch.arange(1, 15) + 0.5) * 37 / 16.1 - 0.5, atol=0.06)


def test_sizes_that_differ_are_resized_only_on_request(evaluate):
    write_classes("small")
    write_classes("large", side=16)
    assert "a set of 16 px images, and the samples have 8" in evaluate("samples=small reference=large", fails=True)
    assert evaluate("samples=large reference=large data.resolution=8")["fid"] < 1e-6
    Image.new("RGB", (8, 9)).save("small/dog/tall.png")
    assert "dog/tall.png is not" in evaluate("samples=small reference=small", fails=True)


def test_unlabelled_images_score_and_what_dinov2_cannot_give_is_null(evaluate):
    write_classes("a", classes=["all"], each=8)
    write_classes("b", classes=["all"], each=8, seed=1)
    found = evaluate("samples=a reference=b")
    assert found["fid"] > 1e-3
    assert (found["is"], found["sfid"], found["num_samples"]) == (None, None, 8)
    assert found["extractor"].startswith("DINOv2 ")


def test_a_dinov2_sweep_has_no_column_for_is(cfg, trained, tiny_dinov2):
    cfg(f"sweep w=1 extractor=dinov2 extractor.weights={tiny_dinov2}")
    assert re.search(r"w = 1\.0 +[\d.]+\n", cfg("table").out)
    assert table_rows()[0]["is"] == ""


def test_dinov2_input_matches_the_librarys_own_processor(tiny_dinov2):
    images = textures(2, 64, seed=0)
    processor = BitImageProcessor(size={"shortest_edge": 224}, image_mean=dinov2.MEAN, image_std=dinov2.DEVIATION)
    with torch.no_grad():
        theirs = Dinov2Model.from_pretrained(tiny_dinov2)(**processor(list(nhwc(images)), return_tensors="pt"))
        ours = dinov2.load_dinov2(str(tiny_dinov2), CPU).network(images)
    assert torch.allclose(ours.features, theirs.last_hidden_state[:, 0], atol=0.03)


def test_weights_that_are_not_dinov2s_are_refused(tiny_dinov2, inception_weights, tmp_path):
    from safetensors.torch import save_file

    shutil.copy(tiny_dinov2 / "config.json", tmp_path)
    save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors")
    for weights in (tmp_path, inception_weights):
        with pytest.raises(UserError, match="of a DINOv2 model"):
            dinov2.load_dinov2(str(weights), CPU)


def test_a_mirror_is_reached_with_the_timeout_that_mirrors_advise(server, tmp_path, monkeypatch, capsys):
    from huggingface_hub import constants

    _, url = server
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    with pytest.raises(UserError, match="cannot get"):
        dinov2.load_dinov2("nobody/nothing", CPU)
    assert "HEAD /nobody/nothing/" in capsys.readouterr().err  # The server's log.


@pytest.mark.slow
def test_real_dinov2_ranks_damage_to_real_photographs():
    try:
        extractor = dinov2.load_dinov2("facebook/dinov2-small", CPU)
    except UserError as error:
        if "cannot get" not in str(error):
            raise
        pytest.skip("the Hugging Face hub is out of reach")
    random, photos = np.random.default_rng(0), load_sample_images().images
    corners = zip(random.integers(0, 170, 48), random.integers(150, 230, 48), strict=True)
    crops = np.stack([photos[i % 2][y : y + 256 : 4, x : x + 256 : 4] for i, (y, x) in enumerate(corners)])
    real, other = torch.from_numpy(crops).permute(0, 3, 1, 2).chunk(2)
    noisy = (other + 40 * torch.from_numpy(random.normal(size=other.shape))).clamp(0, 255).byte()
    reference = extractor.measure([real]).gaussian
    clean, *damaged = (
        frechet_distance(extractor.measure([images]).gaussian, reference)
        for images in (other, gaussian_blur(other, 9, 2.0), noisy, other[::2])
    )
    assert 1.5 * clean < min(damaged)


def test_eval_takes_a_named_runs_data_and_classifier_as_its_sweep_does(cfg):
    write_classes("mine", side=16)
    write_classes("unlabelled", classes=["all"], side=4, seed=1)
    cfg(f"train {TINY} name=mine experiment=digits data.path=mine data.resolution=4 T=2 num_samples=8")
    cfg("sample name=mine out=x.npz")
    for reference in ("", "reference=unlabelled"):
        swept = re.search(r"FID +([\d.]+)", cfg(f"sweep name=mine w=1 {reference}").out)[1]
        output = cfg(f"eval name=mine samples=x.npz {reference}").out
        assert re.search(r"FID +([\d.]+)", output)[1] == swept
    assert "Departure: the reference's resize recipe is unknown, the data's area" in output


def test_the_floor_of_unequal_classes_is_that_of_samples_drawn_as_they_are(evaluate):
    images = nhwc(textures(200, 8, seed=0))
    images[:10] = 0
    np.savez("real.npz", images, np.arange(200) >= 10)
    np.savez("drawn.npz", images[np.random.default_rng(0).integers(200, size=200)])
    found = evaluate("samples=drawn.npz reference=real.npz")
    assert found["fid_floor"] < 10 * found["fid"]
    assert "Add reference=" in evaluate("samples=drawn.npz", fails=True)
