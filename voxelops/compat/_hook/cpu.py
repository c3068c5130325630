"""Makes CUDA mean the CPU, for code that names the GPU outright.

torch's functions stay the objects that they were, since TorchScript knows them by identity. A
function mode edits their arguments instead.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_TAKE_A_DEVICE_FIRST = (Tensor.to, torch._C._nn._parse_to)


def _on_cpu(device: Any) -> Any:
    """A bare number is a GPU's index."""
    kind = device.type if isinstance(device, torch.device) else device
    is_gpu = type(kind) is int or (isinstance(kind, str) and kind.partition(":")[0] == "cuda")
    return "cpu" if is_gpu else device


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.cuda or func is Tensor.pin_memory:
            return args[0].cpu()
        if func in (torch.histc, Tensor.histc) and args and not args[0].is_floating_point():
            # Only CUDA counts whole numbers, as Pointcept's evaluation asks it to.
            return func(args[0].double(), *args[1:], **kwargs or {}).to(args[0].dtype)
        if func in _TAKE_A_DEVICE_FIRST:
            at = int(func is Tensor.to)
            args = (*args[:at], *map(_on_cpu, args[at : at + 1]), *args[at + 1 :])
        elif func is Tensor.type:
            args = [a.replace(".cuda.", ".") if isinstance(a, str) else a for a in args]
        if not kwargs:
            return func(*args)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _on_cpu(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = {**kwargs, "pin_memory": False}
        return func(*args, **kwargs)


def _within_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _CudaIsCpu():
            return function(*args, **kwargs)

    return call


def _nothing() -> Callable[..., Any]:
    """A new function each time, since the compiler keeps a rule for each of torch's."""
    return lambda *_args, **_kwargs: None


def activate() -> None:
    if torch.cuda.FloatTensor is torch.FloatTensor:  # type: ignore[attr-defined]
        return
    changes: list[tuple[Any, str, Any]] = [
        *((torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor")) for kind in _TYPES),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "set_device", _nothing()),
        (torch.cuda, "synchronize", _nothing()),
        (torch.cuda.device, "__enter__", _nothing()),
        (torch.cuda.device, "__exit__", _nothing()),
        (torch.UntypedStorage, "cuda", lambda self, *_args, **_kwargs: self),
    ]
    # A mode belongs to one thread, and is off within the calls that it sees, `backward` among them.
    for owner, name in (
        (threading.Thread, "_bootstrap_inner"),
        (torch.autograd, "_engine_run_backward"),
    ):
        changes.append((owner, name, _within_mode(getattr(owner, name))))
    for owner, name, value in changes:
        setattr(owner, name, value)
    # Checkpoints that were saved on a GPU. torch's own rule for those has priority 20.
    torch.serialization.register_package(
        19, _nothing(), lambda storage, place: storage if place.startswith("cuda") else None
    )
    _CudaIsCpu().__enter__()  # type: ignore[no-untyped-call]
