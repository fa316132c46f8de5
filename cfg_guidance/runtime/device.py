"""The device, its precision, and whether compiling for it pays."""

import logging
import os
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch

from cfg_guidance.errors import UserError
from cfg_guidance.runtime import allocator, ranks
from cfg_guidance.runtime.console import say_once
from cfg_guidance.runtime.fields import Precision
from cfg_guidance.runtime.unusable_gpus import unusable_gpu

# Work, in activations times images, past which compiling saves more time than it takes (docs/performance.md).
# One figure serves training too: there an image saves three times as much, and compiling takes three times as long.
WORTH_COMPILING = {"cuda": 2e12, "cpu": 2e10}
TOO_SMALL_TO_GAIN = 50_000
"""Activations an image, on a CPU in fp32."""
COMPILING = "Compiling the network, which the first time takes seconds on a CPU and minutes on a GPU"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    compile: bool | None
    """None leaves it to the size of the job."""

    @property
    def precision(self) -> Precision:
        return "bf16" if self.bf16 else "fp32"

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return f"{self.device} ({torch.cuda.get_device_name(self.device)})"
        return f"cpu ({torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)})"

    def at(self, precision: Precision) -> "Hardware":
        return replace(self, bf16=precision == "bf16")

    def should_compile(self, activations: int, passes: int) -> bool:
        if self.compile is not None:
            return self.compile
        if self.device.type == "cpu" and not self.bf16 and activations < TOO_SMALL_TO_GAIN:
            return False
        if passes * activations < WORTH_COMPILING[self.device.type] or not _has_compiler(self.device):
            return False
        _survive_compiler_failures()  # Nobody asked for it, so a compiler that fails costs only speed.
        return True


def choose_hardware(name: str, precision: Precision, compile: bool | Literal["auto"] = "auto") -> Hardware:
    sees_only_its_own = torch.cuda.device_count() == 1 and not ranks.UNDER_TORCHRUN  # Slurm can arrange that.
    device = choose_device(name, last_of=1 if sees_only_its_own else ranks.LOCAL_INDEX + 1)
    if compile is True and not _has_compiler(device):
        raise UserError(
            "compile=true needs g++, Python's headers, and on a GPU Triton. Install them, or use compile=false"
        )
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # What is meant to be fp32, the U-Net's head and the extractors, must not be rounded to TF32.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
    else:
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # It would report that CUDA is absent.
        allocator.keep_freed_pages()
    bf16 = _has_bf16(device) if precision == "auto" else precision == "bf16"
    return Hardware(device, bf16, None if compile == "auto" else compile)


def choose_device(name: str, last_of: int = 1) -> torch.device:
    """For the last of that many ranks on this machine."""
    if name == "cpu":
        return torch.device("cpu")
    if not name.startswith(("auto", "cuda")):
        raise UserError(f"device={name} is not supported. cfg runs on NVIDIA GPUs (device=cuda) and CPUs (device=cpu)")
    with warnings.catch_warnings(action="ignore"):  # torch warns of an old driver, and then carries on.
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    if not gpus and (fault := ranks.once("unusable GPU", unusable_gpu)):
        raise UserError(f"{fault}. To run on the CPU all the same, add device=cpu")
    if name == "auto" and not gpus:
        if sys.platform == "darwin":
            say_once("cfg does not use Apple's GPUs, so this runs on the CPU. It is tested on Linux alone.")
        return torch.device("cpu")
    if name not in ["auto", "cuda", *gpus] or not gpus:
        raise UserError(f"device={name} is not available. This machine has {', '.join(['cpu', *gpus])}")
    if last_of > 1 and name in gpus:
        raise UserError(f"device={name} is one GPU, and each rank needs its own. Choose with CUDA_VISIBLE_DEVICES")
    if last_of > len(gpus):
        raise UserError(f"{last_of} ranks need a GPU each, and this machine has {len(gpus)}. Use devices={len(gpus)}")
    return torch.device(name if name in gpus else gpus[last_of - 1])


def device_in_use() -> torch.device:
    """The one that `choose_hardware` chose."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else torch.device("cpu")


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _survive_compiler_failures() -> None:
    """torch falls back only while it compiles a forward pass, so the backward one is compiled then too."""
    from torch._functorch import config

    torch._dynamo.config.suppress_errors = True
    config.force_non_lazy_backward_lowering = True


def _has_bf16(device: torch.device) -> bool:
    """Native support only: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _has_compiler(device: torch.device) -> bool:
    from torch.utils._triton import has_triton

    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return bool(has_headers and shutil.which(os.environ.get("CXX", "g++")) and (device.type == "cpu" or has_triton()))
