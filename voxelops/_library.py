"""Registration with `torch.library`, which gives autograd, `torch.compile` and `torch.export`."""

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import Parameter

F = TypeVar("F", bound=Callable[..., Any])

# Not `custom_op`, which costs ten times as much for each call.
_library = torch.library.Library("voxelops", "FRAGMENT")


def operator(
    fake: Callable[..., Any],
    *,
    backward: Callable[..., Any] | None = None,
    setup: Callable[..., None] | None = None,
    mutates: Sequence[str] = (),
) -> Callable[[F], F]:
    """Turn `_name` into `torch.ops.voxelops.name`, with a schema read from its annotations.

    `fake` gives the results' shapes. `setup` and `backward` are those of
    `torch.library.register_autograd`. Results must not alias the arguments.
    """

    def register(function: F) -> F:
        name = function.__name__.removeprefix("_")
        _library.define(name + _schema(function, mutates))
        _library.impl(name, function, "CompositeExplicitAutograd")
        _library.impl(name, _refuse_tracing, "Tracer")
        overload = getattr(torch.ops.voxelops, name).default
        torch.library.register_fake(overload, fake, lib=_library)
        if backward is not None:
            torch.library.register_autograd(overload, backward, setup_context=setup, lib=_library)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            # The dispatcher converts every argument twice, which costs more than a small input.
            direct = not torch.compiler.is_compiling() and _is_plain(args)
            return function(*args) if direct else overload(*args)

        return cast(F, call)

    return register


def _schema(function: Callable[..., Any], mutates: Sequence[str]) -> str:
    # torch 2.5 knows `Sequence` only by its name in `typing`.
    for argument, hint in function.__annotations__.items():
        if getattr(hint, "__origin__", None) is Sequence:
            function.__annotations__[argument] = cast(Any, typing.Sequence)[typing.get_args(hint)]
    return torch.library.infer_schema(function, mutates_args=mutates)


def _is_plain(args: Sequence[Any]) -> bool:
    """Whether nothing of torch's needs to see this call: autograd, a subclass, a mode, a tracer."""
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
    ):
        return False
    recording = torch.is_grad_enabled()
    return not any(
        type(arg) not in (Tensor, Parameter) or (recording and arg.requires_grad)
        for arg in args
        if isinstance(arg, Tensor)
    )


def dynamic_size() -> Any:
    """In a fake kernel, a size that depends on the data."""
    return torch.library.get_ctx().new_dynamic_size()


def _refuse_tracing(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "torch.jit.trace would freeze sizes that depend on the data; "
        "use torch.compile or torch.export with voxelops"
    )
