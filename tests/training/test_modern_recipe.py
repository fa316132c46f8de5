from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY, noise_for, recipe_for, relative_error, settings_for, table_rows
from scipy import linalg, stats
from transformers import get_inverse_sqrt_schedule

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.store.folders import Run
from cfg_guidance.training.muon import Muon, orthogonalise
from cfg_guidance.training.trainer import rate_share

MODERN = f"{TINY} recipe=modern"


def last_checkpoint(name):
    return Run(Path("runs", name, "p_uncond_0.1")).checkpoints()[0]


@pytest.mark.parametrize("shape", [(6, 40), (40, 6), (1, 9)])
def test_an_update_keeps_the_singular_vectors_and_has_singular_values_near_one(shape):
    matrices = noise_for(3).normal(*shape) * torch.tensor([1e-4, 1, 1e4]).view(3, 1, 1)
    for matrix, found in zip(matrices, orthogonalise(matrices), strict=True):
        left, _, right = linalg.svd(matrix.numpy(), full_matrices=False)
        values = torch.from_numpy(left.T @ found.numpy() @ right.T)
        assert torch.allclose(values, values.diag().diag(), atol=1e-9)
        assert 0.65 < values.diag().min() <= values.diag().max() < 1.25


def test_muon_is_torchs_on_matrices_and_convolutions_and_adam_on_the_rest():
    shapes = [(8, 20), (8, 20), (20, 8), (4, 3, 3, 3), (5,), (3, 7)]
    start = [noise_for(1, seed).normal(*shape)[0].float() for seed, shape in enumerate(shapes)]
    ours = [each.clone() for each in start]
    ours[3] = ours[3].contiguous(memory_format=torch.channels_last)
    theirs = [each.flatten(1).clone() if each.ndim > 1 else each.clone() for each in start]
    muon = Muon(ours, embeddings={ours[-1]}, lr=0.02, momentum=0.9, weight_decay=0.3)
    peers = [
        torch.optim.Muon(theirs[:-2], lr=0.02, momentum=0.9, weight_decay=0.3),
        torch.optim.AdamW(theirs[-2:], lr=0.02, betas=(0.9, 0.95), weight_decay=0.3),
    ]
    for step in range(4):
        for number, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            gradient = noise_for(1, 10 * step + number + 10).normal(*own.shape)[0].float()
            own.grad, other.grad = torch.empty_like(own).copy_(gradient), gradient.view_as(other)
        for optimizer in (muon, *peers):
            optimizer.step()
    errors = [
        relative_error(a - first, b.view_as(first) - first) for a, b, first in zip(ours, theirs, start, strict=True)
    ]
    assert max(errors[:-2]) < 0.03  # torch's iteration is in bf16.
    assert max(errors[-2:]) < 1e-4


def test_the_decay_is_the_inverse_square_root_of_transformers():
    (theirs,) = get_inverse_sqrt_schedule(torch.optim.SGD([torch.zeros(1)]), num_warmup_steps=30).lr_lambdas
    for step in (1, 29, 30, 31, 120, 10**5):
        assert rate_share(step, 30, decay=True) == pytest.approx(theirs(step))
        assert rate_share(step, 30, decay=False) == min(1, step / 30)


def test_the_noise_levels_are_normal():
    objective = PACKAGED.component("objective", "v_normal", {"mean": -1.0, "deviation": 2.0})()
    assert stats.kstest(objective.draw_logsnr(noise_for(5000)), stats.norm(-1, 2).cdf).pvalue > 0.01


def test_three_and_three_steps_equal_six_and_the_run_remembers_its_recipe(cfg):
    line = f"train {MODERN} model.dropout=0.2 train.learning_rate=0.01"
    cfg(f"{line} name=whole")
    cfg(f"{line} train.steps=3")
    assert "steps 4 to 5" in cfg("train recipe=modern train.steps=5").out
    assert "steps 6 to 6" in cfg("train train.steps=6").out
    assert last_checkpoint("digits").read_bytes() == last_checkpoint("whole").read_bytes()
    assert "trained with recipe=modern, not recipe=paper" in cfg("train recipe=paper", fails=True).err
    assert "trained with recipe=modern, not recipe=paper" in cfg("sweep recipe=paper", fails=True).err


def test_the_recipe_is_over_the_experiment_and_under_what_is_written_beside_it(tmp_path):
    (tmp_path / "experiment").mkdir()
    for name, more in [("tuned", ""), ("chosen", "recipe: modern")]:
        text = f"# @package _global_\ndefaults: [digits]\ntrain: {{learning_rate: 0.5}}\n{more}"
        (tmp_path / f"experiment/{name}.yaml").write_text(text)
    modern = settings_for("recipe=modern").train.learning_rate
    for line, rate, optimizer in [
        ("experiment=tuned", 0.5, "adam"),
        ("experiment=tuned recipe=modern", modern, "muon"),
        ("experiment=tuned recipe=modern train.learning_rate=0.25 optimizer=adam", 0.25, "adam"),
        ("experiment=chosen", 0.5, "muon"),
        ("experiment=chosen recipe=paper", 0.5, "adam"),
    ]:
        settings = settings_for(f"--config-dir {tmp_path} {line}")
        assert (settings.train.learning_rate, settings.components["optimizer"].name) == (rate, optimizer), line


def test_the_papers_experiments_and_the_digits_keep_algorithm_1_and_own_data_does_not():
    for experiment in ("digits", "imagenet64", "imagenet128"):
        recipe = recipe_for(f"experiment={experiment}")
        assert (recipe.name, recipe.objective.name, recipe.optimizer.name) == ("paper", "epsilon", "adam")
    assert not recipe_for("experiment=imagenet64").train.decay
    assert recipe_for("experiment=own_data").optimizer.name == "muon"
    assert recipe_for("experiment=own_data recipe=paper").objective.name == "epsilon"


@pytest.mark.parametrize(
    ("line", "rate"),
    [
        ("model.channels=8", 0.02),
        ("model.channels=64", 0.005),
        ("model.channels=64 network=classifier classifier.channels=64", 0.005),
        ("network=classifier classifier.channels=64", 0.005),
        ("model=dit", 0.005),
        ("model.channels=64 train.learning_rate=0.02", 0.02),
        ("model.channels=64 recipe=modern", 0.03),
        ("model.channels=64 experiment=fashion_mnist recipe=paper", 0.001),
    ],
)
def test_a_wider_network_for_digits_gets_a_smaller_default_rate(line, rate):
    assert settings_for(line).train.learning_rate == rate


def test_the_noisy_classifier_keeps_its_own_recipe():
    settings = settings_for("recipe=modern network=classifier")
    assert settings.components["optimizer"].name == "adam"
    assert settings.train == settings_for("network=classifier").train


def test_the_printed_rate_of_the_classifier_is_the_one_that_it_trains_at(cfg):
    model, classifier = yaml.safe_load_all(cfg("train recipe=modern guidance=classifier --cfg job").out)
    assert "classifier" not in model
    assert classifier["classifier"]["learning_rate"] == classifier["train"]["learning_rate"] == 0.02


def test_the_values_that_stored_runs_know_as_modern_never_change():
    assert PACKAGED.keys_of("recipe", "modern") == {
        "objective": "v_normal",
        "optimizer": "muon",
        "train.learning_rate": 0.03,
        "train.warmup": "${train.batch_size}",
        "train.decay": True,
    }


def test_two_recipes_share_a_table_which_names_the_departure(cfg, trained):
    cfg("reproduce recipe=paper,modern p_uncond=0.1 w=1 T=2 num_samples=20")
    assert sorted((row["recipe"], row["optimizer"]) for row in table_rows()) == [("modern", "muon"), ("paper", "adam")]
    table = Path("runs/digits/table.md").read_text()
    assert "Departure from the paper: recipe=modern, not Algorithm 1" in table
    assert "optimizer=adam" not in table


@pytest.mark.parametrize("key", ["optimizer.momentum=1", "objective.deviation=0", "objective.mean=x"])
def test_a_senseless_parameter_is_refused_by_name(cfg, key):
    assert key in cfg(f"train {MODERN} {key}", fails=True).err
