import dataclasses
import functools
import gc
import hashlib
import http.server
import shutil
import threading

import pytest
import shortcuts
import torch
from helpers import SHARED_DATA, TINY, Outcome, seeded_inception_weights
from hypothesis import HealthCheck, settings
from torch_fidelity import FeatureExtractorInceptionV3

from cfg_guidance.cli import main
from cfg_guidance.evaluation.extractor import Features
from cfg_guidance.evaluation.extractors import inception
from cfg_guidance.runtime.download import Download, limit_hub_timeouts

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips", action="store_true", help="fail a test that lacks something, instead of skipping"
    )


def pytest_configure():
    limit_hub_timeouts()  # For the tests that ask the hub through another library.
    gc.set_threshold(50_000)  # The libraries are millions of objects, which each full collection goes through.


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    """The tests that run no command are quick unless they say otherwise."""
    for item in items:
        if "cfg" not in item.fixturenames and not item.get_closest_marker("slow"):
            item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared_data") and not SHARED_DATA.is_dir():
        pytest.skip("set SHARED_DATA to the folder of the original code's outputs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"--forbid-skips: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def shared_work():
    with pytest.MonkeyPatch.context() as monkeypatch:
        shortcuts.parse_our_configs_once(monkeypatch)
        shortcuts.fit_each_classifier_once(monkeypatch)
        shortcuts.time_plans_briefly(monkeypatch)
        shortcuts.draw_previews_in_few_steps(monkeypatch)
        yield


@pytest.fixture
def cfg(request, tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, from an empty folder."""
    if not request.node.get_closest_marker("figures"):
        shortcuts.leave_figure_files_empty(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch_home"))

    def run(line, *more, fails=False):
        capsys.readouterr()
        code = main([*line.split(), *map(str, more)])
        outcome = Outcome(*capsys.readouterr())
        assert code == int(fails), outcome
        assert not fails or outcome.err.lower().count("error: ") == 1, outcome
        assert "Error executing job" not in outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    runs = tmp_path_factory.mktemp("trained") / "runs"
    assert main(["train", *TINY.split(), "T=4", "num_samples=20", f"runs_dir={runs}"]) == 0
    assert main(["sweep", "w=2", "device=cpu", f"runs_dir={runs}"]) == 0
    for folder in ("cells", "drawn"):
        shutil.rmtree(runs / "digits/p_uncond_0.1" / folder)
    return runs


@pytest.fixture
def trained(trained_once, tmp_path):
    """The folder of a tiny run on digits under ./runs, with its scoring classifier in the cache and no cells."""
    shutil.copytree(trained_once, tmp_path / "runs")
    return tmp_path / "runs/digits/p_uncond_0.1"


@pytest.fixture(scope="session")
def inception_weights(tmp_path_factory):
    return seeded_inception_weights(tmp_path_factory.mktemp("inception") / "seeded.pth")


@pytest.fixture
def coarse_inception(monkeypatch):
    """Images go through Inception at 107 px and not 299, which is an eighth of the work."""
    monkeypatch.setattr(FeatureExtractorInceptionV3, "INPUT_IMAGE_SIZE", 107)


@pytest.fixture
def narrow_inception(coarse_inception, monkeypatch):
    """Only its first 64 features are kept, since one FID of 2,048 takes seconds."""
    load = inception.load_inception

    def load_narrow(weights, device):
        whole = load(weights, device)

        def network(pixels):
            features, logits, spatial = whole.network(pixels)
            return Features(features[:, :64], logits, spatial)

        return dataclasses.replace(whole, network=network, dimensions=64)

    monkeypatch.setattr(inception, "load_inception", load_narrow)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder, and the loopback URL that serves it."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()


@pytest.fixture
def served_weights(server, inception_weights, monkeypatch):
    """Makes the seeded weights the standard ones, at a loopback address."""
    folder, url = server
    shutil.copy(inception_weights, folder / "weights.pth")
    digest = hashlib.sha256(inception_weights.read_bytes()).hexdigest()
    monkeypatch.setattr(inception, "STANDARD_WEIGHTS", Download(f"{url}/weights.pth", digest[:8]))
    return folder / "weights.pth"


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=56, image_size=224)
    Dinov2Model(config).save_pretrained(folder := tmp_path_factory.mktemp("dinov2"))
    return folder
