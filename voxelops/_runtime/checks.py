"""Argument checks. Each error names the argument, what was expected and what was found."""

import numbers
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxelops._runtime import readback, torch_private

# Rows are numbered in 32 bits, with a little room for sentinels.
MAX_ROWS = 2**31 - 1024
MAX_EXTENT = 2**31 - 1
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int32, torch.int64)
KEYS = (*INTEGERS, torch.uint32, torch.uint64)
WHOLE = (*KEYS, torch.int16, torch.uint16, torch.int8, torch.uint8, torch.bool)
MOVABLE = (*FLOATS, *WHOLE)


class DuplicateCoordinatesError(ValueError):
    """Two rows name one site."""


def tensor(
    name: str, value: Any, dtypes: Collection[torch.dtype] | None = None, axes: str | None = None
) -> Tensor:
    """A dense tensor, or an array as one. `axes`, such as "N, C", gives the rank."""
    if not isinstance(value, Tensor):
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{name} must be a tensor or an array, got {type(value).__name__}")
        if value.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be an array of numbers, got dtype {value.dtype}")
        # torch cannot share memory that is read-only, reversed or in the other byte order.
        value = torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "A", "W"]))
    if value.layout is not torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got layout {value.layout}")
    if dtypes is not None and value.dtype not in dtypes:
        raise TypeError(f"{name} must have dtype {_listed(dtypes)}, got {value.dtype}")
    if axes is not None and value.ndim != axes.count(",") + 1:
        raise ValueError(f"{name} must have shape [{axes}], got {list(value.shape)}")
    return value  # type: ignore[no-any-return]


def row_tensor(name: str, value: Any, dtypes: tuple[torch.dtype, ...]) -> Tensor:
    """A tensor of shape [N, ...]."""
    checked = tensor(name, value, dtypes)
    if checked.ndim == 0:
        raise ValueError(f"{name} must have shape [N, ...], got []")
    return checked


def shaped(name: str, value: Tensor, shape: Sequence[int]) -> None:
    if value.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(value.shape)}")


def destination(name: str, out: Any, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Refuse, before anything changes, a tensor that the result cannot be added to."""
    if not isinstance(out, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(out).__name__}")
    tensor(name, out, (dtype,))
    shaped(name, out, shape)
    if (
        any(step == 0 and n > 1 for step, n in zip(out.stride(), shape, strict=True))
        and out.numel()
    ):
        raise ValueError(f"{name} must have memory for each element, got an expanded tensor")
    if out.requires_grad and out.is_leaf and torch.is_grad_enabled():
        raise ValueError(f"{name} changes in place, so it must not be a leaf that requires grad")


def offsets(name: str, value: Any) -> Tensor:
    """Where each part of a ragged batch begins, then where the last ends."""
    checked = tensor(name, value, INTEGERS, "B + 1")
    if checked.shape[0] < 2:
        raise ValueError(f"{name} must have at least 2 entries, got {checked.shape[0]}")
    return checked.long()


def rows(name: str, count: int) -> None:
    """Refuse more rows than the kernels can number. A graph may not know the count yet."""
    if not torch.compiler.is_compiling() and isinstance(count, int) and count > MAX_ROWS:
        raise ValueError(f"{name} may have at most {MAX_ROWS:,} rows, got {count:,}")


def same_rows(name: str, value: Tensor, count: int, other: str) -> None:
    if torch.compiler.is_compiling():
        torch_private.check(value.shape[0] == count)  # sizes may be unknown until the graph runs
    elif value.shape[0] != count:
        raise ValueError(f"{name} must have {count} rows like {other}, got {value.shape[0]}")


def same_device(**tensors: Tensor | None) -> None:
    given = [(name, value.device) for name, value in tensors.items() if value is not None]
    for name, device in given[1:]:
        if device != given[0][1]:
            raise ValueError(f"{name} must be on {given[0][1]} like {given[0][0]}, got {device}")


def integer(name: str, value: Any, least: int = 0, most: int = MAX_EXTENT) -> int:
    if torch.compiler.is_compiling() and isinstance(value, torch.SymInt):
        torch_private.check(value >= least)  # it may be unknown until the graph runs
        torch_private.check(most >= MAX_ROWS or value <= most)
        return value  # type: ignore[return-value]
    if not isinstance(value, (int, torch.SymInt)):
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, got {value}")
    return value  # type: ignore[no-any-return]


def integers(name: str, value: Any, count: int | None, least: int = 0) -> tuple[int, ...]:
    """One integer for each axis. With `count` given, a single integer stands for all of them."""
    if isinstance(value, (Tensor, np.ndarray)):
        value = value.tolist()
    if not isinstance(value, Sequence):
        if count is None:
            raise TypeError(f"{name} must be a sequence of integers, got {value!r}")
        return (integer(name, value, least),) * count
    if count is not None and len(value) != count:
        raise ValueError(f"{name} must be an integer or {count} of them, got {list(value)}")
    return tuple(integer(name, item, least) for item in value)


def number(name: str, value: Any, least: float | None = None) -> float:
    if not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if least is not None and not float(value) >= least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return float(value)


def holds(condition: Tensor, message: str) -> None:
    """Of a tensor's values. CUDA and graphs assert, so that neither has to sync."""
    if not (condition.is_cpu and readback.has_values(condition)):
        torch_private.assert_async(condition.all(), message)
    elif not condition.all():
        raise ValueError(message)


def choice(name: str, value: Any, options: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"{name} must be {_listed([repr(o) for o in options])}, got {value!r}")


def _listed(options: Collection[Any]) -> str:
    *others, last = map(str, options)
    return f"{', '.join(others)} or {last}" if others else last
