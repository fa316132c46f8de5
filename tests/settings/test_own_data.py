"""What is chosen for `data.path=` with no experiment."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, load_data, settings_for, table_rows, write_classes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cfg_guidance.data.overview import Overview
from cfg_guidance.evaluation.extractors.classifier import load_classifier
from cfg_guidance.settings import own_data, request
from cfg_guidance.workflows.train import trainings_of

QUICK = "train.steps=2 train.batch_size=4 T=2 num_samples=20 w=0,1"


@pytest.fixture(autouse=True)
def small_cpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(own_data, "MANY_CORES", 10**6)


def chosen_for(monkeypatch, line="", images=10_000, side=375, colour=True):
    Path("photos").mkdir(exist_ok=True)
    monkeypatch.setattr(request, "look_at_images", lambda *_: Overview(images, 20, "", side, side, colour))
    return settings_for(f"experiment=own_data data.path=photos {line}", "reproduce")


def test_photographs_get_a_table_and_later_commands_find_it(cfg):
    write_classes("my photos", side=12)
    said = cfg(f"reproduce {QUICK}", "data.path=my photos/").out
    assert "my photos has 8 colour images in 2 classes, of about 12 px" in said
    assert "'name=my photos'" in said
    assert said.index("The table will take about") < said.index("steps 1 to 2")
    assert {(row["data.resolution"], row["data.channels"], row["w"]) for row in table_rows("my photos")} == {
        ("12", "3", "0.0"),
        ("12", "3", "1.0"),
    }
    assert cfg("sweep").out.count("done before") == 2  # It is the only folder.
    shutil.copytree("runs/my photos", "runs/other")
    assert "'name=my photos'" in cfg("sweep", fails=True).err
    assert cfg("sweep", "data.path=my photos").out.count("done before") == 2

    shutil.rmtree("my photos")
    said = cfg("train train.steps=3 device=cpu", "name=my photos").out
    assert "steps 3 to 3" in said
    assert "cfg chose" not in said


def test_a_run_keeps_its_choice_on_another_machine(cfg, monkeypatch):
    write_classes("photos", side=32)
    cfg("train data.path=photos train.steps=1 train.batch_size=2")
    monkeypatch.setattr(own_data, "MANY_CORES", 1)
    assert "resolution: 32" in cfg("train data.path=photos name=new --cfg job").out
    assert "resolution: 16" in cfg("train data.path=photos p_uncond=0.2 --cfg job").out


def test_the_choice_follows_the_machine_the_images_and_the_users_keys(monkeypatch):
    def choice(*line, **images):
        found = chosen_for(monkeypatch, *line, **images)
        return found.data.resolution, found.data.channels, found.train.steps, found.components["extractor"].name

    assert choice() == (16, 3, 1500, "classifier")
    assert choice(images=150, colour=False) == (16, 1, 800, "classifier")
    assert choice("train.batch_size=8", images=150)[2] == 800  # An ablation of the batch changes nothing else.
    assert choice("device=cuda") == (64, 3, 20_000, "inception")
    assert choice("device=cuda", side=28, colour=False) == (28, 1, 20_000, "classifier")
    assert choice("device=cuda", images=500) == (64, 3, 1200, "classifier")
    assert choice("data.resolution=40 train.steps=7 extractor=dinov2") == (40, 3, 7, "dinov2")


@given(st.integers(1, 300), st.booleans(), st.sampled_from(["cpu", "cuda"]))
@pytest.mark.slow
def test_the_network_fits_images_of_any_size(monkeypatch, side, is_typed, device):
    typed = f"data.resolution={side}" if is_typed else ""
    settings = chosen_for(monkeypatch, f"device={device} {typed}", side=side)
    trainings_of([settings])[0].definition.blueprint.check()
    assert settings.data.resolution <= max(side, 4)


def test_colour_is_found_in_any_class_and_damaged_files_are_left_to_the_preparing(cfg):
    write_classes("photos", each=250, side=12)
    for path in Path("photos/cat").iterdir():
        Image.open(path).convert("L").save(path)
    Path("photos/cat/0000.png").write_text("torn")
    assert settings_for("data.path=photos").data.channels == 3
    assert "cat/0000.png" in cfg("prepare data.path=photos", fails=True).err


@pytest.mark.parametrize("path", ["photos/cat", "one"])
def test_images_without_classes_are_told_how_to_get_some(cfg, path):
    write_classes("photos", side=12)
    write_classes("one", classes=["cat"], side=12)
    assert "class in a folder" in cfg(f"reproduce data.path={path}", fails=True).err


def test_images_that_the_default_experiment_takes_still_go_to_it(cfg):
    write_classes("photos", side=16)
    cfg(f"train {TINY} data.path=photos data.resolution=8 data.channels=3")
    Path("photos").rename("moved")
    cfg("train data.path=moved train.steps=7")
    assert sorted(path.name for path in Path("runs").iterdir()) == ["cache", "digits"]


@pytest.mark.parametrize(
    ("path", "name"),
    [("pets.tar.gz", "pets"), ("pets/train", "pets_train"), ("cache.zip", "here_cache"), (".pets.zip", "pets")],
)
def test_the_folder_is_named_for_the_images(path, name):
    assert own_data.folder_name_for(Path("/here", path)) == name


@pytest.mark.slow
def test_the_scoring_classifier_of_a_small_set_learns_its_classes():
    for name, colour in [("red", (180, 60, 60)), ("blue", (60, 60, 180))]:
        Path("photos", name).mkdir(parents=True)
        for number, noise in enumerate(np.random.default_rng(0).integers(-50, 50, (15, 8, 8, 3))):
            Image.fromarray((noise + colour).astype(np.uint8)).save(f"photos/{name}/{number}.png")
    dataset = load_data("photos")
    extractor = load_classifier(dataset, Path("cache"), torch.device("cpu"))
    logits = extractor.measure([torch.from_numpy(dataset.images(np.arange(30)))]).logits
    assert (torch.as_tensor(logits).softmax(dim=1)[range(30), dataset.labels] > 0.95).all()
