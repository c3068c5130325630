"""Native ops as torch operators, for autograd, the profiler, `torch.compile` and `torch.export`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.nn import Parameter

from voxelops._runtime import host
from voxelops._runtime.gradients import Derivatives

F = TypeVar("F", bound=Callable[..., Any])

# Not `custom_op`, which costs ten times as much for each call.
library = torch.library.Library("voxelops", "FRAGMENT")
_CUDAGRAPH_UNSAFE = [tag for tag in [getattr(torch.Tag, "cudagraph_unsafe", None)] if tag]

_PLAIN = frozenset({Tensor, Parameter, type(None)})

_is_compiling = torch.compiler.is_compiling
_is_tracing = torch._C._get_tracing_state
_is_transforming = torch._C._are_functorch_transforms_active
_has_modes = torch._C._len_torch_dispatch_stack
_is_profiling = torch._C._autograd._profiler_enabled


def count(known: int | None) -> Any:
    """In a fake kernel, a size that depends on the data unless it is known."""
    return torch.library.get_ctx().new_dynamic_size() if known is None else known


def operator(
    schema: str,
    *,
    results: Sequence[str],
    planned: Sequence[str],
    constant: Sequence[str],
    waits: bool | Callable[..., bool],
) -> Callable[[F], F]:
    """Turn a fake kernel into the function that runs the native op of its name.

    An op that only `waits` for some arguments has a second overload, `no_wait`, for the others.
    torch keeps the first out of CUDA graphs.
    """

    def register(fake: F) -> F:
        name, parameters = fake.__name__, inspect.signature(fake).parameters
        tensors = [at for at, p in enumerate(parameters.values()) if "Tensor" in str(p.annotation)]
        mutates = "!" in schema
        run = _runner(name, [results.index(result) for result in planned])
        for argument in constant:
            run = _adopting(run, list(parameters).index(argument))

        def dispatch(args: Sequence[Any]) -> Any:
            return (no_wait if callable(waits) and not waits(*args) else default)(*args)

        def compute(args: Sequence[Any]) -> Any:
            # The dispatcher converts every argument twice, which costs more than a small input.
            if _is_compiling() or _has_modes() or _is_profiling() or _is_transforming():
                return dispatch(args)
            for at in tensors:
                if type(args[at]) not in _PLAIN:
                    return dispatch(args)
            return dispatch(args) if args[0].is_meta else run(args)

        derivatives = Derivatives(name, list(parameters), results, tensors, compute)

        def is_differentiated(args: Sequence[Any]) -> bool:
            if mutates:
                return False
            if torch.is_grad_enabled():
                for at in tensors:
                    if args[at] is not None and args[at].requires_grad:
                        return True
            return forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()

        @functools.wraps(fake)
        def call(*args: Any) -> Any:
            if _is_compiling() or _is_tracing():
                return dispatch(args)
            return derivatives.apply(args) if is_differentiated(args) else compute(args)

        def define(overload: str, tags: Sequence[torch.Tag]) -> Any:
            full = name if overload == "default" else f"{name}.{overload}"
            library.define(full + schema, tags=tags)
            defined = getattr(getattr(torch.ops.voxelops, name), overload)

            def autograd(keys: Any, *args: Any) -> Any:
                if is_differentiated(args):
                    return derivatives.apply(args)
                with torch._C._AutoDispatchBelowAutograd():
                    return defined.redispatch(keys & torch._C._after_autograd_keyset, *args)

            library.impl(full, untraced(lambda *args: run(args)), "CompositeExplicitAutograd")
            library.impl(full, untraced(autograd), "Autograd", with_keyset=True)
            library.impl(full, _refuse_tracing, "Tracer")
            torch.library.register_fake(defined, fake, lib=library)
            return defined

        default = define("default", _CUDAGRAPH_UNSAFE if waits else [])
        no_wait = define("no_wait", []) if callable(waits) else default
        return cast(F, call)

    return register


def _runner(name: str, planned: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    if not planned:
        return functools.partial(host.run, name)

    def run(args: Sequence[Any]) -> Any:
        if torch.is_inference_mode_enabled():
            # Such results are cached, and an inference tensor has no version and cannot be saved.
            with torch.inference_mode(False), torch.no_grad():
                return run(args)
        results = host.run(name, args)
        for at in planned:
            host.adopt(results[at] if isinstance(results, tuple) else results)
        return results

    return run


def untraced(kernel: F) -> F:
    """Runs as plain Python under torch.compile, which would otherwise trace it after a break."""
    return cast(F, _disable_dynamo(kernel))


def _adopting(run: Callable[[Sequence[Any]], Any], at: int) -> Callable[[Sequence[Any]], Any]:
    """Here and not in the caller, so that graphs and exported files keep their layouts too."""

    def adopt_and_run(args: Sequence[Any]) -> Any:
        if not host.is_adopted(args[at]) and not args[at].is_inference():
            host.adopt(args[at])
        return run(args)

    return adopt_and_run


def _refuse_tracing(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "torch.jit.trace would freeze sizes that depend on the data; "
        "use torch.compile or torch.export with voxelops"
    )
