"""The figure that the authors of a preset's model published, and how a protocol departs from theirs."""

from functools import cache
from typing import NamedTuple

import yaml

from cfg_guidance.reporting.panels import Panel
from cfg_guidance.reporting.paper import CONFIGS, settings_in
from cfg_guidance.runtime.fields import name_of
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import PAPERS_RULE, Cell

COMPARED = {"checkpoint", "vae", "sampler", "T", "clip", "num_samples"}


class Published(NamedTuple):
    by: str
    w: float
    fid: float
    precision: str
    departures: list[str]
    inception_score: float | None = None


def published_beside(panel: Panel) -> Published | None:
    return None if panel.first.trained else _all_published().get(panel.first.experiment)


def published_cell(panel: Panel, published: Published) -> Cell | None:
    """Of the cells at their w, the one whose protocol is nearest to theirs."""
    cells = [cell for cell in panel.cells.values() if cell.sampling.w == published.w]
    return min(cells, key=lambda cell: len(_differences(cell)), default=None)


def published_notes(panel: Panel, published: Published) -> list[str]:
    score = f" and IS {published.inception_score:g}" if published.inception_score else ""
    cell = published_cell(panel, published)
    found = _differences(cell) if cell else _differences(panel.first, of_method=False)
    if (precision := panel.first.sampling.precision) != published.precision:
        found.append(f"precision={precision}, not {published.precision}")
    return [
        f"Published: FID {published.fid:g}{score} at w={spell(published.w)}, by {published.by}. "
        "That is their figure, not measured here.",
        *(f"Departure from their protocol: {each}." for each in [*found, *published.departures]),
    ]


def _differences(cell: Cell, *, of_method: bool = True) -> list[str]:
    preset, ours = settings_in(f"experiment/{cell.experiment}"), cell.protocol()
    theirs = {key: value for key, value in preset.items() if key in COMPARED}
    if of_method and cell.sampling.w:
        theirs |= {"guidance": preset.get("guidance", PAPERS_RULE.name)}
        theirs |= {key: preset.get(key) for key in ("guide", "guided_channels")}
    found = []
    for key, value in theirs.items():
        own = ours[key]
        if key in ("checkpoint", "guide", "vae"):  # No digest of theirs is published, so these go by name.
            own, value = own and own.rpartition(", ")[0], value and name_of(value)
        found += [f"{key}={spell(own)}, not {spell(value)}"] * (own != value)
    options = cell.sampling.options if of_method else {}
    found += [f"{key}={spell(value)}, which they do not use" for key, value in options.items() if key not in theirs]
    if name_of(preset["reference"]) not in cell.reference.description:
        found.append(f"reference: {cell.reference.description}, not {name_of(preset['reference'])}")
    if not cell.extractor.standard:
        found.append(f"extractor: {cell.extractor.name}, not the 2015 Inception network")
    return found


@cache
def _all_published() -> dict[str, Published]:
    return {name: Published(**each) for name, each in yaml.safe_load((CONFIGS / "published.yaml").read_bytes()).items()}
