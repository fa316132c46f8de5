"""Reads EDM2's pickles, of networks and of reference statistics, and runs none of their code.

The opcodes are followed here. Python's unpickler, even with its names restricted, allocates whatever a file claims,
and lets the file set the attributes of all that it can name.
"""

import io
import math
import mmap
import pickletools
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cfg_guidance.errors import UserError

MOST_BYTES = 16 * 10**9  # The largest of EDM2's files has 3 GB,
MOST_OPCODES = 10**6  # and under a tenth as many of these.
TORCH_MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
}
NUMBERS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"}
STRINGS = {"SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
CONTAINERS = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
OPERANDS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
"""How many values an opcode takes. Its sibling for any number takes all since the last mark."""


@dataclass(repr=False, eq=False)
class PickledObject:
    """What is kept of an instance: the name of its class, and its attributes."""

    name: str
    state: dict[str, Any]


def is_plain_pickle(path: Path) -> bool:
    """By its first bytes. torch.save's old format starts with a pickle too, and a safetensors file can seem to."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(32)
    is_torch, is_safetensors = TORCH_MAGIC.to_bytes(10, "little") in start, start[4:9] == b"\0\0\0\0{"
    return bool(re.match(b"\x80[\x02-\x05]", start)) and not is_torch and not is_safetensors


def load_pickle(path: Path) -> object:
    """Plain data, NumPy arrays and tensors. Each dictionary is a `dict`, and each other object a `PickledObject`."""
    if (size := path.stat().st_size) > MOST_BYTES:
        raise UserError(
            f"{path} has {size / 1e9:.0f} GB, and the limit for a pickle is {MOST_BYTES / 1e9:.0f} GB. "
            "Check that it is the right file"
        )
    with path.open("rb") as file:
        try:
            # Mapped, because reading a file reserves memory for all that was asked for.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                return _Reader(path, size).read(mapped)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
            reason = "".join(str(error).splitlines()[:1])[:200]
            raise UserError(f"{path} is cut short, damaged or not EDM2's ({reason}). Fetch it again") from None


class _Reader:
    def __init__(self, path: Path, size: int):
        self.path, self.size = path, size
        self.opcodes_left = MOST_OPCODES
        self.bytes_left = 4 * size  # A tensor counts twice, as a storage and as a view of it.
        self.makers: dict[str, Callable[..., object] | torch.dtype] = {
            "builtins.set": lambda items: set(map(_key, self._counted(items))),
            "collections.OrderedDict": lambda: {},
            "dnnlib.util.EasyDict": lambda: {},
            "torch_utils.persistence._reconstruct_persistent_obj": _persistent_object,
            "torch.nn.modules.container.ModuleDict": lambda: PickledObject("ModuleDict", {}),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch.storage._load_from_bytes": self._storage,
            "numpy.dtype": _dtype,
            "numpy.ndarray": lambda: np.empty(0),
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
            "numpy.core.multiarray.scalar": lambda dtype, data: self._array(data, dtype, ())[()],
            "numpy.core.numeric._frombuffer": self._array,
            **STORAGES,
        }

    def read(self, file: Any) -> Any:
        """One pickle, from where the file stands."""
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[int, Any] = {}

        def take(opcode: str) -> list[Any]:
            start = len(stack) - OPERANDS[opcode] if opcode in OPERANDS else marks.pop()
            values, stack[start:] = stack[start:], []
            return values

        argument: Any
        for info, argument, position in pickletools.genops(file):
            self._spend(opcodes=1)
            match opcode := info.name:
                case _ if opcode in NUMBERS or opcode in STRINGS:
                    stack.append(argument)
                case _ if opcode in CONSTANTS:
                    stack.append(CONSTANTS[opcode])
                case _ if opcode in CONTAINERS:
                    stack.append(CONTAINERS[opcode]())
                case "MARK":
                    marks.append(len(stack))
                case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(take(opcode)))
                case "APPEND" | "APPENDS":
                    values = take(opcode)
                    list.extend(stack[-1], values)
                case "ADDITEMS":
                    values = take(opcode)
                    set.update(stack[-1], map(_key, values))
                case "SETITEM" | "SETITEMS":
                    values = take(opcode)
                    dict.update(stack[-1], zip(map(_key, values[::2]), values[1::2], strict=True))
                case "GLOBAL":
                    stack.append(self._maker(argument.replace(" ", ".")))
                case "STACK_GLOBAL":
                    stack[-2:] = [self._maker(".".join(stack[-2:]))]
                case "REDUCE" | "NEWOBJ":
                    stack[-2:] = [stack[-2](*self._counted(stack[-1]))]
                case "BUILD":
                    state = stack.pop()
                    self._restore(stack[-1], state)
                case "FRAME":
                    if argument > self.size - (position or 0):
                        raise ValueError("a frame runs past the end of the file")
                case "PROTO" | "BINPERSID" | "STOP":  # The description of a storage stands for the storage.
                    pass
                case _:
                    raise ValueError(f"it has the opcode {opcode}")
        (content,) = stack
        return content

    def _maker(self, name: str) -> object:
        if (maker := self.makers.get(name.replace("numpy._core.", "numpy.core."))) is None:
            raise UserError(
                f"{self.path} holds a pickled {ascii(name[:200])[1:-1]}, and loading that could run code. "
                "Only EDM2's networks and reference statistics are read from pickles"
            )
        return maker

    def _spend(self, *, opcodes: int = 0, size: int = 0) -> None:
        """A pickle can use one value many times, so its size alone does not bound the work."""
        self.opcodes_left -= opcodes
        self.bytes_left -= size
        if self.opcodes_left < 0:
            raise ValueError(f"it has over {MOST_OPCODES:,} opcodes")
        if self.bytes_left < 0:
            raise ValueError("its arrays claim far more values than it holds")

    def _counted(self, values: Any) -> Any:
        self._spend(opcodes=len(values))
        return values

    def _restore(self, target: object, state: Any) -> None:
        if isinstance(target, PickledObject) and isinstance(state, dict):
            target.state = state
        elif isinstance(target, np.ndarray):
            _, shape, dtype, is_fortran, data = state
            array = self._array(data, dtype, shape)
            checked: Any = (1, array.shape, array.dtype, bool(is_fortran), array.tobytes())
            target.__setstate__(checked)
        elif isinstance(target, np.dtype):
            if state[1] not in ("<", "|"):
                raise ValueError("its arrays are not little-endian")
        elif not isinstance(target, dict):  # A state dict's attributes hold only its modules' versions.
            raise ValueError(f"it sets the attributes of a {type(target).__name__}")

    def _array(self, data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any = "C") -> np.ndarray:
        if not isinstance(dtype, np.dtype):
            raise ValueError("an array has no dtype")
        values = np.frombuffer(data, dtype)
        self._spend(size=values.nbytes)
        return values.reshape(shape, order=order).copy()

    def _storage(self, data: bytes) -> Tensor:
        """In torch.save's old format: five pickles, the number of values, and the values."""
        self._spend(size=len(data))
        if not isinstance(data, bytes):
            raise ValueError("a storage is not bytes")
        file = io.BytesIO(data)
        magic, _, _, (_, dtype, _, _, count, *_), _ = (self.read(file) for _ in range(5))
        values = bytearray(memoryview(data)[file.tell() + 8 :])
        if not all(isinstance(each, int) for each in (magic, count)) or count * dtype.itemsize != len(values):
            raise ValueError("a storage does not hold the values that it claims")
        return torch.frombuffer(values, dtype=dtype) if values else torch.empty(0, dtype=dtype)

    def _tensor(self, storage: Tensor, offset: int, shape: Any, strides: Any, *_: object) -> Tensor:
        if len(shape) > 8 or not all(isinstance(each, int) for each in shape):
            raise ValueError(f"a tensor has the shape {reprlib.repr(shape)}")
        if math.prod(shape) > storage.numel():
            raise ValueError(f"a tensor of shape {shape} claims more values than its storage holds")
        tensor = storage.as_strided(shape, strides, offset)  # Which refuses strides that lead out of the storage.
        self._spend(size=tensor.nbytes)
        return tensor


def _key(value: object) -> object:
    """Hashing nested tuples can take for ever."""
    if not isinstance(value, str | int):
        raise ValueError(f"it has a {type(value).__name__} as a key")
    return value


def _dtype(code: str, *_: object) -> np.dtype:
    if not re.fullmatch(r"b1|[iu][1248]|f[248]", code):
        raise ValueError(f"it has an array of dtype {reprlib.repr(code)}, and only numbers are read")
    return np.dtype(code)


def _persistent_object(record: dict[str, Any]) -> PickledObject:
    """The record also holds the source of the class, which is dropped."""
    name, state = record["class_name"], record["state"]
    if not isinstance(name, str) or not isinstance(state, dict | None):
        raise ValueError("an object has no class name, or no attributes")
    return PickledObject(name, state or {})
