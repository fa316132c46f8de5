"""A hash of a function or class that lives in a notebook or a script: its code, and all that the code refers to."""

import hashlib
import re
import sys
import types
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfg_guidance.components.source import is_installed
from cfg_guidance.store.tensor_files import digest_tensors


def fingerprint(thing: object) -> str:
    return hashlib.sha256(repr(_describe(thing, (), [])).encode()).hexdigest()[:16]


def weights_behind(thing: object) -> list[str]:
    """The digests of all the tensors that it holds or refers to."""
    return re.findall(r"tensor (\w{64})", repr(_describe(thing, (), [])))


def _describe(thing: Any, names: tuple[str, ...], around: list[Any]) -> object:
    """`names` are those that the code uses, and `around` what is already being described."""
    if thing is None or isinstance(thing, bool | int | float | complex | str | bytes | Path | torch.dtype):
        return thing
    if any(thing is each for each in around):
        return "itself"

    def inner(parts: Iterable[Any], names: tuple[str, ...] = names) -> list[object]:
        return [_describe(part, names, [*around, thing]) for part in parts]

    if isinstance(thing, Tensor | np.ndarray):
        return thing.shape, f"tensor {digest_tensors({'': torch.as_tensor(thing)})}"
    if isinstance(thing, nn.Module):
        plain = [each for each in vars(thing).items() if isinstance(each[1], int | float | str | tuple | Tensor)]
        return inner([type(thing), plain, *thing.parameters(False), *thing.buffers(False), *thing.children()])
    if isinstance(thing, list | tuple | dict):
        return inner(thing.items() if isinstance(thing, dict) else thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, inner(thing)))
    if isinstance(thing, partial):
        return inner([thing.func, thing.args, thing.keywords])
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_names, inner(thing.co_consts)
    if isinstance(thing, types.ModuleType):
        is_own = not is_installed(getattr(thing, "__file__", None))
        return thing.__name__, inner(vars(thing)[name] for name in names if is_own and name in vars(thing))
    if isinstance(thing, types.MethodType):
        return inner([thing.__func__, thing.__self__])
    if isinstance(thing, property):
        return inner([thing.fget])
    if hasattr(thing, "__wrapped__") and is_installed(getattr(getattr(thing, "__code__", None), "co_filename", None)):
        return inner([thing.__wrapped__])
    if isinstance(thing, types.FunctionType) and not is_installed(thing.__code__.co_filename):
        used = tuple(_names(thing.__code__))
        held = [cell.cell_contents for cell in thing.__closure__ or ()]
        known = [thing.__globals__[name] for name in used if name in thing.__globals__]
        return inner([thing.__code__, thing.__defaults__, thing.__kwdefaults__, held, known], used)
    if isinstance(thing, type) and _is_own(thing):
        members = [item for item in vars(thing).items() if callable(item[1]) or not item[0].startswith("__")]
        # Its annotations compute nothing, and refer to the line that it starts on.
        return inner([thing.__bases__, [item for item in members if item[0] != "__annotate_func__"]])
    if hasattr(thing, "__qualname__"):
        return getattr(thing, "__module__", None), thing.__qualname__
    return inner([type(thing), vars(thing) if hasattr(thing, "__dict__") else re.sub(" at 0x\\w+", "", repr(thing))])


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()


def _is_own(kind: type) -> bool:
    return kind.__module__ == "__main__" or not is_installed(
        getattr(sys.modules.get(kind.__module__), "__file__", None)
    )
