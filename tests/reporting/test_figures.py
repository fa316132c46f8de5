"""The figures: that they can be read, that their files keep their meaning, and that they go into a manuscript."""

import csv
import itertools
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import matplotlib
import numpy as np
import pytest
from cells import OTHER, write_cell
from matplotlib.path import Path as Polyline
from matplotlib.text import Text
from PIL import Image

from cfg_guidance.reporting.contents import contents_of
from cfg_guidance.reporting.figures.charts import Chart, Curve, curve_style, exact
from cfg_guidance.reporting.figures.drawing import figure_style
from cfg_guidance.reporting.figures.gallery import draw_gallery
from cfg_guidance.reporting.figures.names import study_suffixes
from cfg_guidance.reporting.figures.samples import grid_figure
from cfg_guidance.reporting.figures.training import loss_drawing
from cfg_guidance.reporting.grids import labelled, tile, untile
from cfg_guidance.reporting.selection import EVERYTHING
from cfg_guidance.store.folders import Run
from cfg_guidance.store.records import TimeRecord
from cfg_guidance.store.studies import StudyRecord

WS = [0, 0.1, 0.3, 0.5, 1, 2, 4]
LONG = "a very long name of something, WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW, in 猫 and $x$"
DIGITS = Path(__file__).with_name("digits")
"""The scores that `cfg reproduce` measured, and the studies of `cfg analyze`."""
RELEASED = Path(__file__).parents[1] / "formats/0.1.0/runs/digits"


@pytest.fixture(autouse=True)
def in_style(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with figure_style():
        yield


@pytest.fixture
def released():
    """A real run, with its cells, and the five studies."""
    shutil.copytree(RELEASED, "runs/digits")
    shutil.copytree(DIGITS / "studies", "runs/digits/studies", dirs_exist_ok=True)


@pytest.fixture
def run():
    """One that has a checkpoint, and no cells."""
    shutil.copytree(RELEASED / "p_uncond_0.1/checkpoints", "runs/digits/p_uncond_0.1/checkpoints")
    return Run(Path("runs/digits/p_uncond_0.1"))


def faults_of(figure):
    """Labels that overlap, are cut off or too small, or lie on a curve, by matplotlib's own measure of what it drew."""
    with mock.patch.object(Text, "draw", autospec=True, side_effect=Text.draw) as draw:
        figure.draw_without_rendering()
    texts = {call.args[0] for call in draw.call_args_list}
    boxes = {text: text.get_window_extent() for text in texts if text.get_visible() and text.get_text()}
    faults = [f"{a} overlaps {b}" for a, b in itertools.combinations(boxes, 2) if boxes[a].overlaps(boxes[b])]
    faults += [f"{text} is cut off" for text in boxes if figure.bbox.count_contains(boxes[text].corners()) < 4]
    faults += [f"{text} is too small" for text in boxes if text.get_size() < 7]
    for axes in figure.axes:
        paths = [line.get_transform().transform_path(line.get_path()) for line in axes.lines]
        paths += [Polyline(axes.transData.transform(bar)) for bars in axes.collections for bar in bars.get_segments()]
        for text in axes.texts:
            if any(path.intersects_bbox(boxes[text], filled=False) for path in paths):
                faults.append(f"{text} is on a curve")
        if axes.get_visible():
            faults += [
                f"{text} is on the axes" for text in boxes.keys() - axes.texts if boxes[text].overlaps(axes.bbox)
            ]
    return faults


def drawings_of(*names):
    contents = contents_of([Path("runs", name).absolute() for name in names or ["digits"]], None, EVERYTHING)
    return {drawing.name: drawing for drawing in draw_gallery(contents).drawings}


def assert_legible(drawings):
    assert drawings
    for name, drawing in drawings.items():
        assert drawing.figure.get_figwidth() == 3.3
        assert drawing.figure.get_figheight() < 6.5, name
        assert faults_of(drawing.figure) == [], name


def write_curve(random, line="", ws=WS, **more):
    """With the shape of a real one: FID dips and then climbs, as IS levels off."""
    least, dip, top = 10 ** random.uniform(0, 1.5), random.uniform(0.1, 0.5), random.uniform(9, 300)
    for w in ws:
        fid = least * (1 + 2 * abs(w - dip) ** 1.3) * random.uniform(0.95, 1.05)
        write_cell(w, fid, top * (1 - 0.6 * np.exp(-2 * w)), line, noise=[fid * random.uniform(0.01, 0.1)], **more)


def rows_in(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_the_check_sees_each_kind_of_fault():
    chart = Chart()
    chart.plot(chart.axes[0], [Curve("a", exact([0, 1]), exact([0, 1]), curve_style(0))], "x", "y")
    figure = chart.finish()
    assert faults_of(figure) == []
    chart.axes[0].text(0.5, 0.5, "first", ha="center", va="center")
    chart.axes[0].text(0.5, 0.52, "second", size=5)
    figure.text(0.98, 0.01, "at the edge")
    found = " ".join(faults_of(figure))
    assert all(fault in found for fault in ["overlaps", "is cut off", "is too small", "is on a curve"])


@pytest.mark.parametrize(("curves", "seed"), [(1, 0), (3, 2), (9, 4)])
def test_no_label_overlaps_another_or_lies_on_a_curve(curves, seed):
    random = np.random.default_rng(seed)
    for number in range(curves):
        write_curve(random, f"p_uncond=0.{number + 1}", extractor=OTHER)
    drawings = drawings_of()
    assert_legible(drawings)
    (axes,) = drawings["fid_vs_is"].figure.axes
    assert len(axes.texts) >= 4
    assert axes.get_yscale() == "log"
    assert len({(line.get_marker()) for line in axes.lines[:curves]}) == curves  # They differ without colour.


def test_long_names_are_wrapped_and_stay_whole():
    random = np.random.default_rng(0)
    extractor = OTHER.model_copy(update={"name": LONG})
    for number in range(1, 4):
        line = (
            f"train.learning_rate=0.00{number} train.batch_size={number}0 train.warmup={number} train.ema=0.99{number}"
        )
        write_curve(random, line, extractor=extractor)
    drawings = drawings_of()
    assert_legible(drawings)
    figure = drawings["fid_vs_is"].figure
    assert "[U+732B]" in figure.axes[0].get_xlabel()
    assert "train.ema=0.993" in figure.legends[0].texts[2].get_text()


@pytest.mark.parametrize("values", [[5], [5, 5], [0, 0], [-1e-3, 2e-3], [1e-7, 1e5], [9.5001, 9.5004], [2e6, 2.7e6]])
def test_axes_of_any_range_can_be_read(values):
    chart = Chart(2, 2)
    for axes in chart.axes:
        chart.plot(axes, [Curve(LONG, exact(values), exact(values), curve_style(0))], "x", "y", log_x=True, log_y=True)
    assert faults_of(chart.finish()) == []
    for axes in chart.axes:
        labels = [text.get_text() for text in axes.get_yticklabels()]
        assert len(set(labels)) == len(labels) >= 2


def test_the_papers_curves_are_marked_as_the_papers():
    random = np.random.default_rng(0)
    for p_uncond in (0.1, 0.2, 0.5):
        write_curve(random, f"experiment=imagenet64 p_uncond={p_uncond}")
    drawings = drawings_of("imagenet64")
    assert_legible(drawings)
    drawing = drawings["fid_vs_is"]
    assert "the paper's, p_uncond = 0.5" in [text.get_text() for text in drawing.figure.legends[0].texts]
    assert "the paper's Table 1, not measured here" in drawing.caption
    theirs = [row for row in drawing.rows if row["source"] == "the paper's Table 1"]
    assert (len(theirs), min(row["fid"] for row in theirs)) == (42, 1.55)


def test_the_crowded_curves_of_digits_can_be_read():
    """Every interval is made as wide as the widest of IS."""
    for row in rows_in(DIGITS / "scores.csv"):
        w, fid, score = (float(row[key]) for key in ("w", "fid", "is"))
        write_cell(w, fid, score, f"p_uncond={row['p_uncond']}", noise=[0.06], extractor=OTHER)
    drawings = drawings_of()
    assert_legible(drawings)
    labels = {text.get_text() for text in drawings["fid_vs_is"].figure.axes[0].texts}
    assert labels >= {"w = 0", "w = 0.1", "w = 4"}


@pytest.mark.slow
def test_real_results_and_studies_can_be_read(released):
    drawings = drawings_of()
    assert_legible(drawings)
    names = {name.partition("_step1000_")[0] for name in drawings}
    assert {"fid_vs_is", "training", "study_tilt", "study_gradient", "study_price", "study_price_images"} <= names


@pytest.mark.slow
def test_of_many_curves_the_best_are_drawn_and_all_are_in_the_data():
    for number in range(3, 13):
        for w in (0, 1):
            write_cell(w, 20 - number + w, 5 + w, f"train.warmup={number}")
    drawing = drawings_of()["fid_vs_w"]
    legend = [text.get_text() for text in drawing.figure.legends[0].texts]
    assert legend == [f"train.warmup={number}" for number in (12, 11, 10, 9, 8)]
    assert "Of 10 curves, the 5 with the lowest FID" in drawing.caption
    assert len(drawing.rows) == 20


def test_a_model_with_no_inception_score_still_has_a_figure():
    for w, fid in [(0, 3), (1, 2)]:
        write_cell(w, fid, None)
    drawings = drawings_of()
    assert "fid_vs_is" not in drawings
    assert drawings["fid_vs_w"].figure.axes[0].lines[0].get_xydata().tolist() == [[0, 3], [1, 2]]


def test_a_damaged_picture_is_left_out():
    paths = [write_cell(w, 3, 5).with_suffix(".png") for w in (0, 1, 2)]
    paths[1].write_bytes(paths[1].read_bytes()[:50])
    assert {row["w"] for row in drawings_of()["samples_by_w"].rows} == {0, 2}


def test_a_name_keeps_its_meaning_as_results_are_added():
    def least_fids():
        return {name: min(row["fid"] for row in each.rows) for name, each in drawings_of().items() if "vs_is" in name}

    for w in (0, 1):
        write_cell(w, 3 + w, 5, noise=[0.1])
    for w in WS:
        write_cell(w, 30 + w, 5, "num_samples=200")
    before = least_fids()
    (quick,) = before.keys() - {"fid_vs_is"}
    assert re.fullmatch("fid_vs_is_N200_step1000_ancestral_T24_[0-9a-f]{6}", quick)
    assert before == {"fid_vs_is": 3, quick: 30}

    write_cell(0, 50, 5, "num_samples=200 p_uncond=0.05")
    for w in [*WS, 8, 9]:
        write_cell(w, 20 + w, 5, "num_samples=300")
    assert least_fids().items() > before.items()


def test_superseded_weights_are_marked_and_the_loss_tells_runs_apart(run):
    record = run.newest_record()
    for w in (0, 1, 2):
        write_cell(w, 9, 5 + w, "train.steps=2")
        write_cell(w, 3, 5 + w, f"train.steps={record.step}", weights=record.weights_digest)
    drawings = drawings_of()
    assert_legible(drawings)
    for name, drawing in drawings.items():
        is_marked = "Not the current weights: step 2" in [text.get_text() for text in drawing.figure.findobj(Text)]
        assert is_marked == ("_step2_" in name) == ("Not the current weights" in drawing.caption), name
    assert sum("_step2_" in name for name in drawings) == 4

    labels = [f"p_uncond=0.1 train.seed={seed}" for seed in range(3)]
    loss = loss_drawing(dict.fromkeys(labels, record))
    assert [text.get_text() for text in loss.figure.legends[0].texts] == [f"train.seed={seed}" for seed in range(3)]
    assert "All runs have p_uncond=0.1." in loss.caption


def test_a_later_study_does_not_take_the_name_of_an_earlier_one():
    (path,) = DIGITS.glob("studies/gradient_*.json")
    first = StudyRecord.read(path)
    later = first.model_copy(update={"finished": first.finished.replace(year=first.finished.year + 1)})
    studies = {Path("gradient_bbbbbbbbbb.json"): later, Path("gradient_aaaaaaaaaa.json"): first}
    assert list(study_suffixes(studies, {first.weights_digest}).values()) == ["", "_step1000_bbbbbb"]
    studies[Path("gradient_cccccccccc.json")] = later.model_copy(update={"step": 2000, "weights_digest": "new"})
    assert list(study_suffixes(studies, {"new"}).values()) == ["", "_step1000_aaaaaa", "_step1000_bbbbbb"]


@pytest.mark.parametrize(("device", "label"), [("cpu", "Hours of training"), ("cuda:0 (H100)", "GPU-hours")])
def test_progress_is_drawn_against_steps_and_hours(run, monkeypatch, device, label):
    record = run.newest_record().model_copy(update={"device": device})
    monkeypatch.setattr(Run, "newest_record", lambda _: record)
    for step, fid in [(100_000, 40), (1_000_000, 9), (2_700_000, 3)]:
        write_cell(1, fid, 100 / fid, f"train.steps={step}", noise=[0.1], extractor=OTHER)
    TimeRecord(seconds={100_000: 1800, 1_000_000: 18_000}).write(run.time_path)
    drawing = drawings_of()["progress"]
    assert_legible({"progress": drawing})
    by_step, by_hours, _, _ = drawing.figure.axes
    assert by_step.lines[0].get_xydata().tolist() == [[100_000, 40], [1_000_000, 9], [2_700_000, 3]]
    assert (by_hours.lines[0].get_xydata().tolist(), by_hours.get_xlabel()) == ([[0.5, 40], [5, 9]], label)
    assert drawing.figure.get_suptitle() == f"Scored by {OTHER.name}"
    assert [row["hours"] for row in drawing.rows] == [0.5, 5, None]


def tiles_in(picture):
    """The rectangles between white gaps, given samples that have no grey pixel, by row and column."""
    pixels = np.asarray(picture.convert("RGB"))
    coloured = pixels[..., 0] != pixels[..., 2]
    rows, columns = (np.flatnonzero(np.diff(coloured.any(axis), prepend=0, append=0)) for axis in (1, 0))
    return [pixels[a:b, c:d] for a, b in rows.reshape(-1, 2) for c, d in columns.reshape(-1, 2)]


@pytest.mark.parametrize("side", [8, 28, 64, 256])
def test_samples_keep_every_pixel_and_have_gaps_and_labels(side):
    pixels = np.random.default_rng(0).integers(128, size=(10, 3, side, side), dtype=np.uint8)
    pixels[:, 0] += 128
    assert (untile(tile(pixels, 5), 5) == pixels).all()
    figure = grid_figure(pixels, ["w = 0", LONG], ["cat", LONG, "3", "great white shark", "$"], LONG)
    assert faults_of(figure) == []
    figure.texts[-1].set_color("black")
    figure.savefig("figure.png")
    for picture in [Image.open("figure.png"), labelled(pixels, 5, "w = 1", [LONG] * 10)]:
        for found, sample in zip(tiles_in(picture), pixels, strict=True):
            factor = len(found) // side
            assert np.array_equal(found, sample.transpose(1, 2, 0).repeat(factor, 0).repeat(factor, 1))


def test_cfg_sample_names_each_w_and_class(cfg, run):
    with mock.patch("cfg_guidance.workflows.sample.labelled", side_effect=labelled) as drawn:
        cfg(f"sample checkpoint={run.checkpoints()[0]} T=2 w=0,3 seed=0,1 classes=7,3 num_samples=3 out=x.png")
        cfg(f"sample checkpoint={run.checkpoints()[0]} T=2 compose=3:2,8:-0.5 num_samples=1 out=y.png")
    grids = [(f"w = {w}, seed = {seed}", ["3", "7", "7"]) for seed in (0, 1) for w in (0, 3)]
    assert [call.args[2:] for call in drawn.call_args_list] == [*grids, ("compose = 3:2,8:-0.5", [""])]
    assert Image.open("x.png").info["Software"] == "cfg-guidance"


@pytest.mark.figures
def test_the_files_have_truetype_fonts_and_their_data_whatever_the_users_style(cfg):
    for w, fid in [(0, 3.25), (1, 2.5)]:
        write_cell(w, fid, 5 + w, extractor=OTHER)
    with matplotlib.rc_context({"pdf.fonttype": 3, "savefig.bbox": "tight"}):
        assert max(map(len, cfg("table").out.splitlines())) <= 80
    figures = list(Path("runs/digits").glob("*.pdf"))
    assert len(figures) == 4
    for path in figures:
        content = path.read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
        assert re.search(rb"/MediaBox \[ 0 0 237\.6 ", content)
        assert rows_in(path.with_suffix(".csv"))
    found = [(row["w"], row["fid"], row["is"], row["extractor"]) for row in rows_in("runs/digits/fid_vs_is.csv")]
    assert found == [("0.0", "3.25", "5.0", OTHER.name), ("1.0", "2.5", "6.0", OTHER.name)]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.figures
def test_the_figures_and_tables_go_unedited_into_a_two_column_article(cfg, released):
    write_curve(np.random.default_rng(0), name="other", data={"source": r"50% $x$ \bad & #1_é猫"})
    cfg("table name=digits")
    cfg("table name=other")
    Path("paper.tex").write_text(
        r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}
        See \ref{fig:digits-fid_vs_is} and \ref{fig:other-fid_vs_is}.
        \input{runs/digits/table}\input{runs/digits/figures}\input{runs/other/figures}\end{document}"""
    )
    for _ in range(2):
        made = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, errors="replace")
        assert made.returncode == 0, made.stdout[-1000:]
    assert not re.findall(r".*(?:Overfull|undefined|multiply|too large).*", made.stdout)
    assert "U+03BB" not in Path("runs/digits/figures.tex").read_text(encoding="utf-8")
