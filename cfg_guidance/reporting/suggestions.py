"""The commands that would settle a claim: they add cells under the very protocol of those there are."""

import shlex
from dataclasses import dataclass
from typing import Any

from cfg_guidance.reporting.panels import Series
from cfg_guidance.reporting.paper import settings_in
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.store.cells import Apg, Cell

PATH = "…"
"""Stands for a path, which no result records."""
OFF = {"interval": None, **flatten(Apg().model_dump(), "apg."), "rescale": 0, "threshold": None}


@dataclass(frozen=True)
class Suggestions:
    place: dict[str, str]
    """`experiment`, and `name` and `runs_dir` where they are needed."""
    remembered: set[str]
    """The keys that the runs would bring to a command."""
    is_lone: bool = False
    """Whether the folder's cells are all of lone models."""

    def sweep(self, like: Series | None, **changes: Any) -> str:
        keys = {"guidance": "cfg"} | {key: value for key, value in OFF.items() if key in self.remembered}
        if self.is_lone and settings_in(f"experiment/{self.place['experiment']}").get("checkpoint", "???") == "???":
            keys |= {"checkpoint": PATH, "reference": PATH}
        if not like:
            return self._line("sweep", keys | changes)
        cell, sampling = like.first, like.first.sampling
        keys |= _model_and_scoring(cell, self.is_lone) | {"sampler": sampling.sampler.name}
        keys |= {"guide": PATH} if sampling.guide and sampling.guide.gives_null else {}
        keys |= {"guided_channels": sampling.guided_channels} if sampling.guided_channels else {}
        if "sampler" not in changes:
            keys |= {
                key: value
                for key, value in flatten(sampling.sampler.parameters, "sampler.").items()
                if key != "sampler.v"
            }
        keys |= sampling.model_dump(include={"T", "num_samples", "seed"})
        usual = settings_in("config") | settings_in(f"experiment/{self.place['experiment']}")
        if sampling.v is not None and ("v" in self.remembered or sampling.v != usual["v"]):
            keys["v"] = sampling.v
        if cell.uneven_data is not False or sampling.class_shares == "data" or "class_shares" in self.remembered:
            keys["class_shares"] = sampling.class_shares
        has_own_code = sampling.model_code or not sampling.sampler.code.startswith("version")
        return self._line("sweep", keys | changes) + f" --config-dir {PATH}" * bool(has_own_code)

    def train(self, **changes: Any) -> str:
        """A new run takes its other keys from those beside it."""
        return self._line("train", changes)

    def sharper(self, series: Series) -> str:
        """Narrower intervals come from more seeds, and any at all from a larger N."""
        same: dict[str, Any] = {"w": list(series.cells), "guidance": series.first.sampling.guidance.name}
        if needed := series.first.scores.samples_for_margin:
            return self.sweep(series, **same, num_samples=needed)
        return self.sweep(series, **same, seed=f"range({4 * max(map(len, series.cells.values()))})")

    def _line(self, verb: str, keys: dict[str, Any]) -> str:
        typed = {
            key: spell(value).strip("[]") if key in ("w", "T", "p_uncond") else spell(value)
            for key, value in (self.place | keys).items()
        }
        return shlex.join(["cfg", verb, *(f"{key}={value}" for key, value in typed.items())])


def _model_and_scoring(cell: Cell, is_named: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {"extractor": cell.extractor.choice}
    if not cell.extractor.standard and "weights" in settings_in(f"extractor/{cell.extractor.choice}"):
        keys["extractor.weights"] = PATH
    if not (recipe := cell.trained):
        return (
            keys
            | {"precision": cell.sampling.precision}
            | ({} if is_named else {"checkpoint": PATH, "reference": PATH})
        )
    keys |= {} if cell.sampling.precision == recipe.train.precision else {"precision": cell.sampling.precision}
    return (
        {"p_uncond": recipe.p_uncond}
        | keys
        | ({} if cell.reference.digest == recipe.data.digest else {"reference": PATH})
    )
