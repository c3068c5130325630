"""A model as a `torch.export` program whose numbers of rows stay open."""

import contextlib
import functools
import io
import sys
import traceback
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from voxelops._runtime import checks, promises, torch_private


def checked_axes(args: Any, dynamic_axes: Sequence[Sequence[int]] | None) -> list[list[int]]:
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple of tensors, got {type(args).__name__}")
    for arg in args:
        if not isinstance(arg, Tensor):
            raise TypeError(f"args must be a tuple of tensors, got a {type(arg).__name__} in it")
    if dynamic_axes is None:
        return [[0][: arg.ndim] for arg in args]
    if len(dynamic_axes) != len(args):
        raise ValueError(
            f"dynamic_axes must list axes for each of {len(args)} args, got {dynamic_axes!r}"
        )
    return [
        [
            checks.integer("dynamic_axes", axis, 0, arg.ndim - 1)
            for axis in checks.integers("each entry of dynamic_axes", axes, None)
        ]
        for arg, axes in zip(args, dynamic_axes, strict=True)
    ]


def capture(
    model: torch.nn.Module, args: tuple[Tensor, ...], axes: list[list[int]]
) -> tuple[ExportedProgram, bool]:
    """The program, and whether it holds only where every sparse tensor has a site."""
    # Copies, since torch would take one tensor given twice for one input.
    args = tuple(arg.detach().clone(memory_format=torch.contiguous_format) for arg in args)
    shapes: Any = torch.export.ShapesCollection()
    for arg, dynamic in zip(args, axes, strict=True):
        shapes[arg] = dict.fromkeys(dynamic, Dim.DYNAMIC)
    trace = functools.partial(
        torch.export.export,
        dynamic_shapes=shapes,
        strict=False,
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    oblivious = torch_private.size_oblivious()
    with _evaluating(model), _symbolic_len(model), oblivious, torch.no_grad(), _AnyRows():
        try:
            with contextlib.suppress(GuardOnDataDependentSymNode), promises.withheld():
                # At such a branch torch prints its graph so far, though no harm is done yet.
                with contextlib.redirect_stderr(io.StringIO()) as printed:
                    program = trace(model, args)
                sys.stderr.write(printed.getvalue())
                return program, False
            return trace(model, args), True
        except Exception as error:
            reason = str(error).strip().partition("\n\n")[0]
            if isinstance(error, GuardOnDataDependentSymNode):
                reason = f"Python needs a number there that only the data can tell. {reason}"
            if "inferred a static shape" in reason:
                reason += "\nAn axis whose length is meant to be fixed stays out of dynamic_axes."
            raise NotImplementedError(
                f"{type(model).__name__} cannot be exported{_place(error)}: {reason}"
            ) from error


def _place(error: Exception) -> str:
    """The innermost line outside torch, and the caller's line that led there."""
    here = Path(__file__).resolve()
    inner = [str(Path(torch.__file__).parent), str(Path(contextlib.__file__).parent / "contextlib")]
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [f for f in frames[1:] if f.line and not f.filename.startswith(tuple(inner))]
    theirs = [frame for frame in frames if here.parents[1] not in Path(frame.filename).parents]
    return "".join(f" at `{f.line}` ({f.filename}:{f.lineno})" for f in (theirs or frames)[-1:])


@contextlib.contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _length(value: Any) -> Any:
    if isinstance(value, Tensor) and value.ndim:
        return value.shape[0]
    # A drop-in's `__len__` may give a symbol too.
    return type(value).__len__(value) if isinstance(value, Sized) else len(value)


@contextlib.contextmanager
def _symbolic_len(model: torch.nn.Module) -> Iterator[None]:
    """Python's `len` has to give a plain integer, so the model's files and ours get another."""
    names = {str(cls.__module__) for module in model.modules() for cls in type(module).__mro__}
    names |= {name for name in sys.modules if name.startswith("voxelops.")}
    with contextlib.ExitStack() as stack:
        for name in names - {"builtins", __name__}:
            source = sys.modules.get(name)
            if source and not name.startswith("torch.") and "len" not in vars(source):
                vars(source)["len"] = _length
                stack.callback(delattr, source, "len")
        yield


class _AnyRows(TorchFunctionMode):
    """`batch_norm` branches on having no rows, and on CUDA ONNX Runtime's operator then fails."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.batch_norm and not kwargs["training"]:
            x, mean, variance = args
            weight, bias, eps = kwargs["weight"], kwargs["bias"], kwargs["eps"]
            if x.ndim < 4:  # rows; an image's stays an operator, to be fused with its convolution
                scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
                y = (x.movedim(1, -1) - mean) * scale
                return (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype)
            return torch.native_batch_norm(x, weight, bias, mean, variance, False, 0.0, eps)[0]
        return func(*args, **kwargs)
