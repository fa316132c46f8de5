"""From an address or a hub name to files on this machine. Whoever fetches a model is told its licence."""

import re
from contextlib import suppress
from pathlib import Path

import torch

from cfg_guidance.errors import UserError
from cfg_guidance.models.diffusers_folder import CONFIG, READ_CLASSES, WEIGHT_FILES, read_config
from cfg_guidance.runtime.console import say_once
from cfg_guidance.runtime.download import Download, asking_hub, fetch
from cfg_guidance.runtime.fields import Location, is_address, name_of
from cfg_guidance.store.folders import content_key

LICENCES = {
    "https://nvlabs-fi-cdn.nvidia.com/edm2/": "CC BY-NC-SA 4.0, which allows no commercial use",
    "https://dl.fbaipublicfiles.com/DiT/": "CC BY-NC 4.0, which allows no commercial use",
    "https://www.dl.dropboxusercontent.com/scl/fi/as9oeomcbub47de5g4be0/": "none of its own; SiT's code is under MIT",
    "https://openaipublic.blob.core.windows.net/diffusion/": "none of its own; guided-diffusion's code is under MIT",
}
UNKNOWN = "not known to cfg. Ask whoever published it"


def fetched(source: Location) -> Path:
    if isinstance(source, Path):
        return source
    if not is_address(source):
        return _from_hub(source)
    licence = next((LICENCES[start] for start in LICENCES if source.startswith(start)), UNKNOWN)
    say_once(f"Licence of {name_of(source)}: {licence}")
    return fetch(Download(source, ""), _place(source).parent, or_else="give its path in place of the address")


def at_hand(source: Location) -> bool:
    """False for an address whose file is still to be downloaded."""
    return not is_address(source) or _place(str(source)).exists()


def _place(address: str) -> Path:
    """Two addresses may end in one name."""
    return Path(torch.hub.get_dir(), "cfg", content_key(address)[:8], name_of(address))


def _from_hub(name: str) -> Path:
    """The configs first, and then one file of weights for each network that we can read."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError

    with asking_hub(name, "If you meant a folder here, there is none of that name"):
        root = Path(snapshot_download(name, allow_patterns=["*config.json", "cfg_guidance.json", "README.md"]))
        card = (root / "README.md").read_text(errors="replace") if (root / "README.md").is_file() else ""
        licence = re.search(r"^license: *([\w.+-]+)", card, re.MULTILINE)
        say_once(f"Licence of {name}: {f'{licence[1]}, as its page on the hub says' if licence else UNKNOWN}")
        folders = sorted(path.parent for path in [*root.glob(CONFIG), *root.glob(f"*/{CONFIG}")])
        for folder in folders:
            try:
                read_config(folder, READ_CLASSES)
            except UserError:  # Opening it will say so, with none of its gigabytes spent.
                break
            for file in [] if any((folder / each).exists() for each in WEIGHT_FILES) else WEIGHT_FILES:
                with suppress(EntryNotFoundError):
                    hf_hub_download(name, str((folder / file).relative_to(root)), revision=root.name)
                    break
    return root
