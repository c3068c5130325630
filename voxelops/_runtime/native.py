"""Calls a native op, and answers its calls back. `bindings/python.h` is the other side."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import extensions, memory
from voxelops._runtime.cache import recall as recall
from voxelops._runtime.cache import remember as remember
from voxelops._runtime.checks import DuplicateCoordinatesError

# Both in the order of their C++ enums.
FAULTS = (ValueError, TypeError, IndexError, DuplicateCoordinatesError)
_DTYPES = (
    torch.float32,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.float64,
    torch.bool,
    torch.uint8,
    torch.float16,
    torch.int64,
    torch.uint16,
    torch.uint32,
    torch.uint64,
    torch.bfloat16,
)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


def empty(shape: tuple[int, ...], code: int, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=_DTYPES[code], device=device)


def reused(shape: tuple[int, ...], code: int) -> Tensor:
    return memory.empty(shape, _DTYPES[code])


@functools.cache
def module_for(device_type: str) -> ModuleType:
    """A device's extension module, told to find the names above here."""
    module = extensions.load(device_type)
    module.connect(sys.modules[__name__])
    return module


cpu = module_for("cpu")
threads: Callable[[], int] = torch.get_num_threads


def _use_one_thread() -> None:
    global threads
    threads = lambda: 1  # noqa: E731


if sys.platform != "win32":
    # An OpenMP region hangs in a child whose parent has used one.
    os.register_at_fork(after_in_child=_use_one_thread)


def run(name: str, args: Sequence[Any]) -> Any:
    """Call an op on the device of its first argument."""
    if args[0].is_cpu:
        return getattr(cpu, name)(threads(), -1, 0, *args)
    device = args[0].device
    kernel, index = getattr(module_for(device.type), name), device.index
    with torch.cuda.device(index):
        return kernel(1, index, torch.cuda.current_stream(index).cuda_stream, *args)
