"""A folder, a tar, a zip or a lone file as one thing: files under relative names, read without unpacking."""

import hashlib
import os
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from cfg_guidance.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif")
Opener = Callable[[], IO[bytes]]
Entry = tuple[str, Opener]


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_all(opener: Opener) -> bytes:
    with opener() as file:
        return file.read()


class Tree:
    def __init__(self, path: Path):
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a folder of class folders, or an archive of images")
        self.path = path

    @cached_property
    def names(self) -> list[str]:
        return sorted({name for name, _ in self._entries()})

    def files(self, names: Collection[str]) -> Iterator[Entry]:
        """Each once, in the order that suits the medium. A file opens only until the next is asked for."""
        wanted = set(names)
        for name, opener in self._entries():
            if name in wanted:
                wanted.remove(name)
                yield name, opener
            if not wanted:
                return

    def read(self, name: str) -> bytes:
        return next(read_all(opener) for _, opener in self.files([name]))

    def stamp(self) -> str:
        """Changes when any file does, and costs no reading."""
        digest = hashlib.sha256()
        for path in (path for _, path in _walk_folder(self.path)) if self.path.is_dir() else [self.path]:
            stat = path.stat() if path.exists() else path.lstat()
            digest.update(repr((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
        return digest.hexdigest()

    @cached_property
    def _has_loose_images(self) -> bool:
        return any(is_image(name) for name, _ in _walk_folder(self.path))

    def _entries(self) -> Iterator[Entry]:
        entries = self._folder_entries() if self.path.is_dir() else _file_entries(self.path)
        return (entry for entry in entries if not any(map(_is_litter, entry[0].split("/"))))

    def _folder_entries(self) -> Iterator[Entry]:
        for name, path in _walk_folder(self.path):
            # Beside images, a tar is only what they were unpacked from.
            if name.endswith(".tar") and not self._has_loose_images:
                with tarfile.open(path) as archive:
                    yield from _walk_tar(archive, PurePosixPath(name).with_suffix(""))
            else:
                yield name, _opener(path)


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _walk_folder(folder: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    if (real := folder.resolve()) in ancestors:  # A link back to a folder that we are inside.
        return
    for entry in sorted((entry for entry in os.scandir(folder) if not _is_litter(entry.name)), key=lambda e: e.name):
        if entry.is_dir():
            yield from _walk_folder(folder / entry.name, f"{prefix}{entry.name}/", (*ancestors, real))
        else:
            yield prefix + entry.name, folder / entry.name


def _file_entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        yield f"{path.stem}.parquet", _opener(path)
    elif magic == b"PK\x03\x04":
        with zipfile.ZipFile(path) as packed:
            if all(name.endswith(".npy") for name in packed.namelist()):
                yield f"{path.stem}.npz", _opener(path)
            else:
                members = (member for member in packed.infolist() if not member.is_dir())
                yield from ((str(PurePosixPath(member.filename)), partial(packed.open, member)) for member in members)
    else:
        with tarfile.open(path) as archive:
            yield from _walk_tar(archive, PurePosixPath())


def _walk_tar(archive: tarfile.TarFile, prefix: PurePosixPath, *, forget: bool = True) -> Iterator[Entry]:
    """With `forget`, tarfile's list of members is kept empty: it takes a kilobyte for each."""
    with ExitStack() as stack:
        # A link is looked up in that list, so links go through a second, whole view of the archive.
        whole = cache(lambda: stack.enter_context(tarfile.open(archive.name)) if forget else archive)
        for member in iter(archive.next, None) if forget else archive:
            if forget:
                archive.members.clear()  # type: ignore[attr-defined]
            name = prefix / member.name.lstrip("/")
            if member.isfile() and name.suffix == ".tar" and not _is_litter(name.name):
                # ImageNet's own archive holds a tar for each class.
                with tarfile.open(fileobj=archive.extractfile(member), mode="r:") as inner:
                    yield from _walk_tar(inner, name.with_suffix(""), forget=False)
            elif member.isfile():
                yield str(name), cast(Opener, partial(archive.extractfile, member))
            elif member.issym() or member.islnk():
                yield str(name), partial(_follow_link, whole, member.name)
    # tarfile takes a cut between two files for the end. A whole archive ends in a block of zeros.
    if archive.fileobj.tell() - archive.offset < tarfile.BLOCKSIZE:
        raise EOFError("it ends early")


def _follow_link(archive: Callable[[], tarfile.TarFile], name: str) -> IO[bytes]:
    try:
        return cast(IO[bytes], archive().extractfile(name))
    except KeyError:
        raise FileNotFoundError("a link to a file outside the tar; `tar -h` packs the file itself") from None
