"""Finds one network's weights in whatever a training script saved around them: the averaged ones, if it has any."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cfg_guidance.errors import UserError
from cfg_guidance.runtime.console import say_once
from cfg_guidance.store.tensor_files import Tensors

AVERAGED = re.compile(r"(?<![a-z])(emas?|swa|averaged?|avg|shadow)(model|u?net)?(?![a-z])")
NOT_AVERAGED = re.compile(r"(?<![a-z])(online|current|live|raw|non?_?ema|collected|(exp|square|grad)_avg)(?![a-z])")
# What scripts save beside the weights, and that cannot hold any: flags, paths, scores and random states.
HARMLESS = re.compile(r"(argparse|datetime|numpy|omegaconf|pathlib|typing)\..*|builtins\.(dict|list|int|float|str)")
MAPPINGS = re.compile(r".*\.(defaultdict|AttributeDict|EasyDict)")
DEEPEST, MOST_ENTRIES = 10, 10**6


class Ignored:
    """Stands in for a harmless object, so that not even that one's code is run."""

    state: object = None

    def __init__(self, *arguments: object):
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


class PlainMapping:
    """Stands in for a kind of dict, which may hold the weights."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def load_saved(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """Every tensor in the file under its dotted path, and the `args` of the script that saved it. No code is run.

    Both are empty if it is no file of tensors.
    """
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9).endswith(b"{")
        if is_safetensors:
            return load_file(path), {}
        with torch.serialization.safe_globals(_stand_ins(path)):
            saved = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} holds a pickled {named[1]}, and loading that could run code. Save the state dict alone"
            ) from None
        if zipfile.is_zipfile(path):
            raise UserError(
                f"{path} cannot be loaded without running code. Save the state dict alone, with torch's defaults"
            ) from None
        return {}, {}
    except (SafetensorError, RuntimeError, EOFError, ValueError, KeyError, IndexError, TypeError):
        return {}, {}
    tensors = {}
    for count, (name, value) in enumerate(_entries(saved, "", DEEPEST)):
        if count > MOST_ENTRIES:
            raise UserError(f"{path} has more than {MOST_ENTRIES:,} entries. Save the state dict alone")
        if isinstance(value, Tensor):
            tensors[name] = value.detach()
    arguments = saved.get("args") if isinstance(saved, dict) else None
    flags = arguments.state if isinstance(arguments, Ignored) else arguments
    return tensors, flags if isinstance(flags, dict) else {}


def unwrap(path: Path, tensors: Tensors, first: str) -> Tensors | None:
    """The weights of the network that has one named `first`, under the network's own names. None if there is none."""
    tensors = {name.replace("_orig_mod.", ""): value for name, value in tensors.items()}  # torch.compile's, anywhere.
    prefixes = [name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")]
    if not prefixes:
        return None
    copies = {prefix: _under(prefix, tensors, prefixes) for prefix in prefixes}
    taken = [prefix for prefix in prefixes if _is_averaged(prefix)]
    if not taken and (renamed := _renamed_averages(path, tensors, copies)):
        place, weights = renamed
    else:
        place, *others = taken or [prefix for prefix in prefixes if not NOT_AVERAGED.search(prefix.lower())] or prefixes
        weights = copies[place]
        if not all(_are_equal(weights, copies[other]) for other in others):
            places = " and ".join(prefix.rstrip(".") or "its top level" for prefix in [place, *others])
            raise UserError(
                f"{path} has different weights under {places}. Save the ones that you mean in a file of their own"
            )
    if place:
        which = "the averaged weights" if _is_averaged(place) else "the weights"
        say_once(f"{path.name}: taking {which} under {place.rstrip('.')}")
    return weights


def _stand_ins(path: Path) -> list[Any]:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    return [(Ignored, name) for name in names if HARMLESS.fullmatch(name)] + [
        (PlainMapping, name) for name in names if MAPPINGS.fullmatch(name)
    ]


def _entries(value: object, name: str, depth: int) -> Iterator[tuple[str, object]]:
    yield name, value
    if depth and isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(inner, f"{name}.{key}" if name else str(key), depth - 1)


def _is_averaged(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(AVERAGED.search(words)) and not NOT_AVERAGED.search(words)


def _under(prefix: str, tensors: Tensors, prefixes: list[str]) -> Tensors:
    """Without another copy or an average that lies inside it."""
    inner = tuple(other for other in prefixes if other != prefix and other.startswith(prefix))
    own = {
        name.removeprefix(prefix): value
        for name, value in tensors.items()
        if name.startswith(prefix) and not name.startswith(inner)
    }
    return {name: value for name, value in own.items() if value.ndim and not _is_averaged(name)}


def _renamed_averages(path: Path, tensors: Tensors, copies: dict[str, Tensors]) -> tuple[str, Tensors] | None:
    """Some libraries keep the averages under names without dots (latent-diffusion), or in a list (torch-ema)."""
    averages = {name: value for name, value in tensors.items() if _is_averaged(name) and value.ndim}
    if not any(value.ndim > 1 for value in averages.values()):  # A running loss, perhaps.
        return None
    live, place = next(iter(copies.values())), next(iter(averages)).rpartition(".")[0]
    if list(averages) == [f"{place}.{number}" for number in range(len(live))]:
        found = dict(zip(live, averages.values(), strict=True))
    else:
        # A short name can be the end of a longer one, so of those that end alike it takes the shortest.
        bare = {_letters(name): value for name, value in sorted(averages.items(), key=lambda item: len(item[0]))}
        ends = {name: next((own for own in bare if own.endswith(_letters(name))), None) for name in live}
        found = {name: bare[own] for name, own in ends.items() if own}
    if len(averages) != len(live) or [each.shape for each in found.values()] != [each.shape for each in live.values()]:
        raise UserError(
            f"{path} has averaged weights under {place} that cannot be matched with its network's. "
            "Save the state dict of the averaged network alone"
        )
    return place, found


def _letters(name: str) -> str:
    return name.replace(".", "").replace("_", "")


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
