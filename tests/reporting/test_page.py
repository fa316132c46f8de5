"""report.html: what it says first, and how it behaves in a real browser, with names that try to be code."""

import itertools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cells import OTHER, write_cell
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from cfg_guidance.reporting.contents import contents_of
from cfg_guidance.reporting.selection import EVERYTHING
from cfg_guidance.reporting.summary import summarise
from cfg_guidance.store.cells import Cell
from cfg_guidance.store.records import LoneModel

pytestmark = pytest.mark.figures
LAPTOP = {"width": 1366, "height": 700, "deviceScaleFactor": 1, "mobile": False}
PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True}
NAME = r"<img src=x onerror=document.title=1>{{7*7}} 50% $x$ \bad & #1_é猫"


@pytest.fixture
def folder(cfg):
    for line in ["", "p_uncond=0.5", "guidance=classifier"]:
        for w, fid in [(0, 3), (0.3, 2), (4, 9)][line.startswith("guidance") :]:
            write_cell(
                w, fid, 5 + w, line, data={"source": "</li><script>alert(1)</script>"}, name=NAME, noise=[w / 99]
            )
    cfg("table")
    return Path("runs", NAME).absolute()


@pytest.fixture(scope="module")
def chromium():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in ["--headless", "--no-sandbox", "--disable-background-networking", "--disable-dev-shm-usage"]:
        options.add_argument(flag)
    options.add_argument("--disable-back-forward-cache")  # Back then loads the page afresh, which is the hard case.
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
            yield opened


@pytest.fixture
def browser(chromium):
    resize(chromium, LAPTOP)
    return chromium


def resize(browser, screen):
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def shown(browser):
    """The model that is selected, the one whose picture is shown, that picture's w, and the w that is stated."""
    (picture,) = [each for each in browser.find_elements(By.CSS_SELECTOR, ".slider img") if each.is_displayed()]
    model = browser.find_elements(By.CLASS_NAME, "slider").index(picture.find_element(By.XPATH, ".."))
    selected = browser.find_element(By.TAG_NAME, "select").get_property("selectedIndex")
    return selected, model, picture.get_attribute("data-w"), browser.find_element(By.TAG_NAME, "output").text


def summary_of(*names):
    return summarise(contents_of([Path("runs", name).absolute() for name in names or ["digits"]], None, EVERYTHING))


def test_the_page_stands_alone_and_names_stay_text(folder, browser, tmp_path):
    browser.get(Path(shutil.move(folder / "report.html", tmp_path)).as_uri())
    assert browser.find_element(By.TAG_NAME, "h1").text == NAME
    assert "</li><script>alert(1)</script>" in browser.find_element(By.TAG_NAME, "body").text
    assert [each.text for each in browser.find_elements(By.CLASS_NAME, "verdict")][:2] == ["holds", "holds"]
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert browser.get_log("browser") == []
    first_screen = "return document.querySelector('header img').getBoundingClientRect().bottom < innerHeight"
    assert browser.execute_script(first_screen)


def test_the_samples_keep_their_w_and_stay_in_step_after_back(folder, browser):
    browser.get((folder / "report.html").as_uri())
    assert shown(browser) == (0, 0, "0", "0")
    browser.find_element(By.TAG_NAME, "input").send_keys(Keys.END)
    assert shown(browser) == (0, 0, "4", "4")
    browser.find_element(By.TAG_NAME, "select").send_keys(Keys.DOWN)
    assert shown(browser) == (1, 1, "4", "4")
    browser.get((folder / "fid_vs_is.png").as_uri())
    browser.back()
    assert shown(browser) in [(0, 0, "0", "0"), (1, 1, "4", "4")]


def test_a_phone_and_a_printer_get_every_column(cfg, browser):
    for number, w in itertools.product(range(1, 4), (0, 1)):
        write_cell(w, 10 * number + w, 200 + number + w, f"experiment=imagenet64 p_uncond=0.{number}", noise=[0.01])
    cfg("table experiment=imagenet64")
    browser.get(Path("runs/imagenet64/report.html").absolute().as_uri())
    numbers = "return [...document.querySelectorAll('td')].map(cell => cell.textContent).filter(Boolean).sort()"
    widest = "return Math.max(...[...document.querySelectorAll('table')].map(table => table.offsetWidth))"
    everything = browser.execute_script(numbers)
    assert browser.execute_script(widest) > 700

    browser.execute_script("dispatchEvent(new Event('beforeprint'))")
    assert browser.execute_script(widest) <= 660
    assert browser.execute_script(numbers) == everything
    assert browser.find_element(By.TAG_NAME, "dl").is_displayed()
    browser.execute_script("dispatchEvent(new Event('afterprint'))")
    assert not browser.find_element(By.TAG_NAME, "dl").is_displayed()

    resize(browser, PHONE)
    browser.refresh()
    browser.find_element(By.TAG_NAME, "summary").click()
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360
    assert browser.execute_script(widest) <= browser.find_element(By.TAG_NAME, "header").size["width"]
    assert browser.execute_script(numbers) == everything


def test_the_summary_says_what_was_run_what_came_out_and_how_sure(cfg):
    for w, fid in [(0, 3), (0.3, 2), (4, 9)]:
        write_cell(w, fid, 5, noise=[0.1, 0], extractor=OTHER)
        write_cell(w, fid + 0.01, 5, "p_uncond=0.5", noise=[0, 0.1], extractor=OTHER)
    run, result, sure = summary_of()
    assert run.startswith("2 diffusion models, which differ in how often the class was hidden in training (p_uncond),")
    assert "1,281,167 images" in run
    assert re.search(r"for 1,000 steps, and sampled at 3 guidance weights \(.*\), from w = 0 to 4\.$", run)
    assert result.endswith(
        "was 2.00 ± 0.20, at w = 0.3 for p_uncond = 0.1, against 3.00 ± 0.20 with no guidance and 9.00 ± 0.20 at w = 4."
    )
    assert "luck of training; compared on the same noise, which is more exact, the gain from guidance is clear" in sure
    assert "the lead over the other curve is within the noise" in sure
    assert OTHER.name in result


def test_the_summary_of_one_cell_with_no_interval_and_no_inception_score(cfg):
    write_cell(1, 7, None)
    run, result, sure = summary_of()
    assert run.startswith("One diffusion model was trained")
    assert run.endswith("a guidance weight of w = 1.")
    assert result == "The FID (the distance from real images; lower is better) was 7.00."
    assert sure.startswith("These are rough figures")
    cfg("table")
    assert "Inception Score" not in Path("runs/digits/report.html").read_text(encoding="utf-8")


def test_the_summary_of_an_ablation_and_of_compared_folders(cfg):
    for name, rate, fid in [("a", 0.001, 9), ("b", 0.002, 2)]:
        for seed in range(3):
            line = f"train.learning_rate={rate} train.seed={seed}"
            write_cell(1, fid + seed / 10, 5, line, name=name, noise=[0.1])
    assert summary_of("a").what_was_run.startswith("3 diffusion models, which differ in their random seed, were")
    run, result, sure = summary_of("a", "b")
    assert run.startswith("6 diffusion models from a and b, which differ in learning rate and their random seed, were")
    assert re.search(r"was 2\.10 ± 0\.\d+, at w = 1 for b: train\.learning_rate=0\.002\.$", result)
    assert "and of 3 trainings with different seeds; compared" in sure
    assert "the lead over the other curve is clear." in sure


def test_the_report_of_a_lone_model_speaks_of_no_training(cfg):
    for w, fid in [(0, 3), (1, 5)]:
        path = write_cell(w, fid, 5 + w, noise=[0.1])
        cell = Cell.read(path)
        parts = {"model": cell.recipe.model, "objective": cell.recipe.objective}
        lone = LoneModel(label="public.pt, 1234abcd", image_shape=(1, 8, 8), classes=2, **parts)
        cell.model_copy(update={"recipe": lone, "step": 0}).write(path)
    Path("runs/digits/p_uncond_0.1").rename("runs/digits/pretrained")
    run, result, sure = summary_of()
    assert run.startswith("The pretrained model public.pt, 1234abcd drew 8 px images at 2 guidance weights")
    assert result.endswith("was 3.00 ± 0.20, with no guidance, against 5.00 ± 0.20 at w = 1.")
    assert sure == "Each ± is a 95% interval for the luck of drawing 1,000 samples."
    cfg("table name=digits")
    assert "p_uncond" not in Path("runs/digits/figures.tex").read_text(encoding="utf-8").replace("\\", "")


def test_a_report_of_studies_alone(cfg):
    shutil.copytree(Path(__file__).with_name("digits") / "studies", "runs/digits/studies")
    run, result, _ = summary_of()
    assert run.startswith("5 studies of guidance")
    assert "there is no FID yet" in result


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_with_such_names(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\input{figures}\end{document}"
    )
    made = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, errors="replace")
    assert made.returncode == 0, made.stdout[-1000:]
