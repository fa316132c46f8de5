import numpy as np
import torch
from helpers import recipe_for, settings_for, textures
from hypothesis import given
from hypothesis import strategies as st

from cfg_guidance.data.prepare import prepare
from cfg_guidance.evaluation.cell import _previewed
from cfg_guidance.evaluation.extractor import Extractor, Features
from cfg_guidance.evaluation.reference import RealImages
from cfg_guidance.sampling.class_shares import choose_shares, sample_labels
from cfg_guidance.store.cells import ExtractorSummary

DATA = recipe_for().data
MNIST = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]


@given(
    shares=st.lists(st.integers(1, 1000), min_size=1, max_size=12), count=st.integers(1, 3000), seed=st.integers(0, 9)
)
def test_any_first_labels_have_the_shares(shares, count, seed):
    labels, rates = sample_labels(count, shares, seed), np.array(shares) / sum(shares)
    assert torch.equal(sample_labels(count + 77, shares, seed)[:count], labels)
    assert (np.abs(np.bincount(labels, minlength=len(shares)) - count * rates) <= 1 + len(shares) * rates).all()
    shown = labels[_previewed(labels, DATA.resolution)]
    assert (shown == shown[0]).all()
    assert len(set(shown[0].tolist())) == min(10, len(set(labels.tolist())))


def test_nearly_even_sets_and_the_papers_tables_stay_balanced():
    assert [choose_shares("auto", sizes) for sizes in (MNIST, [51, 49], [55, 45], None)] == [
        "even",
        "even",
        "data",
        "even",
    ]
    assert (choose_shares("data", MNIST), choose_shares("even", [9, 1])) == ("data", "even")
    assert {settings_for(f"experiment=imagenet{side}").class_shares for side in (64, 128)} == {"even"}


def test_the_floor_of_the_datas_shares_does_not_measure_the_imbalance(tmp_path):
    images, labels = textures(400, 8, seed=0).numpy() // 2, np.arange(400) < 40
    images[labels] += 128
    np.savez(tmp_path / "set.npz", images, labels)
    dataset = prepare(settings_for(f"experiment=digits data.path={tmp_path}/set.npz").data, tmp_path / "runs/cache")
    summary = ExtractorSummary(name="brightness", digest="0", standard=False)
    brightness = Extractor(lambda x: Features(x.float().mean((2, 3))), summary, 1, torch.device("cpu"), 100)
    real = RealImages(dataset, brightness, tmp_path / "runs/cache")
    # The mean alone moves by 0.4 of the 128 levels between the classes.
    assert real.floor(400, [1, 1]) > 0.9 * (0.4 * 128) ** 2
    assert real.floor(400, dataset.class_sizes) < 5
