"""A user's components: what names their cells, what is imported, and how their faults are told."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, ROOT, TINY, snapshot, table_rows

from cfg_guidance.cli import main
from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.store.folders import Run

RULE = """
from mixing import mix

def rule(context, w):
    return lambda z, logsnr: mix(*context.pair(z, logsnr), w)
"""
MIX = "def mix(cond, uncond, w):\n    return (1 + w) * cond - w * uncond\n"
OWN = "--config-dir mine guidance=own"


def write(files):
    for name, text in files.items():
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text(text, encoding="utf-8")


@pytest.fixture
def own(cfg):
    """The paper's rule again, with a helper, beside a model that responds to guidance."""
    shutil.copytree(ROOT / "tests/formats/0.1.0/runs", "runs")
    shutil.rmtree("runs/digits/p_uncond_0.1/cells")
    write({"own.py": RULE, "mixing.py": MIX, "guidance/own.yaml": "_target_: own.rule"})


@pytest.mark.parametrize("variants", ["", "interval=[-1,3] apg.eta=0 apg.momentum=-0.5 rescale=0.7 threshold=0.9"])
def test_a_copy_of_the_papers_rule_draws_its_samples_bit_for_bit_inside_any_variants(cfg, own, variants):
    for name, keys in {"ours": "w=2", "theirs": f"w=2 {OWN}", "weaker": f"w=1 {OWN}"}.items():
        cfg(f"sample {keys} {variants} num_samples=30 out={name}.npz")
    ours, theirs, weaker = (np.load(f"{name}.npz")["arr_0"] for name in ("ours", "theirs", "weaker"))
    assert np.array_equal(ours, theirs)
    assert not np.array_equal(ours, weaker)


def test_an_edit_to_a_rule_or_its_helper_scores_it_again_and_marks_the_old_cells(cfg, own):
    def is_done_after(files):
        write(files)
        return "done before" in cfg(f"sweep {OWN} w=2").out

    def marked():
        cfg("table name=digits")
        assert all(("older code" in row["method"]) == (row["superseded"] == "true") for row in table_rows())
        return {row["fid"]: row["superseded"] == "true" for row in table_rows()}

    assert not is_done_after({})
    (first,) = marked()
    assert is_done_after({"own.py": f'"""A docstring."""\n# A comment.\n{RULE}', "unrelated.py": "x = 1"})
    assert not is_done_after({"mixing.py": MIX.replace("1 + w", "2 + w")})  # Of the same length, in the same second.
    assert not is_done_after({"own.py": RULE.replace(", w)\n", ", w / 2)\n")})
    assert (marked()[first], sorted(marked().values())) == (True, [False, True, True])
    assert is_done_after({"own.py": RULE, "mixing.py": MIX})
    assert [fid for fid, is_old in marked().items() if not is_old] == [first]


@pytest.mark.parametrize("statement", ["from lab.deep import mixing", "import lab.deep.mixing as mixing"])
def test_a_helper_counts_wherever_it_is_imported(cfg, own, statement):
    rule = f"def rule(context, w):\n    {statement}\n    return lambda *z: mixing.mix(*context.pair(*z), w)"
    write({"own.py": rule, "lab/deep/mixing.py": "from ..base import mix", "lab/base.py": MIX})
    cfg(f"sweep {OWN} w=2")
    write({"lab/base.py": MIX.replace("1 + w", "2 + w")})
    cfg(f"sweep {OWN} w=2")
    cfg("table name=digits")
    assert len({row["fid"] for row in table_rows()}) == 2


def test_a_helper_counts_from_a_folder_that_the_file_adds_to_the_path_whatever_its_name(cfg, own, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    rule = f"import sys\nsys.path.append({str(Path('mine/far').absolute())!r})\nVERSION = 1\n{RULE.replace('mixing', 'far_mixing')}"
    write(
        {
            "cfg_guidance_extras.py": rule,
            "far/far_mixing.py": MIX,
            "guidance/own.yaml": "_target_: cfg_guidance_extras.rule",
        }
    )
    assert ["done before" in cfg(f"sweep {OWN} w=2").out for _ in range(2)] == [False, True]
    write({"far/far_mixing.py": MIX.replace("1 + w", "2 + w")})
    assert "done before" not in cfg(f"sweep {OWN} w=2").out


def test_two_rules_that_share_a_helper_both_follow_its_edit(cfg, own):
    write({"other.py": RULE, "guidance/other.yaml": "_target_: other.rule"})
    for mix in (MIX, MIX.replace("1 + w", "2 + w")):
        write({"mixing.py": mix})
        cfg("sweep --config-dir mine guidance=own,other w=2")
    cfg("table name=digits")
    assert list(Counter(row["fid"] for row in table_rows()).values()) == [2, 2]


def test_rules_and_metrics_with_one_title_stay_apart_and_a_metric_spoils_no_other(cfg, own):
    write(
        {
            "weak.py": RULE.replace(", w)\n", ", w / 2)\n"),
            "m.py": "def m(samples, real):\n    return real.features.zero_().sum()",
        }
    )
    write({f"guidance/{name}.yaml": f"_target_: {name}.rule\n_title_: classifier-free" for name in ("own", "weak")})
    write({"metrics/cost.yaml": "_target_: m.m\n_title_: FID"})
    cfg("sweep --config-dir mine guidance=cfg,own,weak metrics=cost w=1,2")
    assert "FID sd" not in cfg("table name=digits").out
    assert len({row["method"] for row in table_rows()}) == 3
    assert {(row["cost"], row["metrics.cost"], float(row["recall"]) > 0) for row in table_rows()} == {
        ("12.0", "0.0", True)
    }


def test_a_label_may_be_one_number_and_infinity_is_never_clipped_into_a_score(cfg, own):
    write(
        {
            "own.py": "def rule(context, w):\n    return lambda z, l: context.model(z, l, context.null_label) / (len(z) < 9)"
        }
    )
    assert "guidance=own with sampler=ancestral at w=1 are not finite" in cfg(f"sweep {OWN} w=1", fails=True).err


def test_a_comment_in_our_rule_costs_nothing_and_a_new_version_scores_it_again(cfg, own):
    cfg("sweep w=2")
    shutil.copytree(ROOT / "cfg_guidance", "copy/cfg_guidance")
    shutil.copytree(ROOT / "cfg", "copy/cfg_guidance/cfg")
    rule = Path("copy/cfg_guidance/diffusion/guidance/classifier_free.py")
    command = [sys.executable, "-B", "-m", "cfg_guidance", "sweep", "w=2", "runs_dir=../runs"]
    for version, is_done in [("VERSION = 1  # A comment.", True), ("VERSION = 2", False)]:
        rule.write_text(rule.read_text(encoding="utf-8").replace("VERSION = 1", version), encoding="utf-8")
        assert ("done before" in subprocess.check_output(command, cwd="copy", text=True)) == is_done


def test_a_cell_records_the_command_our_version_and_the_users_commit(cfg, own):
    def git(*words):
        return subprocess.check_output(
            ["git", "-C", "mine", "-c", "user.name=a", "-c", "user.email=a@b", *words], text=True
        )

    git("init", "--quiet"), git("add", "."), git("commit", "--quiet", "--message=An idea")
    cfg(f"sweep {OWN} w=1", f"runs_dir={Path('runs').absolute()}")
    write({"mixing.py": f"{MIX}# More."})
    cfg(f"sweep {OWN} w=2")
    cfg("table name=digits")
    (first, second), commit = table_rows(), git("rev-parse", "HEAD").strip()
    assert (first["commit"], second["commit"]) == (commit, f"{commit}-dirty")
    assert (first["command"], first["version"][:2]) == (
        f"cfg sweep {OWN} runs_dir=runs".replace(" runs", " w=1 runs"),
        "0.",
    )


def test_passes_and_operations_are_counted(cfg, own):
    rule = """
import torch
def rule(context, w):
    def guided(z, logsnr):
        if logsnr < 0:
            return sum(context.together(z, logsnr, *[context.labels] * 3)) / 3
        with torch.enable_grad():
            eps = context.cond(z := z.detach().requires_grad_(), logsnr)
            return eps + 0 * torch.autograd.grad(eps.sum(), z)[0]
    return guided
"""
    write({"own.py": rule})
    cfg(f"sweep {OWN} w=1 T=6")
    cfg("sweep sampler=heun w=1 T=6")
    cfg("table name=digits")
    assert {row["sampler"]: (row["nfe"], row["cost"]) for row in table_rows()} == {
        "ancestral": ("12", "15.0"),
        "heun": ("22", "22.0"),
    }


def test_a_stored_file_never_causes_an_import(cfg, trained):
    shutil.copytree(EXAMPLES, "mine")
    keys = "model=transformer objective=flow guidance=ramp sampler=dpm2m metrics=kid train.steps=2"
    cfg(f"reproduce --config-dir mine name=own {keys} p_uncond=0.1 w=1 T=2 num_samples=4")
    assert json.loads(next(Path("runs/own").glob("*/cells/*.json")).read_text())["sampling"]["guidance"]["target"]
    for file in Path("mine").glob("*.py"):  # Now importable from the working folder too.
        for place in (file, Path(file.name)):
            place.write_text("open('imported', 'w')")
    done = {
        verb: subprocess.run(
            [sys.executable, "-m", "cfg_guidance", *verb.split(), "name=own"], capture_output=True, text=True
        )
        for verb in ("table", "sweep guidance=cfg sampler=ddim metrics=fid")
    }
    table, sweep = done.values()
    assert (table.returncode, "ramp, power=1" in table.stdout, "KID" in table.stdout) == (0, True, True)
    assert "model=transformer does not exist" in sweep.stderr
    assert "--config-dir" in sweep.stderr
    assert not Path("imported").exists()


@pytest.mark.quick
def test_a_cfg_folder_in_the_working_directory_needs_no_flag(cfg, own):
    Path("mine").rename("cfg")
    assert ", own, " in cfg("sweep guidance=own w=1").out


@pytest.mark.parametrize(
    ("files", "keys", "cause"),
    [
        ({"mixing.py": MIX.replace("(1 + w) * cond - w * uncond", "cond[:, 0]")}, "", "guidance=own, at λ = -20, should give a tensor of shape (2, 1, 8, 8)"),
        ({"mixing.py": MIX.replace("(1 + w) * cond", "cond.log()")}, "", "guidance=own, at λ = -20, gave values that are not finite"),
        ({"own.py": "def rule(context, w):\n    pass"}, "", "guidance=own should return a function"),
        ({"own.py": "def rule(context, w):\n    return context.guide"}, "", "Put `_guide_: weaker`"),
        ({"own.py": "def rule(context, w, *, power):\n    pass"}, "", "missing a required"),
        ({"own.py": "def other(): pass"}, "", "has no function or class named rule"),
        ({"guidance/own.yaml": "_target_: elsewhere.rule"}, "", "there is no module elsewhere"),
        ({"guidance/own.yaml": "power: 1"}, "", "needs a line like `_target_"),
        ({"guidance/own.yaml": "_target_: own.rule\n_guide_: big"}, "", "weaker or classifier"),
        ({"guidance/own.yaml": "_target_: own.rule\npower: 1"}, "guidance.power=high", "should be a number"),
        ({"guidance/own.yaml": "_target_: [own"}, "", "cannot read the config guidance/own"),
        ({"guidance/new.yml": "_target_: own.rule"}, "guidance=new", "new.yml to guidance/new.yaml"),
        ({"guidance/cfg.yaml": "_target_: own.rule"}, "guidance=cfg", "guidance/cfg.yaml has the name of one of cfg's own"),
        ({"guidance/own.yaml": "_target_: own.rule\n_levels_: a.b"}, "", "an underscore are _target_, _title_, _guide_"),
        ({"guidance/own.yaml": "_target_: own.rule\nsteps: ${T}"}, "", "differs from cell to cell"),
        ({"guidance/own.yaml": "_target_: own.rule\n_guide_: weaker"}, "", "never uses its guide"),
        ({"guidance/own.yaml": "_target_: wave.rule", "wave.py": RULE}, "", "has the name of an installed module"),
        ({}, "guidance.power=2", "guidance.power is not a parameter of guidance="),
        ({"s.py": "def s(denoise, z, levels, noise):\n    return z[0]", "sampler/s.yaml": "_target_: s.s"}, "sampler=s", "sampler=s should give a tensor"),
    ],
)  # fmt: skip
def test_a_faulty_component_is_named_before_any_work(cfg, own, files, keys, cause):
    write(files)
    before = snapshot("runs")
    assert cause in cfg(f"sweep --config-dir mine guidance=cfg,own w=1 {keys}", fails=True).err
    assert snapshot("runs") == before


@pytest.mark.parametrize("fault", ["open('no such file')", "1 / 0", "import no_such_module"])
def test_an_error_in_a_users_code_keeps_its_traceback(cfg, own, fault):
    write({"mixing.py": f"def mix(cond, uncond, w):\n    {fault}"})
    with pytest.raises((OSError, ZeroDivisionError, ImportError)) as raised:
        main(f"sweep {OWN} w=1".split())
    assert raised.traceback[-1].path.name == "mixing.py"


NETWORK = """
import torch
class Net(torch.nn.Module):
    def __init__(self, image_shape, num_classes):
        super().__init__()
        self.first, self.norm = torch.nn.Conv2d(1, 1, 3, padding=1), torch.nn.BatchNorm2d(1)
        self.tied, self.frozen = self.first, torch.nn.Parameter(torch.tensor(0.5), requires_grad=False)
    def forward(self, z, logsnr, c):
        return self.frozen * self.tied(self.norm(self.first(z)))
"""
OBJECTIVE = """
from cfg_guidance.diffusion.objectives.epsilon import Epsilon
class Scaled(Epsilon):
    def __init__(self, *, shift):
        self.shift = shift
    def loss(self, *inputs):
        return 500 * super().loss(*inputs) + self.shift
"""


@pytest.mark.parametrize(("shift", "optimizer"), [(0, "RMSprop\nmomentum: 0.5"), (-450, "NAdam")])
def test_buffers_frozen_and_tied_weights_and_a_loss_far_from_one_train_and_resume_exactly(
    cfg, trained, shift, optimizer
):
    write(
        {
            "net.py": NETWORK,
            "model/net.yaml": "_target_: net.Net",
            "optimizer/o.yaml": f"_target_: torch.optim.{optimizer}",
        }
    )
    write({"scaled.py": OBJECTIVE, "objective/scaled.yaml": f"_target_: scaled.Scaled\nshift: {shift}"})
    line = "train --config-dir mine model=net objective=scaled optimizer=o train.batch_size=16"
    cfg(f"{line} name=whole train.steps=120")
    cfg(f"{line} name=parts train.steps=60")
    cfg("train --config-dir mine name=parts train.steps=120")
    whole, parts = (Run(Path(f"runs/{name}/p_uncond_0.1")).newest_record() for name in ("whole", "parts"))
    assert (whole.weights_digest, whole.training_digest) == (parts.weights_digest, parts.training_digest)
    averages = Checkpoint.open(Run(Path("runs/whole/p_uncond_0.1")).checkpoints()[0]).averages()
    assert (averages["module.frozen"], averages["module.norm.num_batches_tracked"]) == (0.5, 120)
    write({"scaled.py": OBJECTIVE.replace("500", "400")})
    assert "code of objective=scaled has changed" in cfg("train --config-dir mine name=parts", fails=True).err


def test_a_network_of_the_wrong_shape_is_refused_before_a_run_is_made(cfg, trained):
    write({"net.py": NETWORK.replace(", padding=1", ""), "model/net.yaml": "_target_: net.Net"})
    assert "model=net with objective=epsilon" in cfg("train --config-dir mine model=net name=new", fails=True).err
    assert not Path("runs/new/p_uncond_0.1/run.json").exists()


@pytest.mark.parametrize(
    "returned",
    [
        "lambda x, weights=torch.load('w.pt'): x.flatten(1).float() @ weights",
        "Net().embed",
        "functools.partial(Net.embed, Net())",
    ],
)
def test_a_users_extractor_names_its_scores_by_its_code_and_weights(cfg, trained, returned):
    source = f"""
import functools, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.load('w.pt'))
    def embed(self, x):
        return x.flatten(1).float() @ self.weights
def f(context):
    return {returned}
"""
    write({"f.py": source, "extractor/projection.yaml": "_target_: f.f"})
    for seed, is_done in [(0, False), (0, True), (1, False)]:
        torch.save(torch.randn(64, 3, generator=torch.Generator().manual_seed(seed)), "w.pt")
        output = cfg("sweep --config-dir mine extractor=projection w=1").out
        assert ("scored by projection " in output, "done before" in output) == (True, is_done)


def test_a_users_network_guides_and_is_guided_by_our_classifier(cfg, trained):
    own = f"--config-dir {EXAMPLES} name=own"
    cfg(
        f"train {own} model=transformer model.depth=1 train.steps=8 guidance=classifier classifier.channels=8 T=2 num_samples=4"
    )
    cfg(f"sweep {own} w=1 guidance=classifier,auto")
    cfg("table name=own")
    assert {row["guidance"]: float(row["cost"]) > 2 for row in table_rows("own")} == {"auto": True, "classifier": True}
    assert "Only model=unet with objective=epsilon" in cfg(f"export {own} out=x", fails=True).err
    assert (
        "another network"
        in cfg(f"train {TINY} --config-dir {EXAMPLES} name=new init=runs/own/p_uncond_0.1", fails=True).err
    )
