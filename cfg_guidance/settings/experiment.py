"""An experiment's YAML files, with the packaged values kept apart from the user's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cfg_guidance.components.catalogue import CHOICES, Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import flatten, is_under
from cfg_guidance.settings.arguments import quote
from cfg_guidance.settings.layers import Layer, Tier, expanded, layer_of
from cfg_guidance.store.records import CommandRecord, RunRecord

DEFAULT_EXPERIMENT, LONE_EXPERIMENT = "digits", "pretrained"
NEVER_STORED = ["out", "checkpoint", "samples", "train.wandb"]


@dataclass(frozen=True)
class Experiment:
    name: str
    defaults: Keys
    files: list[Keys] | None
    """The user's. None if this command does not have the experiment's file."""

    @classmethod
    def read(cls, name: str, catalogue: Catalogue) -> Self:
        """Without its file, the default experiment fills in whatever keys are newer than the run."""
        is_given = name in catalogue.names("experiment")
        found = catalogue.read("config", f"experiment@_global_={quote(name if is_given else DEFAULT_EXPERIMENT)}")
        found = [each for each in found if each.path.partition("/")[0] not in CHOICES]  # Those are read when chosen.
        defaults = {
            key: value for each in found if each.is_packaged for key, value in expanded(each.keys, catalogue).items()
        }
        sizes = flatten(catalogue.component("model", defaults["model"]).parameters, "model.")
        files = [layer_of(each.keys, catalogue) for each in found if not each.is_packaged]
        return cls(name, sizes | defaults | {"experiment": name}, files if is_given else None)

    @property
    def checkpoint(self) -> Any:
        """If it is about a lone model, and so trains nothing."""
        return next(
            (keys["checkpoint"] for keys in [*reversed(self.files or ()), self.defaults] if "checkpoint" in keys), None
        )

    def layers(self, record: RunRecord, commands: Sequence[CommandRecord] = ()) -> list[Layer]:
        """The first three layers of the rule, for a run with that record."""
        last_path = {"data.path": str(record.data_path)} if record.data_path else {}
        return [
            (Tier.DEFAULTS, self.defaults | _stored((record.defaults or {}) | last_path)),
            *((Tier.FILE, keys) for keys in (map(_stored, record.files) if self.files is None else self.files)),
            *((Tier.RUN, _stored(each.keys)) for each in commands),
        ]


def _stored(keys: Keys) -> Keys:
    """A runs folder may be someone else's. It may not say where to write or upload, nor read the environment."""
    if found := next((key for key, value in keys.items() if re.search(r"\$\{[^{}]*(:|\$\{)", str(value))), None):
        raise UserError(f"the run's record has {found}={keys[found]}, which is not resolved from a stored file")
    return {key: value for key, value in keys.items() if not is_under(key, NEVER_STORED)}
