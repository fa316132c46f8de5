"""Opens whatever init=, guide= or checkpoint= names. No form of them runs code."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from cfg_guidance.components.catalogue import Catalogue
from cfg_guidance.errors import UserError
from cfg_guidance.models import adm, dit_weights
from cfg_guidance.models.checkpoint import Checkpoint, DamagedCheckpoint
from cfg_guidance.models.diffusers_any import read_diffusers
from cfg_guidance.models.diffusers_folder import WEIGHT_FILES, model_folder
from cfg_guidance.models.edm2_weights import read_edm2_weights
from cfg_guidance.models.families import dit_model, edm2_model
from cfg_guidance.models.fetching import at_hand, fetched
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.models.reading import Reading
from cfg_guidance.models.released import outline_of
from cfg_guidance.models.wrappers import load_saved, unwrap
from cfg_guidance.networks.architecture import NetworkKind
from cfg_guidance.runtime.fields import Location, name_of
from cfg_guidance.store.folders import Run
from cfg_guidance.store.pickles import is_plain_pickle
from cfg_guidance.store.records import ForeignFile, WeightsSummary

KINDS = {"unet": "a diffusion model", "classifier": "a noisy classifier", "student": "a distilled student"}


@dataclass(frozen=True)
class Opener:
    catalogue: Catalogue
    reading: Reading
    opened: dict[str, Pretrained] = field(default_factory=dict)
    """Other tools' models, which take seconds to read, and which a command's jobs share."""
    downloads: bool = True
    """Without this, a released file that is not here yet is only an outline."""

    def open(self, key: str, source: Location, kind: NetworkKind | None) -> Pretrained:
        """`key` is the setting that gave the source, and `kind` what it should hold, if that matters."""
        # A loaded model keeps its weights, but is given its guide anew with each call.
        saved_at = _saved_at(source) if key == "guide" else None
        entry = f"{key} {source} {saved_at} {self.reading.model_dump_json(exclude={'vae'})}"
        outline = None if self.downloads or at_hand(source) else outline_of(str(source), self.reading)
        if not (found := self.opened.get(entry) or outline):
            found = self._open(key, fetched(source))
            if not found.record:
                digest = found.summary.digest
                found = replace(found, summary=WeightsSummary(digest=digest, name=f"{name_of(source)}, {digest[:8]}"))
                self.opened[entry] = found
        if kind and found.definition.kind != kind:
            raise UserError(f"{key}={source} is {KINDS[found.definition.kind]}, and here it should be {KINDS[kind]}")
        return found.decoded_by(self.reading.vae)

    def _open(self, key: str, path: Path) -> Pretrained:
        if path.is_file():
            return self._open_file(path)
        if checkpoints := Run(path).checkpoints():
            return Pretrained.of(Checkpoint.open(checkpoints[0]), self.catalogue)
        if folder := model_folder(path):
            return read_diffusers(path, folder, self.reading, to_train=key == "init")
        raise UserError(f"{key}={path} is not a file, a run's folder with checkpoints, or a diffusers model's folder")

    def _open_file(self, path: Path) -> Pretrained:
        if is_plain_pickle(path):
            return edm2_model(path, read_edm2_weights(path))
        try:
            checkpoint = Checkpoint.open(path)
        except (DamagedCheckpoint, ForeignFile):
            return self._open_state_dict(path)
        return Pretrained.of(checkpoint, self.catalogue)

    def _open_state_dict(self, path: Path) -> Pretrained:
        tensors, flags = load_saved(path)
        if state := unwrap(path, tensors, adm.FIRST_WEIGHT):
            return adm.read_adm(path, state, self.reading.adm, self.reading.resolution)
        if state := unwrap(path, tensors, dit_weights.FIRST_WEIGHT):
            heads_key = "guide_file.heads" if self.reading.is_guide else "model.heads"
            found = dit_weights.from_original(path, state, self.reading.heads, heads_key)
            return dit_model(path, found, self.reading, flags)
        raise UserError(
            f"{path} is cut short or altered, or is neither a checkpoint that cfg wrote nor the weights of a "
            "guided-diffusion network, an EDM2 network, a DiT or a SiT. For a diffusers model, give its folder"
        )


def _saved_at(source: Location) -> list[int]:
    if not isinstance(source, Path):
        return []
    files = [folder / name for name in WEIGHT_FILES] if (folder := model_folder(source)) else [source]
    return [file.stat().st_mtime_ns for file in files if file.is_file()]
