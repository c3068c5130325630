"""Makes CUDA mean the CPU, for code that names the GPU outright.

torch's functions stay the objects that they were, since TorchScript knows them by identity. A
function mode edits their arguments instead.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_MAY_SHARE_MEMORY = (Tensor.to, Tensor.type, torch.as_tensor, torch.asarray)


class _CudaType(type):
    """`torch.cuda.FloatTensor` and its like: each is the CPU's type in all but identity."""

    on_cpu: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.on_cpu(*args, **kwargs).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.on_cpu)


def _on_cpu(place: Any) -> Any:
    """For a device or a tensor type. A bare number is a GPU's index."""
    if isinstance(place, _CudaType):
        return place.on_cpu
    kind = place.type if isinstance(place, torch.device) else place
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        return kind.replace(".cuda.", ".")
    is_gpu = type(kind) is int or (isinstance(kind, str) and kind.partition(":")[0] == "cuda")
    return "cpu" if is_gpu else place


def _notes(x: Tensor) -> dict[str, Any]:
    """Kept with the tensor's memory, so that its views and a parameter made of it share them."""
    if not torch.compiler.is_compiling():
        with contextlib.suppress(RuntimeError):  # a sparse or a batched tensor shows no memory
            return vars(x.untyped_storage())
    return {}


def _moved(x: Tensor, place: str, *, copy: bool) -> Tensor:
    """A move copies, unless the tensor was put in that place before."""
    if copy and _notes(x).get("place") != place:
        x = x.clone()
    _notes(x)["place"] = place
    return x


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.cuda:
            return _moved(args[0], "cuda", copy=True)
        if func is Tensor.cpu:
            return _moved(args[0].to("cpu"), "cpu", copy=True)
        if func is Tensor.pin_memory:
            return args[0].to("cpu", copy=True)
        kwargs = dict(kwargs or {})
        if func in (torch.histc, Tensor.histc) and args and not args[0].is_floating_point():
            # Only CUDA counts whole numbers, as Pointcept's evaluation asks it to.
            return func(args[0].double(), *args[1:], **kwargs).to(args[0].dtype)
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        place, key = None, "dtype" if func is Tensor.type else "device"
        if key in kwargs:
            place, kwargs[key] = kwargs[key], _on_cpu(kwargs[key])
        elif (func is Tensor.to or func is Tensor.type) and len(args) > 1:
            place, args = args[1], (args[0], _on_cpu(args[1]), *args[2:])
        elif func in (torch.device, torch._C._nn._parse_to) and args and type(args[0]) is int:
            args = (f"cuda:{args[0]}", *args[1:])
        result = func(*args, **kwargs)
        if place is None or not isinstance(result, Tensor):
            return result
        if _on_cpu(place) is not place:
            return _moved(result, "cuda", copy=func in _MAY_SHARE_MEMORY)
        # Every tensor's own `device` is the CPU's, so only the word asks for a move back.
        if isinstance(place, str) and place == "cpu":
            return _moved(result, "cpu", copy=func is Tensor.to and result is args[0])
        return result


def _within_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _CudaIsCpu():
            return function(*args, **kwargs)

    return call


def _given_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(_on_cpu, args), **{key: _on_cpu(kwargs[key]) for key in kwargs})

    return call


def _nothing() -> Callable[..., Any]:
    """A new function each time, since the compiler keeps a rule for each of torch's."""
    return lambda *_args, **_kwargs: None


def activate() -> None:
    if hasattr(torch.cuda.FloatTensor, "on_cpu"):  # type: ignore[attr-defined]
        return
    for name in (f"{kind}Tensor" for kind in _TYPES):
        on_cpu = getattr(torch, name)
        members = {"__module__": "torch.cuda", "on_cpu": on_cpu, "dtype": on_cpu.dtype}
        setattr(torch.cuda, name, _CudaType(name, (), members))
    cuda: Any = torch.cuda
    cuda.current_device = lambda: 0
    cuda.reset_peak_memory_stats = _nothing()
    cuda.set_device = _nothing()
    cuda.synchronize = _nothing()
    cuda.device.__enter__ = _nothing()
    cuda.device.__exit__ = _nothing()
    torch.UntypedStorage.cuda = lambda self, *_args, **_kwargs: self  # type: ignore[method-assign]
    for owner, name, wrap in (
        # A mode belongs to one thread, and is off within the calls that it sees, like `backward`.
        (threading.Thread, "_bootstrap_inner", _within_mode),
        (torch.autograd, "_engine_run_backward", _within_mode),
        # The default device is a mode that acts after all others.
        (torch.utils._device.DeviceContext, "__init__", _given_the_cpu),
        (torch, "set_default_tensor_type", _given_the_cpu),
    ):
        setattr(owner, name, wrap(getattr(owner, name)))
    # Checkpoints that were saved on a GPU. torch's own rule for those has priority 20.
    torch.serialization.register_package(
        19, _nothing(), lambda storage, place: storage if place.startswith("cuda") else None
    )
    _CudaIsCpu().__enter__()  # type: ignore[no-untyped-call]
