"""What the native modules get from torch. `bindings/python.h` is the other side."""

import importlib
import importlib.util
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor


class DuplicateCoordinatesError(ValueError):
    """Two rows name one site."""


# Both in the order of their C++ enums.
FAULTS = (ValueError, TypeError, IndexError, DuplicateCoordinatesError)
_DTYPES = (
    *(torch.float32, torch.int32, torch.int16, torch.int8, torch.float64, torch.bool, torch.uint8),
    *(torch.float16, torch.int64, torch.uint16, torch.uint32, torch.uint64, torch.bfloat16),
)
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


def empty(shape: tuple[int, ...], code: int, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=_DTYPES[code], device=device)


def connected(module: ModuleType) -> ModuleType:
    module.connect(sys.modules[__name__])
    return module


cpu = connected(importlib.import_module("voxelops._cpu"))
cpu.active_isa()  # raises for a VOXELOPS_ISA that this processor lacks

# By device type. The tests put the emulated CUDA module under "cpu".
modules: dict[str, ModuleType] = {"cpu": cpu}
threads: Callable[[], int] = torch.get_num_threads if cpu.openmp else lambda: 1

if sys.platform != "win32":
    # An OpenMP region hangs in a child whose parent has used one.
    os.register_at_fork(after_in_child=lambda: globals().update(threads=lambda: 1))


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
        modules[device_type] = connected(importlib.import_module("voxelops._cuda"))
    return modules[device_type]


def run(name: str, args: Sequence[Any]) -> Any:
    """Call an op on the device of its first argument."""
    if args[0].is_cpu:
        return getattr(modules["cpu"], name)(threads(), -1, 0, *args)
    device = args[0].device
    kernel = getattr(module_for(device.type), name)
    with torch.cuda.device(device):
        return kernel(1, device.index, torch.cuda.current_stream(device).cuda_stream, *args)


def is_remote(tensor: Tensor) -> bool:
    """Whether CUDA kernels serve this tensor, so that looking at its values would be a wait."""
    return tensor.is_cuda or modules["cpu"] is not cpu


def is_stamped(tensor: Tensor) -> bool:
    """Whether an address and a version stand in for this tensor's values, to save a wait."""
    return is_remote(tensor) and has_values(tensor) and not _is_wrapped(tensor)


def has_values(tensor: Tensor) -> bool:
    """Whether this is a plain tensor outside any graph, whose values the host could look at."""
    return not torch.compiler.is_compiling() and type(tensor) is Tensor and not tensor.is_meta


def same_integers(a: Tensor, b: Tensor) -> bool:
    """`torch.equal`, which takes several times as long as comparing two blocks of memory."""
    if (
        type(a) is type(b) is Tensor
        and a.is_cpu
        and b.is_cpu
        and modules["cpu"] is cpu
        and a.dtype is b.dtype
        and a.is_contiguous()
        and b.is_contiguous()
        and not torch._C._are_functorch_transforms_active()
    ):
        return a.shape == b.shape and cpu.same_bytes(a.data_ptr(), b.data_ptr(), a.nbytes)
    return a.device == b.device and torch.equal(a, b)


def sent(tensor: Tensor) -> Tensor:
    """A copy on the host that costs no wait. It may be read once a later op has waited."""
    return tensor.to("cpu", non_blocking=True)


def scope(tensor: Tensor) -> tuple[int, int] | None:
    """The current stream and the CUDA graph that it captures, or None on the CPU.

    What is computed lazily may be reused only in the same scope: another stream could read it
    before it is written, and a capture writes nothing until its replay.
    """
    if not tensor.is_cuda:
        return None
    stream = torch.cuda.current_stream(tensor.device).cuda_stream
    return stream, module_for("cuda").capture_id(stream)


class _Memo:
    """What was derived from one tensor. It goes when the tensor does."""

    __slots__ = ("capture", "entries", "reference")

    def __init__(self, tensor: Tensor) -> None:
        at, memos = id(tensor), _memos
        self.reference = weakref.ref(tensor, lambda _: memos.pop(at, None))
        self.capture = (scope(tensor) or (0, 0))[1]
        self.entries: dict[tuple[Hashable, Hashable], Any] = {}


_memos: dict[int, _Memo] = {}


def adopt(tensor: Tensor) -> None:
    """Allow `remember` for a tensor whose every change will show in its version counter."""
    _memos[id(tensor)] = _Memo(tensor)


def is_adopted(tensor: Tensor) -> bool:
    return id(tensor) in _memos


def _stamped(tensor: Tensor) -> tuple[_Memo, Hashable] | None:
    memo, where = _memos.get(id(tensor)), scope(tensor)
    # A replay rewrites what its graph made, unseen.
    if memo is None or (where is not None and where[1] != memo.capture):
        return None
    return memo, (tensor._version, tensor.data_ptr(), where, modules["cpu"])


def remember(tensor: Tensor, key: Hashable, value: Any) -> None:
    """Keep a value for an adopted tensor, until it changes or another scope keeps one."""
    if found := _stamped(tensor):
        memo, stamp = found
        current = {at: kept for at, kept in memo.entries.items() if at[0] == stamp}
        memo.entries = {**current, (stamp, key): value}  # a new one, since other threads may read


def recall(tensor: Tensor, key: Hashable) -> Any:
    found = _stamped(tensor)
    return None if found is None else found[0].entries.get((found[1], key))


def lasting_copy(tensor: Tensor) -> Tensor:
    """A copy that may be cached: even if made for inference, it can serve training later."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False):
        return tensor.clone()
