import importlib
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, ROOT, table_rows

import cfg_guidance
from cfg_guidance import interface
from cfg_guidance.errors import UserError


@pytest.fixture(autouse=True)
def in_a_new_notebook(cfg, trained, monkeypatch):
    monkeypatch.setattr(interface, "_handed", {})


def test_the_manuals_page_runs_as_it_is_written(trained):
    shutil.rmtree(trained.parent)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S)
    assert len(blocks) == 3
    exec(compile("\n".join(blocks), "/notebook/cell.py", "exec"), {"__name__": "__main__"})


@pytest.mark.quick
def test_results_have_the_columns_and_values_of_the_csv():
    cfg_guidance.sweep(w=np.array([0, 1]), guidance=["cfg", "schedule"], interval=(-9, 9))
    cfg_guidance.table()
    rows = cfg_guidance.results("runs/digits")
    assert [list(row) for row in rows] == [list(row) for row in table_rows()]
    assert [(row["fid"], row["guidance.shape"]) for row in rows] == [
        (float(row["fid"]), row["guidance.shape"] or None) for row in table_rows()
    ]
    assert len(rows) == 3


def test_a_notebooks_function_is_scored_again_when_it_or_what_it_uses_changes(capsys):
    notebook = {"__name__": "__main__"}

    def is_done_after(cell):
        exec(compile(cell, "/notebook/cell.py", "exec"), notebook)
        cfg_guidance.sweep(w=1, guidance=notebook["rule"])
        return "done before" in capsys.readouterr().out

    rule = "def rule(context, w):\n    return lambda z, logsnr: helper(context.cond(z, logsnr))"
    assert not is_done_after(f"SCALE = 1.5\ndef helper(eps):\n    return SCALE * eps\n{rule}")
    assert is_done_after(f"unrelated = 3\n# A comment.\n{rule}")
    assert not is_done_after("SCALE = 2")
    assert not is_done_after("def helper(eps):\n    return SCALE + eps")


def test_an_imported_function_shares_the_command_lines_cells_unless_it_has_been_changed(cfg, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, "mine")
    Path("mine/ramp.py").rename("mine/imported.py")
    Path("mine/guidance/ramp.yaml").write_text("_target_: imported.ramp\npower: 1.0")
    monkeypatch.syspath_prepend(Path("mine").absolute())
    ramp = importlib.import_module("imported").ramp
    cfg("sweep --config-dir mine guidance=ramp guidance.power=1,2 w=1")
    cfg_guidance.sweep(w=1, guidance=[ramp, partial(ramp, power=2)])
    assert capsys.readouterr().out.count("done before") == 2
    # The file now says otherwise than the function in memory, so the function must not take the file's hash.
    Path("mine/imported.py").write_text(Path("mine/imported.py").read_text().replace("cond + w", "cond - w"))
    cfg("sweep --config-dir mine guidance=ramp w=1")
    cfg_guidance.sweep(w=1, guidance=ramp)
    assert "done before" not in capsys.readouterr().out
    Path("mine/imported.py").write_text(Path("mine/imported.py").read_text().replace("cond - w", "cond - 2 * w"))
    cfg_guidance.sweep(w=1, guidance="ramp", config_dir="mine")
    assert "done before" not in capsys.readouterr().out


def test_a_class_that_was_given_to_train_need_not_be_given_again():
    class Tiny(torch.nn.Conv2d):
        def __init__(self, image_shape, num_classes, *, size=3):
            super().__init__(image_shape[0], image_shape[0], size, padding="same")

        def forward(self, z, logsnr, c):
            return super().forward(z)

    cfg_guidance.train(name="own", model=Tiny, optimizer=torch.optim.SGD, train={"steps": 2}, T=2, num_samples=4)
    cfg_guidance.sweep(name="own", w=0)
    assert [(row["model"], row["model.size"]) for row in cfg_guidance.results("runs/own")] == [("Tiny", 3)]
    assert cfg_guidance.load("runs/own/p_uncond_0.1").sample(num_samples=2).shape == (2, 1, 8, 8)


def test_a_loaded_model_draws_what_the_command_does(cfg, trained):
    cfg(f"sample checkpoint={trained} classes=3,7 w=2 num_samples=5 sampler=heun out=x.npz")
    model = cfg_guidance.load(trained, sampler="heun")
    assert np.array_equal(model.sample(classes=[3, 7], w=2, num_samples=5)[:, 0], np.load("x.npz")["arr_0"][..., 0])
    with torch.inference_mode():
        assert model.sample(num_samples=2, rescale=0.5).shape == (2, 1, 8, 8)
    z = torch.randn(2, 1, 8, 8, requires_grad=True)
    assert torch.equal(model.eps(z, 1.0, None), model.eps(z, torch.ones(2), [10, 10]))
    assert torch.autograd.grad(model.eps(z, 1.0, 3).sum(), z)[0].any()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda run: cfg_guidance.sweep(ww=1), "ww is not a setting"),
        (lambda run: cfg_guidance.sweep(w=[]), "w=\\[\\]"),
        (lambda run: cfg_guidance.sweep(init=run), "does not take init="),
        (lambda run: cfg_guidance.sweep(guidance=lambda context, w: None), "needs a name"),
        (lambda run: cfg_guidance.sweep(guidance=context_only, devices=2), "Give it a YAML file"),
        (lambda run: cfg_guidance.sweep(guidance=context_only, w=1), "too many positional arguments"),
        (lambda run: cfg_guidance.sweep(guidance=[closure(1), closure(2)]), "two functions in guidance are named rule"),
        (lambda run: cfg_guidance.results(run), "holds no runs"),
        (lambda run: cfg_guidance.load("nowhere"), "is not a file"),
        (lambda run: cfg_guidance.load(run).eps(torch.ones(1, 3, 8, 8), 0, 1), "should be N × 1 × 8 × 8"),
        (lambda run: cfg_guidance.load(run).eps(torch.ones(1, 1, 8, 8), 0, 11), "from 0 to 9"),
        (lambda run: cfg_guidance.load(run).sample(w=[1, 2]), "Give one w"),
    ],
)
def test_mistakes_are_exceptions_that_name_their_cause(trained, call, cause):
    with pytest.raises(UserError, match=cause):
        call(trained)


def closure(factor):
    def rule(context, w):
        return lambda z, logsnr: factor * context.cond(z, logsnr)

    return rule


def context_only(context):
    return context.cond
