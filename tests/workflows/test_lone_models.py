"""Every verb on a model that was not trained here."""

import json
import shutil
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
import yaml
from edm2_files import write_edm2, write_edm2_reference
from helpers import noise_for, settings_for, table_rows
from PIL import Image
from public_models import (
    QUICK,
    drawn_in_every_way,
    loaded,
    save_pipeline,
    small_unet,
    small_vae,
    write_dit,
    write_family,
)

import cfg_guidance
from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.errors import UserError
from cfg_guidance.models import fetching
from cfg_guidance.reporting.grids import labelled
from cfg_guidance.runtime.download import Download, fetch
from cfg_guidance.studies import tilt
from cfg_guidance.workflows.parts import opener_of

GUIDER = "guide=uncond.pkl w=1 guidance=diffusers guidance.guider"


@pytest.fixture(params=["edm2", "dit", "sit", "unet"])
def family(request, cfg):
    return write_family(request.param)


@pytest.fixture
def edm2(cfg):
    return write_family("edm2")


def test_a_file_and_a_reference_make_a_table(cfg, family):
    assert "2 cells" in cfg(f"plan {family} {QUICK} w=0,1").out
    cfg(f"sweep {family} {QUICK} w=0,1")
    said = cfg(f"reproduce {family} {QUICK} w=0,1").out
    assert (said.count("done before"), Path("runs/model/claims.md").read_text().count("To settle it")) == (2, 3)
    assert "The table is complete" in cfg(f"plan {family} {QUICK} w=0,1").out
    rows = table_rows("model")
    assert [(row["w"], row["p_uncond"], row["train.steps"]) for row in rows] == [("0.0", "", ""), ("1.0", "", "")]
    assert rows[0]["fid"] != rows[1]["fid"]
    assert rows[0]["checkpoint"].startswith("model")
    assert [row["fid"] for row in cfg_guidance.results("runs/model")] == [float(row["fid"]) for row in rows]
    assert str(Path.cwd()) not in Path("runs/model/report.html").read_text(encoding="utf-8")

    drawing = QUICK.replace(" reference=real extractor=classifier", "")
    cfg(f"sample {family} {drawing} w=1 out=kept.npz")
    cfg(f"sample {family} {drawing} w=1 out=anew.npz runs_dir=other")
    assert np.array_equal(np.load("kept.npz")["arr_0"], np.load("anew.npz")["arr_0"])


def test_every_rule_and_sampler_works_on_every_family(cfg, family):
    drawn = drawn_in_every_way(family, device="cpu")
    assert len({each.numpy().tobytes() for each in drawn}) == len(drawn)


def test_the_studies_need_no_training_data(cfg, family):
    line = f"analyze {family} T=3 num_samples=8 w=0,1 device=cpu extractor=classifier"
    said = cfg(f"{line} study=gradient,likelihood,implicit heldout=real").out
    assert "noised samples of its own at w = 0" in said
    assert "Implicit, by the bound" in said
    assert ("densities of the latents" in said) == ("vae" in family)
    said = cfg(f"{line} study=price,gradient data.path=real").out
    assert "Nearest training images" in said
    assert "noised training images" in said
    cfg("table name=model")


def test_the_price_is_relative_to_no_guidance_where_there_is_no_data(cfg, edm2, tiny_dinov2, monkeypatch):
    monkeypatch.setattr(tilt, "SAMPLES_A_CLASS", 20)  # That study runs too, and is not the point.
    extractor = f"extractor=dinov2 extractor.weights={tiny_dinov2}"
    said = cfg(f"analyze checkpoint=model.pkl guidance=icg w=0,2 T=2 num_samples=8 {extractor}").out
    (study,) = Path("runs/model/studies").glob("price_*.json")
    assert "Diversity, % of w = 0" in study.read_text()
    assert all(f"Leaving out study={name}" in said for name in ("gradient", "likelihood", "implicit"))


def test_a_search_finds_a_w(cfg, edm2):
    assert "Best: w=" in cfg(f"search {edm2} {QUICK} w=0,1,2 T=2 num_samples=512").out


def test_a_model_brings_its_own_sampler(cfg, edm2):
    dit = write_dit("dit.pt")
    for keys, expected in [
        ("checkpoint=model.pkl", ("heun", [32], 8, "model", [0])),
        ("checkpoint=model.pkl protocol=fast w=0,1 name=mine", ("sde2m", [32], 8, "mine", [0, 1])),
        ("checkpoint=model.pkl experiment=imagenet64 w=0", ("ancestral", [256], 8, "model", [0])),
        (f"{dit} format=dit w=1", ("learned_variance", [250], 16, "dit", [1])),
        (f"{dit} format=sit w=1 protocol=paper", ("euler_maruyama", [250], 16, "dit", [1])),
    ]:
        found = settings_for(keys, "sweep")
        assert (found.components["sampler"].name, found.T, found.data.resolution, found.name, found.w) == expected
        assert (found.num_samples, found.components["extractor"].name) == (50_000, "inception")


def test_an_unconditional_model_has_one_row_and_autoguidance(cfg, edm2):
    save_pipeline("strong", unet=small_unet())
    save_pipeline("weak", unet=small_unet(seed=1))
    assert "its table is the row w = 0" in cfg(f"sweep checkpoint=strong {QUICK}").out
    cfg(f"sweep checkpoint=strong {QUICK} guidance=auto guide=weak w=0,1")
    assert "To settle it" not in cfg("table").out
    assert [(row["w"], row["guidance"], row["nfe"]) for row in table_rows("strong")] == [
        ("0.0", "cfg", "3"),
        ("1.0", "auto", "6"),
    ]
    for rule in ("cfg", "icg"):
        assert "model is unconditional" in cfg(f"sweep checkpoint=strong {QUICK} guidance={rule} w=1", fails=True).err


def test_a_diffusers_model_with_no_null_row_is_guided_in_each_of_the_other_ways(cfg, edm2):
    save_pipeline("plain", unet=small_unet(num_class_embeds=4))
    save_pipeline("with_null", unet=small_unet(num_class_embeds=5, seed=1))
    ways = ["w=0", "guide=uncond.pkl", "guidance=icg", "guidance=auto guide=with_null guide_file.null_class=true"]
    for keys in ways:
        cfg(f"sweep checkpoint=plain null_class=false {QUICK} {keys}" + " w=1" * (keys != "w=0"))
    cfg("table")
    assert len({row["fid"] for row in table_rows("plain")}) == len(ways)


def test_the_keys_of_a_guides_file_leave_the_model_alone(cfg):
    write_family("dit")
    write_dit("released.pt", width=384, depth=1)
    line = f"sweep checkpoint=released.pt format=sit vae=vae guidance=auto guide=model.pt w=0,1 {QUICK}"
    assert "Add guide_file.heads=" in cfg(line, fails=True).err
    cfg(f"{line} guide_file.heads=2")
    assert cfg(f"{line} guide_file.heads=1").out.count("done before") == 1
    assert cfg(f"{line} guide_file.heads=2 guide_file.format=dit").out.count("done before") == 1
    assert cfg(f"{line} guide_file.heads=2 guide_file.format=sit").out.count("done before") == 2


def test_a_loaded_model_stays_itself_and_reads_a_replaced_guide(cfg, edm2):
    model, guide = loaded(edm2, T=3, num_samples=2, w=1)
    for keys in ({"checkpoint": guide}, {"format": "sit"}, {"model.heads": 4}):
        with pytest.raises(UserError, match="Give it to load"):
            model.sample(**keys)
    before = model.sample(guide=guide)
    write_edm2(Path(guide), classes=0, seed=2, channels=4)
    assert not torch.equal(model.sample(guide=guide), before)


@pytest.mark.parametrize(
    ("scheduler", "clips", "T"),
    [
        (diffusers.DDPMScheduler(beta_schedule="squaredcos_cap_v2"), True, 1000),
        (diffusers.DDPMScheduler(beta_schedule="squaredcos_cap_v2", clip_sample=False), False, 999),
        (diffusers.DDPMScheduler(clip_sample=False, thresholding=True), True, 1000),
        (diffusers.EulerDiscreteScheduler(), False, 50),
    ],
)
def test_a_scheduler_says_whether_to_clip_and_on_how_many_steps(cfg, scheduler, clips, T):
    settings = settings_for(f"checkpoint={save_pipeline('model', scheduler, unet=small_unet())}", "sample")
    model = opener_of(settings).open("checkpoint", settings.checkpoint, "unet").definition
    assert (model.clips, settings.T) == (clips, [T])
    assert set(model.spacing.levels(T).tolist()) <= set(model.spacing.logsnrs)


@pytest.mark.quick
def test_the_cost_counts_the_smaller_guide_for_what_it_is(cfg, edm2):
    cfg(f"reproduce {edm2} {QUICK} w=1")
    (row,) = table_rows("model")
    assert row["nfe"] == "10"
    assert 6 < float(row["cost"]) < 7
    assert row["method"].startswith("classifier-free (uncond.pkl, ")


def test_whatever_changes_the_pixels_names_another_cell(cfg):
    line = f"sweep {write_family('dit')} {QUICK} w=1"
    small_vae(seed=1).save_pretrained("other")
    for change in ["", "guided_channels=3", "vae=other", "format=sit sampler=ddim", "sampler=ddim"]:
        assert "done before" not in cfg(f"{line} {change}").out
    shutil.move("model.pt", "moved.pt")
    shutil.move("vae", "moved")
    assert "done before" in cfg(f"{line} checkpoint=moved.pt vae=moved name=model").out
    said = cfg("table name=model").out
    assert "classifier-free, guided_channels=3" in said
    assert "Latents are decoded by other, " in said
    assert len({row["fid"] for row in table_rows("model")}) == 5


def test_a_lone_model_shares_a_folder_with_trained_ones(cfg, trained):
    cfg("sweep w=1")
    cfg(f"sweep checkpoint={trained} name=digits experiment=digits w=1 num_samples=20")
    cfg("table")
    own, lone = sorted(table_rows(), key=lambda row: row["checkpoint"])
    assert own["fid"] == lone["fid"]
    assert (own["p_uncond"], lone["p_uncond"], lone["superseded"]) == ("0.1", "", "false")
    assert "nothing to score" in cfg(f"sweep checkpoint={trained}", fails=True).err


def test_ranks_and_a_launcher_give_the_same_cell(cfg, edm2):
    cfg(f"sweep {edm2} {QUICK} w=1 devices=2 hydra/launcher=submitit_local")
    assert "done before" in cfg(f"sweep {edm2} {QUICK} w=1").out


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("reference=null", "nothing to score model.pkl"),
        ("w=1", "guide=<an unconditional network>"),
        ("guidance=auto", "Add guide="),
        ("guidance=auto guide=model.pkl", "is the model itself"),
        ("guidance=auto guide=uncond.pkl", "Use guidance=cfg"),
        ("guide=model.pkl", "takes no guide= but an unconditional"),
        ("guide=large.pkl", "is for 4 classes of 3x16x16"),
        (f"{GUIDER}=FrequencyDecoupledGuidance guidance.shares=[1,1,1,1,1]", "cannot guide this model"),
        (f"{GUIDER}=AdaptiveProjectedGuidance guidance.adaptive_projected_guidance_momentum=a", "cannot guide this"),
        ("sampler=learned_variance", "has learnt its variances"),
        ("guidance=icg guided_channels=3", "fewer than the model's 3"),
        ("data.resolution=64", "data.resolution=8, not 64"),
        ("model.channels=64", "is about training"),
        ("p_uncond=0.1", "both name a model"),
        ("vae=real", "is for a model of latents"),
        ("data.path=real/a", "does not"),
        ("checkpoint=stats.pkl", "stats.pkl"),
        ("checkpoint=models/model.pkl", "is not a file"),
        ("checkpoint=real/model", "is not a file"),
        ("checkpoint=unsure", "null_class=true or null_class=false"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_work(cfg, edm2, keys, cause):
    write_edm2(Path("large.pkl"), classes=0, resolution=16)
    write_edm2_reference(Path("stats.pkl"))
    if "unsure" in keys:
        save_pipeline("unsure", unet=small_unet(num_class_embeds=5))
    assert cause in cfg(f"sweep checkpoint=model.pkl {QUICK} {keys}", fails=True).err
    assert not Path("runs/model").exists()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("clip=true", "is for pixels"),
        ("threshold=0.9", "is for pixels"),
        ("vae=coarse", "at 1/2 of"),
        ("vae=real", "not the folder"),
    ],
)
def test_latents_are_never_clipped_nor_decoded_by_another_kind(cfg, keys, cause):
    small_vae(levels=2).save_pretrained("coarse")
    assert cause in cfg(f"sweep {write_family('dit')} {QUICK} {keys}", fails=True).err


@pytest.mark.usefixtures("coarse_inception")
def test_a_preset_downloads_its_files_and_shows_the_published_figure(cfg, edm2, server, served_weights, monkeypatch):
    folder, url = server
    preset = yaml.safe_load(
        Path(cfg_guidance.__file__).parents[1].joinpath("cfg/experiment/edm2_s_64_auto.yaml").read_text()
    )
    names = {key: preset[key].rpartition("/")[2] for key in ("checkpoint", "guide", "reference")}
    write_edm2(folder / names["checkpoint"], resolution=64, channels=4)
    write_edm2(folder / names["guide"], resolution=64, channels=4, seed=1)
    write_edm2_reference(folder / "img64.pkl", fid=(np.zeros(2048), np.eye(2048)))
    monkeypatch.setitem(fetching.LICENCES, f"{url}/edm2", fetching.LICENCES["https://nvlabs-fi-cdn.nvidia.com/edm2/"])
    keys = " ".join(f"{key}={url}/{name}" for key, name in names.items())
    said = cfg(f"reproduce experiment=edm2_s_64_auto {keys} w=0.7 T=2 num_samples=2 precision=fp32").out
    assert f"Licence of {names['guide']}: CC BY-NC-SA 4.0" in said
    assert "Published: FID 1.01 at w=0.7, by Karras et al." in said
    departures = [line.partition(": ")[2] for line in said.splitlines() if line.startswith("Departure")]
    assert departures[:4] == [
        "T=2, not 32.",
        "num_samples=2, not 50000.",
        "precision=fp32, not fp16.",
        "theirs is the best of several runs.",
    ]
    table = Path("runs/edm2_s_64_auto/table.md").read_text(encoding="utf-8")
    assert "| Published FID |" in table
    assert next(line for line in table.splitlines() if line.startswith("| w = 0.7")).endswith("| 1.01 |")
    assert url not in Path("runs/edm2_s_64_auto/table.csv").read_text(encoding="utf-8")
    assert "is trained already" in cfg("train experiment=edm2_s_64_auto", fails=True).err


@pytest.mark.parametrize(
    ("preset", "millions", "gigaflop"),
    # The papers' tables: parameters, and multiply-adds where they give them.
    [
        ("edm2_s_64", 280, 102),
        ("edm2_s_64_auto", 280, 102),
        ("dit_xl_256", 675, 119),
        ("sit_xl_256", 675, 119),
        ("adm_64", 296, 110),
    ],
)
def test_a_preset_is_known_without_a_download(cfg, preset, millions, gigaflop):
    settings = settings_for(f"experiment={preset}", "plan")
    model = opener_of(settings, downloads=False).open("checkpoint", settings.checkpoint, "unet")
    assert model.definition.footprint.weights / 1e6 == pytest.approx(millions, rel=0.05)
    assert model.definition.operations / 2e9 == pytest.approx(gigaflop, rel=0.08)
    written = PACKAGED.keys_of("experiment", preset)
    assert model.own_sampler == {key: written[key] for key in ("sampler", "T")}
    published = yaml.safe_load(Path(cfg_guidance.__file__).parents[1].joinpath("cfg/published.yaml").read_text())
    assert published[preset]["w"] in settings.w
    assert not Path("torch_home").exists()


def test_edm2s_statistics_score_as_the_same_in_an_npz_do(cfg, edm2, served_weights, narrow_inception, tiny_dinov2):
    mean, covariance = np.full(64, 0.3), 0.1 * np.eye(64)
    write_edm2_reference(Path("img8.pkl"), fid=(mean, covariance), fd_dinov2=(np.zeros(1024), np.eye(1024)))
    np.savez("same.npz", mu=mean, sigma=covariance)
    fids = []
    for reference in ("img8.pkl", "same.npz"):
        cfg(f"eval samples=real/a reference={reference} out=x.json")
        fids.append(json.loads(Path("x.json").read_text())["fid"])
    assert fids[0] == fids[1] > 1
    shutil.copy("img8.pkl", "img512.pkl")
    for keys, cause in [
        ("reference=img512.pkl", "images of 512 px"),
        ("reference=model.pkl", "not a file of EDM2's statistics"),
        (f"reference=img8.pkl extractor=dinov2 extractor.weights={tiny_dinov2}", "which are not from DINOv2"),
    ]:
        assert cause in cfg(f"eval samples=real/a {keys}", fails=True).err


def test_a_download_that_is_cut_short_is_not_kept(cfg, server, monkeypatch):
    folder, url = server
    (folder / "model.pkl").write_bytes(bytes(1000))
    monkeypatch.setattr("http.server.SimpleHTTPRequestHandler.copyfile", lambda _, file, out: out.write(file.read(400)))
    with pytest.raises(cfg_guidance.UserError, match="600 bytes before its end"):
        fetch(Download(f"{url}/model.pkl", ""), Path("here"), or_else="")
    assert not Path("here/model.pkl").exists()


@pytest.mark.parametrize(("name", "objective"), [("edm2", "edm"), ("dit", "v")])
def test_their_networks_train_on_pixels_and_resume_exactly(cfg, trained, name, objective):
    sizes = "model.channels=8 model.head_channels=8" if name == "edm2" else "model.width=16 model.depth=1"
    line = f"model={name} {sizes} objective={objective} train.batch_size=8 train.warmup=2 device=cpu"
    cfg(f"train {line} name=parts train.steps=3")
    for run in ("parts", "whole"):
        cfg(f"reproduce {line} name={run} train.steps=6 p_uncond=0.1 w=1 T=3 num_samples=20")
    (parts,), (whole,) = table_rows("parts"), table_rows("whole")
    assert (parts["weights.digest"], parts["model"]) == (whole["weights.digest"], name)
    cfg(f"train {line} name=warm init=runs/whole/p_uncond_0.1 train.steps=1")


@pytest.mark.parametrize("name", ["edm2", "dit", "sit"])
def test_a_warm_start_from_their_files_begins_as_the_same_model(cfg, name):
    keys = write_family(name).replace(" guide=uncond.pkl", "")
    start = f"train {keys.replace('checkpoint=', 'init=')} name=warm data.path=real"
    start += " train.batch_size=4 device=cpu precision=fp32"
    needed = cfg(f"{start} train.steps=0 p_uncond=0", fails=True).err.partition("Add ")[2].strip()
    cfg(f"{start} {needed} train.steps=0 p_uncond=0")
    given = dict(word.split("=") for word in keys.replace("model.heads=2", "").split())
    theirs = cfg_guidance.load(**given, precision="fp32", **({} if name == "edm2" else {"model.heads": 2}))
    ours = cfg_guidance.load("runs/warm/p_uncond_0")
    z = noise_for(4).normal(*ours.z_shape)
    assert torch.equal(ours.eps(z, 0.7, range(4)), theirs.eps(z, 0.7, range(4)))
    assert ours.logsnr_range == theirs.logsnr_range

    cfg(f"{start} {needed} train.steps=2 train.preview_every=2 p_uncond=0.1")
    cfg("sweep name=warm p_uncond=0.1 w=1 T=3 num_samples=8")
    decoded = labelled(np.zeros((16, *ours.image_shape), np.uint8), 4, "Step 2, w = 1", ["a"] * 16)
    assert Image.open("runs/warm/p_uncond_0.1/samples/step_00000002.png").size == decoded.size
