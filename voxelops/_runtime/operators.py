"""Native ops as torch operators, for autograd, the profiler, `torch.compile` and `torch.export`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import Parameter

from voxelops._runtime import batch_norm, cache, checks, native, torch_private
from voxelops._runtime.gradients import Derivatives

F = TypeVar("F", bound=Callable[..., Any])

# Not `custom_op`, which costs ten times as much for each call.
library = torch.library.Library("voxelops", "FRAGMENT")
_CUDAGRAPH_UNSAFE = [tag for tag in [getattr(torch.Tag, "cudagraph_unsafe", None)] if tag]

_PLAIN = frozenset({Tensor, Parameter, type(None)})

_is_compiling = torch.compiler.is_compiling
_is_tracing = torch_private.is_jit_tracing
_is_transforming = torch_private.is_transforming
_has_modes = torch_private.dispatch_modes
_is_profiling = torch_private.is_profiling


def count(known: int | None) -> Any:
    """In a fake kernel, a size that depends on the data unless it is known."""
    return torch.library.get_ctx().new_dynamic_size() if known is None else known


def operator(
    schema: str,
    *,
    results: Sequence[str],
    cacheable: Sequence[str],
    syncs: bool | Callable[..., bool],
) -> Callable[[F], F]:
    """Turn a fake kernel into the function that runs the native op of its name.

    An op that only `syncs` for some arguments has a second overload, `no_wait`, for the others.
    torch keeps the first out of CUDA graphs. Exported programs store these names.
    """

    def register(fake: F) -> F:
        name, parameters = fake.__name__, inspect.signature(fake).parameters
        tensors = [at for at, p in enumerate(parameters.values()) if "Tensor" in str(p.annotation)]
        names, mutates = list(parameters), "!" in schema
        tensors_of = itemgetter(0, *tensors)  # a tuple, even for one
        run = _runner(name, [results.index(result) for result in cacheable])

        def dispatch(args: Sequence[Any]) -> Any:
            return (no_wait if callable(syncs) and not syncs(*args) else default)(*args)

        def compute(args: Sequence[Any]) -> Any:
            return dispatch(args) if _is_compiling() else compute_eagerly(args)

        def compute_eagerly(args: Sequence[Any]) -> Any:
            # The dispatcher converts every argument twice, which costs more than a small input.
            is_watched = _has_modes() or _is_profiling() or _is_transforming()
            is_plain = _PLAIN.issuperset(map(type, tensors_of(args))) and not args[0].is_meta
            return run(args) if is_plain and not is_watched else dispatch(args)

        def shapes(*args: Any) -> Any:
            checks.same_device(**{names[at]: args[at] for at in tensors})  # as the native op does
            batch_norm.take_no_rows(args[0])
            return fake(*args)

        derivatives = Derivatives(name, names, results, tensors, compute)

        def is_differentiated(args: Sequence[Any]) -> bool:
            if mutates:
                return False
            if torch.is_grad_enabled():
                for tensor in tensors_of(args):
                    if tensor is not None and tensor.requires_grad:
                        return True
            return torch_private.in_forward_mode() and torch_private.is_forward_grad_enabled()

        @functools.wraps(fake)
        def call(*args: Any) -> Any:
            if _is_compiling() or _is_tracing():
                return dispatch(args)
            return derivatives.apply(args) if is_differentiated(args) else compute_eagerly(args)

        def define(overload: str, tags: Sequence[torch.Tag]) -> Any:
            full = name if overload == "default" else f"{name}.{overload}"
            library.define(full + schema, tags=tags)
            defined = getattr(getattr(torch.ops.voxelops, name), overload)

            def autograd(keys: Any, *args: Any) -> Any:
                if is_differentiated(args):
                    return derivatives.apply(args)
                with torch_private.below_autograd():
                    return defined.redispatch(keys & torch_private.AFTER_AUTOGRAD, *args)

            library.impl(full, untraced(lambda *args: run(args)), "CompositeExplicitAutograd")
            library.impl(full, untraced(autograd), "Autograd", with_keyset=True)
            library.impl(full, _refuse_tracing, "Tracer")
            torch.library.register_fake(defined, shapes, lib=library)
            return defined

        default = define("default", _CUDAGRAPH_UNSAFE if syncs else [])
        no_wait = define("no_wait", []) if callable(syncs) else default
        return cast(F, call)

    return register


def _runner(name: str, cacheable: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    if not cacheable:
        return functools.partial(native.run, name)

    def run(args: Sequence[Any]) -> Any:
        if torch.is_inference_mode_enabled():
            # Such results are cached, and an inference tensor has no version and cannot be saved.
            with torch.inference_mode(False), torch.no_grad():
                return run(args)
        results = native.run(name, args)
        for at in cacheable:
            cache.mark_cacheable(results[at] if isinstance(results, tuple) else results)
        return results

    return run


def untraced(kernel: F) -> F:
    """Runs as plain Python under torch.compile, which would otherwise trace it after a break."""
    return cast(F, torch_private.disable_dynamo(kernel))


def _refuse_tracing(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "torch.jit.trace would freeze sizes that depend on the data; "
        "use torch.compile or torch.export with voxelops"
    )
