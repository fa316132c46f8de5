import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, noise_for, relative_error, table_rows
from sklearn.datasets import load_digits

import cfg_guidance
from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.diffusion.objectives.distillation import distillation_loss
from cfg_guidance.diffusion.schedule import alpha_sigma
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.store.folders import Run
from cfg_guidance.training.trainer import Trainer

RELEASED = Path(__file__).parents[1] / "formats/0.1.0"
RUN = Run(Path("runs/digits/p_uncond_0.1"))


def opened(run):
    return Pretrained.of(Checkpoint.open(run.checkpoints()[0]), PACKAGED)


def teacher(z, logsnr, c):
    """The exact ε of Gaussians with variance 0.1, whose means depend on the class."""
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    return sigma * (z - alpha * torch.tensor([-0.8, 0.8, 0])[c].view(-1, 1, 1, 1)) / (0.1 * alpha**2 + sigma**2)


def papers_rule(z, logsnr, c, w):
    w = w.view(-1, 1, 1, 1)
    return (1 + w) * teacher(z, logsnr, c) - w * teacher(z, logsnr, torch.full_like(c, 2))


def clipped_rule(z, logsnr, c, w):
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    return (z - alpha * ((z - sigma * papers_rule(z, logsnr, c, w)) / alpha).clamp(-1, 1)) / sigma


def test_the_loss_is_zero_only_for_the_papers_rule_as_the_sampler_sees_it():
    def loss(student, clips):
        x, c = noise_for(200, seed=1).normal(1, 2, 2) / 2, torch.arange(200) % 2
        return distillation_loss(student, teacher, x, c, noise_for(200), null_label=2, clips=clips)

    assert max(loss(papers_rule, False), loss(papers_rule, True), loss(clipped_rule, True)) < 1e-20
    assert loss(clipped_rule, False) > 1e-3
    assert loss(lambda z, logsnr, c, w: teacher(z, logsnr, c), True) > 1e-3


def test_a_student_of_real_digits_learns_the_guided_prediction_at_the_cost_of_one_pass(cfg):
    shutil.copytree(RELEASED / "runs", "runs")
    assert "student of p_uncond=0.1: steps 1 to 66" in cfg("train network=student device=cpu").out
    model, student = opened(RUN), opened(RUN.student(600))
    assert student.definition.operations < 1.05 * model.definition.operations

    eps, learnt = (each.ready(Hardware(torch.device("cpu"), False, False)) for each in (model, student))
    untaught = student.definition.build(student.definition.build().state_dict() | dict(model.weights))
    logsnr, c = torch.linspace(-4, 0, 200), torch.arange(200) % 10
    alpha, sigma = alpha_sigma(logsnr.view(-1, 1, 1, 1))
    z = (
        alpha * torch.tensor(load_digits().images[:200, None] / 8 - 1).float()
        + sigma * noise_for(200).normal(1, 8, 8).float()
    )
    cond, uncond = eps(z, logsnr, c), eps(z, logsnr, torch.full_like(c, 10))
    assert torch.allclose(untaught(z, logsnr, c, torch.zeros(200)), cond, atol=1e-5)

    def x_of(prediction):
        return ((z - sigma * prediction) / alpha).clamp(-1, 1)

    for w in (1.0, 4.0):
        wanted, ws = x_of((1 + w) * cond - w * uncond), torch.full((200,), w)
        ours, before, unguided = (
            relative_error(x_of(each), wanted)
            for each in (learnt(z, logsnr, c, ws), untaught(z, logsnr, c, ws).detach(), cond)
        )
        assert ours < 0.8 * min(before, unguided)

    cfg("sweep guidance=cfg,distilled w=1.5 T=4 num_samples=20 device=cpu")
    cfg("table name=digits w=1.5")
    costs = {row["guidance"]: float(row["cost"]) for row in table_rows() if row["w"] == "1.5"}
    assert costs == {"cfg": 8, "distilled": pytest.approx(4, rel=0.05)}


def test_a_student_resumes_bit_for_bit_and_leaves_its_teacher_alone(cfg, trained):
    shutil.copytree("runs/digits", "runs/whole")
    before = RUN.checkpoints()[0].read_bytes()
    cfg("train name=whole network=student student.steps=4")
    cfg("train network=student student.steps=2")
    assert "steps 3 to 4" in cfg("train guidance=distilled student.steps=4").out
    whole, parts = (Run(Path("runs", name, "p_uncond_0.1")).student(6).checkpoints()[0] for name in ("whole", "digits"))
    assert whole.read_bytes() == parts.read_bytes()
    assert RUN.checkpoints()[0].read_bytes() == before
    assert "not student.learning_rate=0.5" in cfg("train student.learning_rate=0.5", fails=True).err
    assert "already trained for 4 steps" in cfg("train").out  # What was refused is not remembered.


def test_a_stopped_student_is_shown_and_may_be_finished_early(cfg, trained, monkeypatch):
    update = Trainer.update

    def stopping(trainer, *batch):
        if trainer.step == 2:
            raise OSError("no power")
        return update(trainer, *batch)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "update", stopping)
        cfg("train network=student student.steps=1000 train.checkpoint_minutes=0", fails=True)
    status = cfg("status").out
    assert re.search(r"its student +2/1,000 .* stopped", status)
    assert "network=student" in status
    assert "no finished student" in cfg("sweep guidance=distilled w=1", fails=True).err
    cfg("train network=student student.steps=3")
    assert "its student at step 3" in cfg("sweep guidance=distilled w=1").out
    assert "Unfinished" not in cfg("status").out


def test_every_run_is_distilled_and_a_loaded_one_finds_its_student(cfg, trained):
    cfg("train p_uncond=0.2")
    advice = cfg("sweep p_uncond=0.2 guidance=distilled w=1", fails=True).err.partition("Run: cfg ")[2]
    assert "student of p_uncond=0.1" not in cfg(advice).out
    assert "student of p_uncond=0.1: steps" in cfg("train network=student").out
    assert cfg("sweep guidance=distilled w=1").out.count("FID") == 2

    cfg("sample guidance=distilled w=1 num_samples=3 out=run.npz")
    cfg(f"sample checkpoint={trained} guidance=distilled w=1 num_samples=3 out=lone.npz")
    assert np.array_equal(np.load("run.npz")["arr_0"], np.load("lone.npz")["arr_0"])
    assert cfg_guidance.load(trained).sample(w=1, guidance="distilled", num_samples=3).shape == (3, 1, 8, 8)


def test_a_student_serves_only_the_weights_and_the_w_that_it_learnt(cfg, trained):
    assert "cfg train network=student" in cfg("sweep guidance=distilled w=1", fails=True).err
    cfg("train network=student")
    assert "cannot give w=5" in cfg("sweep guidance=distilled w=1,5", fails=True).err
    assert not RUN.cells()
    student = RUN.student(6).folder
    assert "is a distilled student" in cfg(f"sample checkpoint={student} out=x.png", fails=True).err
    cfg("train train.steps=7")
    assert "no finished student at step 7" in cfg("sweep guidance=distilled w=1", fails=True).err
    assert (
        "is the student of p_uncond=0.1 at step 6"
        in cfg(f"sweep guidance=distilled guide={student} w=1", fails=True).err
    )


def test_reproduce_and_its_plan_count_the_student_in(cfg, trained):
    keys = "p_uncond=0.1 guidance=distilled w=1 student.steps=2"
    assert "Distil" in cfg(f"plan {keys}").out
    cfg(f"reproduce {keys}")
    assert [(row["guidance"], row["nfe"]) for row in table_rows()] == [("distilled", "4")]


@pytest.mark.parametrize(("keys", "cause"), [(f"{TINY} p_uncond=0", "nothing to distil"), ("model=dit", "model=dit")])
def test_what_cannot_be_distilled_is_refused_before_it_is_trained(cfg, keys, cause):
    assert cause in cfg(f"train network=student {keys}", fails=True).err
    assert not list(Path().rglob("step_*"))
