"""`cfg prepare`"""

from cfg_guidance.data.prepare import Origin
from cfg_guidance.runtime.console import say
from cfg_guidance.settings.resolved import Settings


def run(runs: list[Settings]) -> None:
    (settings,) = runs
    say(f"Experiment {settings.experiment} on cpu")
    for note in settings.notes:
        say(note)
    dataset = Origin(settings.data, settings.cache, unchosen=settings.data_choice.unchosen).prepared()
    say(f"{dataset.summary.describe()}, cached in {settings.cache}")
    say(f"Classes: {', '.join(dataset.class_names[:20])}{', …' * (dataset.summary.classes > 20)}")
