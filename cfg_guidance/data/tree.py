"""A folder or a tar as one thing: files under relative names, read in the order that suits the medium."""

import os
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from cfg_guidance.errors import UserError

Entry = tuple[str, Callable[[], bytes]]


class Tree:
    def __init__(self, path: Path):
        if not path.exists():
            raise UserError(f"data.path={path} does not exist. Give a folder of class folders, or a tar of them")
        self.path = path

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for name, _ in self._entries()})

    def read(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        wanted = set(names)
        return ((name, read()) for name, read in self._entries() if name in wanted)

    def stamps(self) -> list[tuple[str, int, int, int]]:
        """Changes when any file does, and costs no reading."""
        files = [self.path / name for name in self.names] if self.path.is_dir() else [self.path]
        return [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]

    def _entries(self) -> Iterator[Entry]:
        entries = _walk_folder(self.path, "", ()) if self.path.is_dir() else _open_tar(self.path)
        return (entry for entry in entries if not any(map(_is_litter, entry[0].split("/"))))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk_folder(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[Entry]:
    if (real := folder.resolve()) in ancestors:  # A link back to a folder that we are inside.
        return
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield prefix + entry.name, Path(entry.path).read_bytes
        elif not _is_litter(entry.name):
            yield from _walk_folder(Path(entry.path), f"{prefix}{entry.name}/", (*ancestors, real))


def _open_tar(path: Path) -> Iterator[Entry]:
    try:
        with tarfile.open(path) as archive:
            yield from _walk_tar(archive, PurePosixPath())
    except (tarfile.TarError, EOFError, zlib.error):
        raise UserError(
            f"data.path={path} is neither a folder nor a whole tar archive. Fetch it again if it was cut short. "
            "For IDX files, give the folder that holds them"
        ) from None


def _walk_tar(archive: tarfile.TarFile, prefix: PurePosixPath) -> Iterator[Entry]:
    for member in archive:
        name = prefix / member.name.lstrip("/")
        if member.isfile() and name.suffix == ".tar" and not _is_litter(name.name):
            # ImageNet's own archive holds a tar for each class.
            with tarfile.open(fileobj=archive.extractfile(member), mode="r:") as inner:
                yield from _walk_tar(inner, name.with_suffix(""))
        elif not member.isdir():
            yield str(name), partial(_read_member, archive, member)
    # tarfile takes a cut between two files for the end. A whole archive ends in a block of zeros.
    if archive.fileobj.tell() - archive.offset < tarfile.BLOCKSIZE:
        raise EOFError("it ends early")


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    try:
        return cast(IO[bytes], archive.extractfile(member)).read()
    except KeyError:
        raise UserError(f"{member.name} is a link to a file outside the tar. Make the tar with `tar -h`") from None
