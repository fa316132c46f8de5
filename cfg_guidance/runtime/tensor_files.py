"""Files of named tensors, and the digests that identify them. Loading one never runs code."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.files import atomic


def digest_tensors(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of the names and values, whatever the device and memory layout."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as partial:
        try:
            save_file({name: value.detach().contiguous() for name, value in tensors.items()}, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def cached_tensors(path: Path, compute: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Computed by the first process that asks, and read by all the others."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            save_tensors(path, compute())
    try:
        return load_file(path)
    except SafetensorError:
        raise UserError(f"{path} is damaged. Delete it, and it is computed again") from None
