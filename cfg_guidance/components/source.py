"""Imports a `_target_`, and hashes the very source that it was imported from."""

import ast
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from cfg_guidance.errors import EXECUTED, UserError
from cfg_guidance.runtime.spelling import is_under
from cfg_guidance.store.folders import content_key

PACKAGE = Path(__file__).parents[1]
_searched: set[str] = set()
_ours: set[str] = set()
"""The users' modules and packages that we imported, as opposed to those that a notebook did."""
_imported: dict[str, dict[str, bytes]] = {}
"""For each target's module, the sources that it was imported from."""


class Loaded(NamedTuple):
    function: Callable[..., Any]
    code: str
    file: Path
    is_built_in: bool = False


def load_target(target: str, folders: Sequence[Path], owner: str) -> Loaded:
    """`owner` names the component in a refusal."""
    name, _, attribute = target.rpartition(".")
    if name.partition(".")[0] in ("cfg_guidance", "torch"):
        module, sources = _import(name, target, owner), dict[str, bytes]()
    else:
        _search(folders)
        module, sources = _import_afresh(name, target, owner)
    file = Path(module.__file__ or "")
    if not callable(function := getattr(module, attribute, None)):
        for hidden in (path for folder in folders if (path := folder / f"{name}.py").is_file() and path != file):
            raise UserError(
                f"{hidden} has the name of an installed module, which is imported in its place. Rename your file, and "
                "change `_target_` to match"
            )
        raise UserError(f"{owner} has `_target_: {target}`, and {file} has no function or class named {attribute}")
    if is_under(name, ["cfg_guidance"]):
        if hasattr(module, "VERSION"):  # A test ties it to the output, so a new comment costs nobody a GPU-day.
            return Loaded(function, f"version {module.VERSION}", file, is_built_in=True)
        sources = {name: file.read_bytes()}
    return Loaded(function, content_key(target, {each: _bare(source) for each, source in sources.items()}), file)


def is_installed(file: str | Path | None) -> bool:
    """Or part of Python, or of this package."""
    path = Path(file or PACKAGE)
    in_python = path.is_relative_to(sysconfig.get_path("stdlib"))
    return in_python or path.is_relative_to(PACKAGE) or bool({"site-packages", "dist-packages"} & set(path.parts))


def commit_of(file: Path) -> str | None:
    """With -dirty if that file's folder has changes that are not committed. None unless git tracks the file."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(file.parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.strip()

    if is_installed(file) or not shutil.which("git") or not git("ls-files", "--", file.name):
        return None
    commit = git("rev-parse", "--verify", "--quiet", "HEAD")
    return commit + "-dirty" * bool(git("status", "--porcelain", "--untracked-files=no", ".")) if commit else None


def _search(folders: Sequence[Path]) -> None:
    """Last on the path, so that a user's copy.py or random.py cannot stand in for Python's."""
    others = [entry for entry in sys.path if entry not in _searched]
    _searched.update(added := [str(folder) for folder in folders if str(folder) not in others])
    if sys.path != others + added:
        sys.path[:] = others + added
        _imported.clear()
    importlib.invalidate_caches()
    for folder in folders:
        for file in folder.glob("*.py"):
            other = PathFinder.find_spec(file.stem)
            if other and other.origin and not is_installed(other.origin) and not file.samefile(other.origin):
                raise UserError(
                    f"{file} cannot be imported, because {other.origin} has its name. Rename one of the two files"
                )


def _import(name: str, target: str, owner: str) -> types.ModuleType:
    try:
        return importlib.import_module(name or target)
    except ModuleNotFoundError as error:
        if not is_under(name or target, [error.name or ""]):
            raise  # It is the module's own import that failed.
        raise UserError(
            f"{owner} has `_target_: {target}`, and there is no module {error.name}. Write file.function, and put "
            "file.py at the top of the folder that --config-dir names"
        ) from None


def _import_afresh(name: str, target: str, owner: str) -> tuple[types.ModuleType, dict[str, bytes]]:
    """A process that lives on, as a notebook's does, would otherwise run old code under the new code's hash."""
    files = _files_behind(name)
    sources = {each: file.read_bytes() for each, file in files.items()}
    own = {each: file for each, file in files.items() if not is_installed(file)}
    packages = {each.partition(".")[0] for each in own}
    EXECUTED.update(map(str, files.values()))
    put_back = {}
    if _imported.get(name) != sources:
        dropped = {each: sys.modules.pop(each) for each in list(sys.modules) if is_under(each, packages)}
        put_back = {each: module for each, module in dropped.items() if not is_under(each, _ours)}
        for file in own.values():
            with suppress(OSError):  # Python would trust it after an edit of the same length in the same second.
                Path(importlib.util.cache_from_source(str(file))).unlink()
    try:
        module = _import(name, target, owner)
    finally:
        sys.modules.update(put_back)
    # Importing it may have added to sys.path, and so shown more of its helpers.
    later = _files_behind(name)
    sources |= {each: file.read_bytes() for each, file in later.items() if each not in sources}
    _ours.update({each.partition(".")[0] for each in later} - put_back.keys())
    _imported[name] = {} if put_back else sources
    return module, sources


def _files_behind(name: str) -> dict[str, Path]:
    """The module, and all that it imports of the user's own or from its own folder, wherever the import stands."""
    files: dict[str, Path] = {}
    main, waiting = _file_of(name), [name]
    while main and waiting:
        each = waiting.pop()
        file = None if each in files else _file_of(each)
        is_near = main.parent.name not in ("site-packages", "dist-packages") and is_under(each, [name.split(".")[0]])
        if file and (each == name or not is_installed(file) or (is_near and file.is_relative_to(main.parent))):
            files[each] = file
            waiting += _imports(file, package=each if file.stem == "__init__" else each.rpartition(".")[0])
        waiting += [each.rpartition(".")[0]] if "." in each else []
    return files


def _file_of(name: str) -> Path | None:
    """Without importing it, or the packages around it, and whatever has been imported under that name."""
    top, *inner = name.split(".")
    spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None) if top else None
    folders = list(spec.submodule_search_locations or []) if spec else []
    if not inner:
        return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
    places = (
        Path(folder, *inner[:-1], end) for folder in folders for end in (f"{inner[-1]}/__init__.py", f"{inner[-1]}.py")
    )
    return next(filter(Path.is_file, places), None)


def _imports(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # Importing the file will say so.
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _bare(source: bytes) -> str:
    """Without comments, docstrings or layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    # Not `ast.dump` or `ast.unparse`, whose text changes between versions of Python.
    leaves = (
        (
            type(node).__name__,
            [(field, _leaf(value)) for field, value in ast.iter_fields(node) if value not in (None, [])],
        )
        for node in ast.walk(tree)
    )
    return repr(list(leaves))


def _leaf(value: object) -> object:
    return list(map(_leaf, value)) if isinstance(value, list) else "…" if isinstance(value, ast.AST) else value
