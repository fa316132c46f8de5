"""Downloads, checked against their hash where that is known."""

import shutil
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from tqdm.utils import CallbackIOWrapper

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.console import progress, warn
from cfg_guidance.runtime.fields import name_of
from cfg_guidance.runtime.files import atomic, digest_file
from cfg_guidance.runtime.locks import locked

DAY = 24 * 3600


class Download(NamedTuple):
    url: str
    sha256: str
    """The hash, or as much of its start as is published, if any."""

    @property
    def name(self) -> str:
        return name_of(self.url)


def fetch(download: Download, folder: Path, *, or_else: str) -> Path:
    """The file in `folder`, downloaded if it is not there. `or_else` is the way out that errors offer."""
    path = folder / download.name
    if not path.exists():
        try:
            with locked(folder / f".{download.name}.lock"):
                if not path.exists():
                    _download(download, path)
        except (OSError, HTTPException) as error:
            raise UserError(
                f"cannot download {download.url} ({error}). Fetch it elsewhere and put it at {path}, or {or_else}"
            ) from None
    elif download.sha256 and not digest_file(path).startswith(download.sha256):
        raise UserError(
            f"{path} is damaged: its SHA-256 should start {download.sha256}. "
            f"Delete it to download it again, or {or_else}"
        )
    return path


def _download(download: Download, path: Path) -> None:
    warn(f"Downloading {download.url}")
    with atomic(path) as partial:
        _stream(download.url, partial)
        if download.sha256 and not digest_file(partial).startswith(download.sha256):
            raise OSError(f"its SHA-256 should start {download.sha256}, and does not")


def _stream(url: str, path: Path) -> None:
    with (
        urllib.request.urlopen(url, timeout=60) as response,
        progress(path.name, response.length or 0, "B", fractions=True) as bar,
        path.open("wb") as file,
    ):
        shutil.copyfileobj(response, CallbackIOWrapper(bar.update, file, "write"))
        if response.length:  # What is left of those that it promised.
            raise OSError(f"the connection closed {response.length:,} bytes before its end")


def limit_hub_timeouts() -> None:
    """Mirrors of the hub advise HF_HUB_ETAG_TIMEOUT=1500000000, and the hub's HTTP client cannot wait so long."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, DAY)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, DAY)


@contextmanager
def asking_hub(name: str, advice: str) -> Iterator[None]:
    limit_hub_timeouts()
    try:
        yield
    except Exception as error:  # The hub's errors derive from those of whichever HTTP client it has.
        raise UserError(
            f"cannot get {name} from the Hugging Face hub ({str(error).splitlines()[0]}). {advice}"
        ) from None
