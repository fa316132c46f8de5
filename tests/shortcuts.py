"""What the tests do once or not at all, since hundreds of them would repeat it and never look at the result."""

from pathlib import Path
from unittest.mock import patch

from matplotlib.figure import Figure

from cfg_guidance.components import catalogue
from cfg_guidance.evaluation.extractors import classifier
from cfg_guidance.runtime.console import warn
from cfg_guidance.training import monitor
from cfg_guidance.workflows.planning import stages, throughput


def parse_our_configs_once(monkeypatch):
    """A command reads them afresh in case they have been edited, which no test does."""
    around, parsed = catalogue.Catalogue.around, {}

    def shared(named):
        own = around(named)
        return own if own.folders else parsed.setdefault(catalogue.PACKAGED_FOLDER, own)

    monkeypatch.setattr(catalogue.Catalogue, "around", shared)


def fit_each_classifier_once(monkeypatch):
    """Its training is seeded, so the same images give the same weights and the same message."""
    fit, fitted = classifier._fit, {}

    def fit_or_recall(network, dataset, device):
        dataset.verify()
        key = dataset.summary.digest, str(network), device
        if key not in fitted:
            with patch.object(classifier, "warn") as said:
                fitted[key] = fit(network, dataset, device), said.call_args.args
        weights, message = fitted[key]
        warn(*message)
        return {name: weight.clone() for name, weight in weights.items()}

    monkeypatch.setattr(classifier, "_fit", fit_or_recall)


def time_plans_briefly(monkeypatch):
    monkeypatch.setattr(throughput, "TIMED_SECONDS", 0)


def draw_previews_in_few_steps(monkeypatch):
    for module in (monitor, stages):
        monkeypatch.setattr(module, "PREVIEW_T", 3)


def leave_figure_files_empty(monkeypatch):
    """The figures are still built. Rendering them is four fifths of a small report's time."""
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: Path(path).touch())
