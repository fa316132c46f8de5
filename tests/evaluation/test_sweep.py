import shutil
from pathlib import Path

import pytest
import torch
import torch_fidelity
from helpers import TINY, job_for, network_of, perturb, recipe_for, table_rows, textures, write_classes
from safetensors.torch import save_file

from cfg_guidance.diffusion.objectives.epsilon import Epsilon
from cfg_guidance.errors import UserError
from cfg_guidance.evaluation.extractors import inception
from cfg_guidance.evaluation.statistics import frechet_distance, split_score
from cfg_guidance.models.definition import Predictor
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.sampling.class_shares import sample_labels
from cfg_guidance.sampling.generate import draw

CPU = torch.device("cpu")


def cells(run):
    return sorted((run / "cells").glob("*.json"))


class Images(torch.utils.data.Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        return self.images[i]


@pytest.mark.slow
def test_fid_and_is_equal_torch_fidelitys(inception_weights, coarse_inception):
    samples, real = textures(32, 16, seed=1), textures(24, 16, seed=2)
    theirs = torch_fidelity.calculate_metrics(
        input1=Images(samples),
        input2=Images(real),
        fid=True,
        isc=True,
        cuda=False,
        cache=False,
        verbose=False,
        save_cpu_ram=True,
        feature_extractor_weights_path=str(inception_weights),
    )
    extractor = inception.load_inception(inception_weights, CPU)
    ours = extractor.measure(samples.split(13))
    fid = frechet_distance(ours.gaussian, extractor.measure([real]).gaussian)
    assert theirs["frechet_inception_distance"] > 10
    assert theirs["inception_score_mean"] > 1.5
    assert fid == pytest.approx(theirs["frechet_inception_distance"], rel=1e-4)
    assert split_score(ours.logits) == pytest.approx(theirs["inception_score_mean"], rel=1e-4)


def test_labels_are_balanced_and_do_not_depend_on_n():
    labels = sample_labels(50_000, [1] * 1000, seed=0)
    assert labels.bincount().tolist() == [50] * 1000
    assert torch.equal(sample_labels(100, [1] * 1000, seed=0), labels[:100])
    assert 400 < labels[:100].float().mean() < 600


def test_a_sample_depends_on_the_seed_and_its_position_alone():
    network = perturb(network_of(recipe_for(TINY))).place(CPU, bf16=False).freeze()

    def drawn(sampling, batch_size):
        return torch.cat(list(draw(Predictor(network, Epsilon()), sampling, torch.arange(7), batch_size))).int()

    whole = drawn(job_for(), 7)
    assert (drawn(job_for(), 2) - whole).abs().max() <= 1
    assert (drawn(job_for(seed=1), 7) - whole).abs().float().mean() > 20
    assert (drawn(job_for(w=1e-6), 3) - drawn(job_for(w=0), 3)).abs().max() <= 1
    network.compiled = True  # Pads the last batch.
    assert (drawn(job_for(), 4) - whole).abs().max() <= 1


def test_samples_that_are_not_finite_are_never_scored():
    network = network_of(recipe_for(TINY)).freeze()
    network.head.conv.bias.fill_(torch.nan)
    with pytest.raises(UserError, match="not finite"):
        next(draw(Predictor(network, Epsilon()), job_for(), torch.arange(7), 7))


def test_all_four_axes_take_lists_and_each_model_loads_once(cfg, trained, monkeypatch):
    cfg(f"train {TINY} p_uncond=0.5 num_samples=20")
    loads, ready = [], Pretrained.ready
    monkeypatch.setattr(Pretrained, "ready", lambda self, hardware: loads.append(self) or ready(self, hardware))
    cfg("sweep w=0,1 p_uncond=0.1,0.5 T=2,3 seed=0,1")
    cfg("table")
    assert len({(row["w"], row["p_uncond"], row["T"], row["seed"]) for row in table_rows()}) == 16
    assert len({row["fid"] for row in table_rows()}) >= 8
    assert len(loads) == 2


def test_a_cell_is_redone_only_for_what_changes_its_numbers(cfg, trained):
    cfg("sweep w=1 precision=fp32")
    for same in ["w=1.0", "w=1 sample_batch=3", "w=1 p_uncond=0.1 device=cpu compile=false"]:
        assert "done before" in cfg(f"sweep precision=fp32 {same}").out
    changes = ["T=3", "v=1", "num_samples=21", "seed=1", "sampler=ddim", "precision=bf16"]
    for change in changes:
        cfg(f"sweep w=1 precision=fp32 {change}")
    assert "done before" in cfg("sweep w=1 precision=fp32 sampler=ddim v=1").out
    cfg(f"train {TINY} train.steps=7")
    cfg("sweep w=1 precision=fp32")
    assert len(cells(trained)) == 2 + len(changes)


def test_a_moved_runs_folder_goes_on_even_without_its_images(cfg, trained):
    cfg("sweep w=1")
    shutil.move("runs", "moved é=1")
    shutil.rmtree("moved é=1/cache/images")
    assert cfg("sweep w=1,2", "runs_dir=moved é=1").out.count("done before") == 1


def test_a_sweep_finds_the_data_that_train_was_given(cfg):
    write_classes("images")
    cfg(f"train {TINY} experiment=digits data.path=images T=2 num_samples=4")
    cfg(f"train {TINY} train.steps=7")
    assert "Data: images" in cfg(f"train {TINY} p_uncond=0.2 T=2").out
    shutil.rmtree("runs/cache")
    assert cfg("sweep w=1").out.count("T=2 seed") == 2
    assert "trained on images (8 images, 2 classes, 8 px)" in cfg("table").out


def test_a_sweep_takes_its_rows_from_the_table_that_train_was_given(cfg, trained):
    cfg(f"train {TINY} table.w=[1,2]")
    cfg("sweep")
    assert len(cells(trained)) == 2


def test_a_kept_checkpoint_can_still_gain_cells(cfg, trained):
    cfg(f"train {TINY} train.steps=7")
    assert "at step 6" in cfg("sweep w=1 train.steps=6").out
    assert "trained with train.steps=7" in cfg("sweep w=1 train.steps=5", fails=True).err


def test_a_model_that_never_dropped_a_label_is_not_guided(cfg, trained):
    cfg(f"train {TINY} p_uncond=0 T=2 num_samples=10")
    assert "cannot be guided" in cfg("sweep w=0,1", fails=True).err
    assert not list(Path("runs").rglob("cells"))
    assert "w=0 " in cfg("sweep w=0 p_uncond=0").out


def test_guidance_trades_fid_for_is_on_real_digits(cfg):
    cfg("train train.steps=400 train.preview_every=0 precision=fp32")
    assert float(cfg("sweep w=0.1,4 T=16 num_samples=300").out.split("classifier: ")[1].split("%")[0]) > 95
    cfg("table")
    weak, strong = table_rows()
    assert float(weak["fid_floor"]) < float(weak["fid"]) < float(strong["fid"])
    assert 5 < float(weak["is"]) < float(strong["is"])


def test_standard_weights_download_once_and_give_an_unlabelled_score(cfg, served_weights, narrow_inception):
    write_classes("images", each=2)
    cfg(f"train {TINY} experiment=digits data.path=images extractor=inception T=2 num_samples=2")
    assert "Downloading" in cfg("sweep w=1").out
    served_weights.unlink()
    assert "done before" in cfg("sweep w=1").out
    assert ", scored by Inception\n" in cfg("table").out

    with Path("torch_home/hub/checkpoints/weights.pth").open("ab") as file:
        file.write(b"x")
    assert "is damaged" in cfg("sweep w=2", fails=True).err


@pytest.mark.parametrize("fault", ["missing", "altered"])
@pytest.mark.parametrize("verb", ["sweep", f"reproduce {TINY} name=new"])
def test_weights_that_cannot_be_had_stop_the_command_first(cfg, trained, served_weights, fault, verb):
    served_weights.unlink() if fault == "missing" else served_weights.write_bytes(b"other weights")
    message = cfg(f"{verb} extractor=inception", fails=True).err
    assert f"put it at {Path('torch_home/hub/checkpoints/weights.pth').absolute()}" in message
    assert ("404" if fault == "missing" else "SHA-256") in message
    assert not list(Path("torch_home/hub/checkpoints").rglob("*.pth"))
    assert not cells(trained)
    assert not Path("runs/new").exists()


@pytest.mark.slow
def test_other_weights_are_labelled_and_greyscale_is_accepted(inception_weights, tmp_path):
    save_file(torch.load(inception_weights), tmp_path / "other.safetensors")
    extractor = inception.load_inception(tmp_path / "other.safetensors", CPU)
    assert extractor.summary.name.startswith("non-standard Inception ")
    assert not extractor.summary.standard
    grey = textures(1, 8, seed=0)[:, :1]
    assert torch.allclose(extractor.network(grey)[0], extractor.network(grey.repeat(1, 3, 1, 1))[0], atol=1e-3)


class MakesAFileWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("content", ["code", "other network", "tensor", "text", "empty"])
def test_weights_of_another_kind_are_refused_and_never_run(tmp_path, content):
    path, marker = tmp_path / "weights.pth", tmp_path / "ran"
    saved = {
        "code": MakesAFileWhenUnpickled(marker),
        "other network": {"fc.weight": torch.ones(2)},
        "tensor": torch.ones(2),
    }
    torch.save(saved[content], path) if content in saved else path.write_text("hello" * (content == "text"))
    with pytest.raises(UserError, match="not a plain state dict"):
        inception.load_inception(path, CPU)
    assert not marker.exists()
