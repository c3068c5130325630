"""The bridge: hands torch tensors to the native module of their device, without copying."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

if TYPE_CHECKING:
    from voxelops._kernels import Kernels

# tensorview's dtype codes
_DTYPES = {
    torch.float32: 0,
    torch.int32: 1,
    torch.int16: 2,
    torch.int8: 3,
    torch.float64: 4,
    torch.bool: 5,
    torch.uint8: 6,
    torch.float16: 7,
    torch.int64: 8,
    torch.bfloat16: 12,
}

cpu = importlib.import_module("voxelops._cpu")
cpu.use_isa(os.environ.get("VOXELOPS_ISA") or cpu.supported_isas()[-1])

# By device type. The tests put the emulated CUDA module under "cpu".
modules: dict[str, ModuleType] = {"cpu": cpu}
_importing_process = os.getpid()


def has_cuda() -> bool:
    return importlib.util.find_spec("voxelops._cuda") is not None


def module_for(device_type: str) -> ModuleType:
    if device_type not in modules:
        if device_type != "cuda":
            raise ValueError(f"voxelops runs on cpu and cuda tensors, got one on {device_type}")
        if not has_cuda():
            raise ValueError(
                "got a CUDA tensor, but this build of voxelops is CPU-only. To rebuild, put nvcc "
                "on the PATH, unset VOXELOPS_CPU_ONLY, and run in the source folder: "
                "pip install --force-reinstall --no-deps --no-cache-dir ."
            )
        modules[device_type] = importlib.import_module("voxelops._cuda")
    return modules[device_type]


def threads() -> int:
    """torch's thread count, or 1 in a forked child, where an OpenMP region would hang."""
    return torch.get_num_threads() if cpu.openmp and os.getpid() == _importing_process else 1


def _view(tensor: Tensor, device: torch.device, index: int) -> tuple[int, torch.Size, int, int]:
    if tensor.device != device:
        raise ValueError(f"all tensors must be on one device, got {device} and {tensor.device}")
    if not tensor.is_contiguous():
        raise ValueError("native kernels take contiguous tensors")
    return tensor.data_ptr(), tensor.shape, _DTYPES[tensor.dtype], index


def _allocate(device: torch.device, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def _call(name: str, *args: Any) -> Any:
    device = args[0].device
    on_cpu = args[0].is_cpu
    kernel = getattr(module_for("cpu" if on_cpu else device.type), name)
    index = -1 if on_cpu else device.index
    views = [_view(arg, device, index) if isinstance(arg, Tensor) else arg for arg in args]
    allocate = functools.partial(_allocate, device)
    if on_cpu:
        return kernel((allocate, threads(), index, 0), *views)
    with torch.cuda.device(index):
        return kernel((allocate, 1, index, torch.cuda.current_stream(index).cuda_stream), *views)


class _Dispatcher:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        setattr(self, name, kernel := functools.partial(_call, name))
        return kernel


# `native.op(...)` runs on the device of its first tensor. Kernels trust the shapes they are given,
# so callers check those; kernels check the indices that they read.
native = cast("Kernels", _Dispatcher())
