"""A model as a `torch.export` program whose numbers of rows stay open."""

import builtins
import contextlib
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from voxelops._runtime import batch_norm, checks, torch_private
from voxelops.sparse import SparseFeatures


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

    def trace() -> tuple[ExportedProgram, bool]:
        with torch_private.any_size() as sizes, _AnyRows():
            program = torch.export.export(model, args, dynamic_shapes=shapes, strict=False)
        return program, sizes.needs_rows

    with _evaluating(model), torch.no_grad():
        try:
            with contextlib.suppress(_LengthError):
                return trace()
            with _symbolic_len():
                return trace()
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


class _LengthError(Exception):
    """Python's `len` gives only plain integers, and so would fix a number of rows."""


@contextlib.contextmanager
def _symbolic_len() -> Iterator[None]:
    """As torch's trace replaces `max` and `min`."""
    plain = builtins.len

    def length(value: Any) -> Any:
        has_rows = isinstance(value, Tensor | SparseFeatures) and hasattr(value, "__len__")
        return value.size()[0] if has_rows and value.size() else plain(value)

    builtins.len = length
    try:
        yield
    finally:
        builtins.len = plain


class _AnyRows(TorchFunctionMode):
    """Replaces `batch_norm`, which ONNX Runtime fails on CUDA without rows, and stops at `len`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.__len__ and isinstance(args[0].size(0), torch.SymInt):
            raise _LengthError("`len` would fix this number of rows; write `shape[0]`")
        if func is torch.nn.functional.batch_norm and not kwargs["training"]:
            x, mean, variance = args
            weight, bias, eps = kwargs["weight"], kwargs["bias"], kwargs["eps"]
            if x.ndim < 4:  # rows; an image's stays an operator, to be fused with its convolution
                return batch_norm.normalized(x, weight, bias, mean, variance, eps)
            return torch.native_batch_norm(x, weight, bias, mean, variance, False, 0.0, eps)[0]
        return func(*args, **kwargs)
