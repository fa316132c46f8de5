"""Whether the disk has room, asked before the work and not after it."""

import shutil
from contextlib import suppress
from pathlib import Path

from cfg_guidance.errors import UserError


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def free_disk(folder: Path) -> int:
    """The folder need not exist yet."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def bytes_in(folder: Path, pattern: str = "**/*") -> int:
    """Of work that an earlier try left there, and that the next one uses or clears."""
    total = 0
    with suppress(FileNotFoundError):  # Another process is at work there.
        for path in folder.glob(pattern):
            total += path.stat().st_size * path.is_file()
    return total


def require_disk(folder: Path, needed: float, what: str) -> None:
    if needed > (free := free_disk(folder)):
        raise UserError(
            f"too little disk: {what} needs {gigabytes(needed)}, and {folder} has {gigabytes(free)} free. "
            "Free some, or use a folder on another disk"
        )
