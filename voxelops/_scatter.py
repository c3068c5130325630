"""Rows gathered or reduced by an index. Each op's gradient is the other op."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor
from torch.types import Number

from voxelops import _checks, _items
from voxelops._library import operator
from voxelops._native import native

REDUCTIONS = ("sum", "mean", "max", "min")


def gather(src: Tensor, index: Tensor, fill: float = 0, *, check: bool = True) -> Tensor:
    """Rows `src[index]` of an [N, ...] tensor, with `fill` where the index is -1.

    Any other index outside the rows raises `IndexError`, or with `check=False` counts as -1.
    """
    src = row_tensor("src", src, _items.MOVABLE)
    index = _checks.tensor("index", index, _checks.INTEGERS)
    _checks.same_device(src=src, index=index)
    rows = _gather(_matrix(src), index.reshape(-1), _fill(fill, src.dtype), None, bool(check))
    return rows.view(*index.shape, *src.shape[1:]) if index.ndim else rows.view(src.shape[1:])


def scatter(
    src: Tensor,
    index: Tensor,
    size: int,
    reduce: str = "sum",
    *,
    out: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """Reduce row i of `src` [N, ...] into row `index[i]` of `size` rows; -1 is skipped.

    Rows that nothing reaches are 0. With `out`, sums and means are added to it, maxima and minima
    compete with it, and it is returned. Any other index outside the rows raises `IndexError`, or
    with `check=False` is skipped. The gradient of "max" and "min" goes to the first tied row.
    """
    src = row_tensor("src", src, _checks.FLOATS)
    index = _checks.tensor("index", index, _checks.INTEGERS, "N")
    # A size that depends on the data cannot be compared while tracing; the operator checks again.
    if not (isinstance(size, torch.SymInt) or torch.compiler.is_compiling()):
        size = _checks.integer("size", size, 0, _checks.MAX_ROWS)
    _checks.choice("reduce", reduce, REDUCTIONS)
    _checks.same_rows("index", index, src.shape[0], "src")
    shape = (size, *src.shape[1:])
    if out is not None:
        check_out("out", out, shape, src.dtype)
    _checks.same_device(src=src, index=index, out=out)

    track = reduce in ("max", "min") and src.requires_grad and torch.is_grad_enabled()
    rows, counts, _ = _scatter(_matrix(src), index, size, reduce, track, bool(check))
    result = rows if src.ndim == 2 else rows.view(shape)
    if out is None:
        return result
    if reduce in ("sum", "mean"):
        return out.add_(result)
    kept = (out >= result if reduce == "max" else out <= result) | out.isnan()
    return out.copy_(
        torch.where(kept | (counts == 0).view(size, *[1] * (src.ndim - 1)), out, result)
    )


def row_tensor(name: str, value: Any, dtypes: tuple[torch.dtype, ...]) -> Tensor:
    """A tensor of shape [N, ...]."""
    checked = _checks.tensor(name, value, dtypes)
    if checked.ndim == 0:
        raise ValueError(f"{name} must have shape [N, ...], got []")
    return checked


def check_out(name: str, out: Any, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Refuse, before anything changes, a tensor that the result cannot be added to."""
    if not isinstance(out, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(out).__name__}")
    _checks.tensor(name, out, (dtype,))
    if out.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(out.shape)}")
    if (
        any(step == 0 and n > 1 for step, n in zip(out.stride(), shape, strict=True))
        and out.numel()
    ):
        raise ValueError(f"{name} must have memory for each element, got an expanded tensor")
    if out.requires_grad and out.is_leaf and torch.is_grad_enabled():
        raise ValueError(f"{name} changes in place, so it must not be a leaf that requires grad")


def narrow_index(index: Tensor, least: int, size: int, check: bool) -> Tensor:
    """The index as the kernels take it: int32, with -1 for all that is outside [0, size)."""
    _checks.rows("index", index.numel())
    index = index.contiguous()
    rows = torch.empty_like(index, dtype=torch.int32)
    stray = native.narrow_index(index, least, size, check, rows)
    if stray >= 0:
        raise IndexError(
            f"index must be at least {least} and below {size}, "
            f"got {int(index.view(-1)[stray])} at position {stray}"
        )
    return rows


def _matrix(src: Tensor) -> Tensor:
    return src if src.ndim == 2 else src.reshape(src.shape[0], math.prod(src.shape[1:]))


def _fill(fill: Any, dtype: torch.dtype) -> Number:
    if not isinstance(fill, numbers.Real):
        raise TypeError(f"fill must be a number, got {fill!r}")
    if dtype.is_floating_point:
        return float(fill)
    limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not limits[0] <= float(fill) <= float(limits[1]) or fill != math.floor(fill):
        raise ValueError(f"fill must be a value of {dtype}, got {fill}")
    # As the signed item with the same bits.
    half = 1 << (8 * dtype.itemsize - 1)
    return (_checks.integer("fill", math.floor(fill), *limits) + half) % (2 * half) - half


def _gather_fake(src: Tensor, index: Tensor, *_: Any) -> Tensor:
    return src.new_empty((index.shape[0], src.shape[1]))


def _gather_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    src, index, _, keep, _ = inputs
    ctx.size = src.shape[0]
    ctx.save_for_backward(index, keep)


def _gather_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    index, keep = ctx.saved_tensors
    grad = grad if keep is None else torch.where(keep != 0, grad, 0)
    return _scatter(grad, index, ctx.size, "sum", False, False)[0], None, None, None, None


@operator(_gather_fake, backward=_gather_backward, setup=_gather_setup)
def _gather(src: Tensor, index: Tensor, fill: Number, keep: Tensor | None, check: bool) -> Tensor:
    _checks.rows("src", src.shape[0])
    rows = narrow_index(index, -1, src.shape[0], check)
    out = _gather_fake(src, index)
    if src.is_floating_point():
        fill = _items.bits(
            torch.tensor(fill, dtype=torch.float64, device="cpu").to(src.dtype)
        ).item()
    if out.numel():
        native.gather_rows(_items.bits(src), rows, keep, int(fill), _items.bits(out))
    return out


def _scatter_fake(
    src: Tensor, index: Tensor, size: int, reduce: str, track: bool, check: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        src.new_empty((size, src.shape[1])),
        src.new_empty((size,), dtype=torch.int32),
        src.new_empty(src.shape if track else (0, 0), dtype=torch.uint8),
    )


def _scatter_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    src, index, size, reduce, track, _ = inputs
    won = output[2] if track else None
    if won is None and reduce in ("max", "min"):  # a graph that was traced without gradients
        won = _scatter(src.detach(), index, size, reduce, True, False)[2]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(index, output[1] if reduce == "mean" else None, won)


def _scatter_backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    index, counts, won = ctx.saved_tensors
    if grad is not None and counts is not None:
        wide = torch.promote_types(grad.dtype, torch.float32)
        grad = (grad / counts.clamp(min=1).to(wide)[:, None]).to(grad.dtype)
    return None if grad is None else _gather(grad, index, 0, won, False), *[None] * 5


@operator(_scatter_fake, backward=_scatter_backward, setup=_scatter_setup)
def _scatter(
    src: Tensor, index: Tensor, size: int, reduce: str, track: bool, check: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, their counts, and with `track` a mark on each element of `src` that won."""
    rows = narrow_index(index, -1, _checks.integer("size", size, 0, _checks.MAX_ROWS), check)
    out, counts, won = _scatter_fake(src, index, size, reduce, track, check)
    if reduce in ("sum", "mean"):
        native.scatter_sum(src.contiguous(), rows, reduce == "mean", out, counts)
    else:
        marks = won if won.numel() else None
        native.scatter_extreme(src.contiguous(), rows, reduce == "min", out, counts, marks)
    return out, counts, won
