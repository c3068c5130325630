"""Rows and points gathered or reduced by an index. Each op's gradient is its counterpart."""

import math
from typing import Any, Literal, overload

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._runtime import checks, torch_private
from voxelops._runtime.gradients import Call, Tensors, gradient, linear, rerun, tangent

REDUCTIONS = ("sum", "mean", "max", "min")


def gather(src: Tensor, index: Tensor, fill: float = 0, *, check: bool = True) -> Tensor:
    """The rows `src[index]`, as [M, ...].

    Args:
        src: [N, ...].
        index: Integer [M].
        fill: What an index of -1 gives.
        check: Any other index outside the rows raises `IndexError`. Without it, that counts as -1.

    ```python
    voxelops.gather(torch.rand(5, 16), torch.tensor([4, -1, 0]))  # [3, 16]
    ```
    """
    src = checks.row_tensor("src", src, checks.MOVABLE)
    index = checks.tensor("index", index, checks.INTEGERS)
    rows = _kernels.gather(
        _matrix(src), index.reshape(-1), _fill(fill, src.dtype), None, bool(check)
    )
    return rows.view(*index.shape, *src.shape[1:]) if index.ndim else rows.view(src.shape[1:])


@overload
def scatter(
    src: Tensor,
    index: Tensor,
    size: int,
    reduce: str = "sum",
    *,
    out: Tensor | None = None,
    check: bool = True,
    return_index: Literal[False] = False,
) -> Tensor: ...
@overload
def scatter(
    src: Tensor,
    index: Tensor,
    size: int,
    reduce: str = "sum",
    *,
    out: Tensor | None = None,
    check: bool = True,
    return_index: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def scatter(
    src: Tensor,
    index: Tensor,
    size: int,
    reduce: str = "sum",
    *,
    out: Tensor | None = None,
    check: bool = True,
    return_index: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Reduce row i of `src` into row `index[i]` of [size, ...]. Rows that nothing reaches are 0.

    Args:
        src: [N, ...].
        index: Integer [N]; -1 is skipped.
        reduce: "sum", "mean", "max" or "min". The gradient of the last two goes to the first tied
            row.
        out: [size, ...], which is returned. Sums and means are added to it, and maxima and minima
            compete with it.
        check: Any other index outside the rows raises `IndexError`. Without it, that is skipped.
        return_index: For "max" and "min", also gives the row that won, as int64, or -1.

    ```python
    voxelops.scatter(torch.rand(100, 16), torch.randint(5, (100,)), 5, "max")  # [5, 16]
    ```
    """
    src = checks.row_tensor("src", src, checks.FLOATS)
    index = checks.tensor("index", index, checks.INTEGERS, "N")
    # A size that depends on the data cannot be compared while tracing; the operator checks again.
    if not (isinstance(size, torch.SymInt) or torch.compiler.is_compiling()):
        size = checks.integer("size", size, 0, checks.MAX_ROWS)
    checks.choice("reduce", reduce, REDUCTIONS)
    checks.same_rows("index", index, src.shape[0], "src")
    shape = (size, *src.shape[1:])
    if out is not None:
        checks.destination("out", out, shape, src.dtype)
    checks.same_device(src=src, index=index, out=out)

    extreme = reduce in ("max", "min")
    if return_index and not extreme:
        raise ValueError(f"return_index needs reduce to be 'max' or 'min', got {reduce!r}")

    track = extreme and (bool(return_index) or (src.requires_grad and torch.is_grad_enabled()))
    rows, counts, won = _kernels.scatter(_matrix(src), index, size, reduce, track, bool(check))
    result = rows if src.ndim == 2 else rows.view(shape)
    if not extreme:
        return result if out is None else out.add_(result)
    winners = _kernels.winning_rows(won, index, size).view(shape) if return_index else None
    if out is not None:
        kept = (out >= result if reduce == "max" else out <= result) | out.isnan()
        kept = kept | (counts == 0).view(size, *[1] * (src.ndim - 1))
        result = out.copy_(torch.where(kept, out, result))
        winners = None if winners is None else winners.masked_fill(kept, -1)
    return result if winners is None else (result, winners)


def scatter_softmax(src: Tensor, index: Tensor, size: int, *, check: bool = True) -> Tensor:
    """The softmax over the rows that share an index, in the shape of `src`.

    Args:
        src: [N, ...].
        index: Integer [N], below `size`. A row with -1 gives 0.
        check: Any other index outside raises `IndexError`. Without it, that counts as -1.

    ```python
    voxelops.scatter_softmax(torch.rand(100, 4), torch.randint(5, (100,)), 5)  # [100, 4]
    ```
    """
    src = checks.row_tensor("src", src, checks.FLOATS)
    index = checks.tensor("index", index, checks.INTEGERS, "N")
    wide = widened(src)
    peaks = scatter(wide.detach(), index, size, "max", check=check)
    rows = index.long().view(-1, *[1] * (src.ndim - 1))
    shifted = gather(-peaks, index, check=False).add_(wide)
    powers = shifted.masked_fill_((rows < 0) | (rows >= size), -math.inf).exp_()
    totals = scatter(powers, index, size, check=False)
    return (powers / gather(totals, index, 1, check=False)).to(src.dtype)


def segment_reduce(src: Tensor, offsets: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce rows `offsets[i]` to `offsets[i + 1]` into row i of [B, ...], as `scatter` does.

    Args:
        src: [N, ...].
        offsets: [B + 1], rising from 0 to N. Others raise on the CPU, and assert on CUDA.
        reduce: "sum", "mean", "max" or "min".

    ```python
    voxelops.segment_reduce(torch.rand(100, 16), torch.tensor([0, 30, 100]), "mean")  # [2, 16]
    ```
    """
    src = checks.row_tensor("src", src, checks.FLOATS)
    offsets = checks.offsets("offsets", offsets)
    checks.same_device(src=src, offsets=offsets)
    index = _kernels.segment_index(offsets, src.shape[0])
    return scatter(src, index, offsets.shape[0] - 1, reduce, check=False)


def gather_points(features: Tensor, index: Tensor, *, check: bool = True) -> Tensor:
    """`features` [B, C, N] at the points `index` [B, M], as [B, C, M].

    An index outside [0, N) raises `IndexError`, or with `check=False` gives zeros.

    ```python
    voxelops.gather_points(torch.rand(2, 16, 100), torch.randint(100, (2, 10)))  # [2, 16, 10]
    ```
    """
    features = checks.tensor("features", features, checks.MOVABLE, "B, C, N")
    index = checks.tensor("index", index, checks.INTEGERS, "B, M")
    checks.same_rows("index", index, features.shape[0], "features")
    return _kernels.gather_points(features, index, bool(check))


def checked_index(index: Tensor, size: int, least: int = -1) -> Tensor:
    """`index` as int32, for a call with `check=False` that must neither sync nor skip a fault.

    A value outside [least, size) raises `IndexError` on the CPU, and fails an assertion on CUDA.
    """
    index = checks.tensor("index", index, checks.INTEGERS)
    return _kernels.checked_index(index.reshape(-1), least, size).view(index.shape)


def ordered_sum(values: Tensor, dim: int) -> Tensor:
    """`values.sum(dim)` with the same bits on every device: halves are added until one is left."""
    dtype, values = values.dtype, widened(values)
    while (length := values.shape[dim]) > 1:
        low, high, odd = values.split([length // 2, length // 2, length % 2], dim)
        values = torch.cat([low + high, odd], dim) if length % 2 else low + high
    return (values.squeeze(dim) if length else values.sum(dim)).to(dtype)


def _matrix(src: Tensor) -> Tensor:
    return src if src.ndim == 2 else src.reshape(src.shape[0], math.prod(src.shape[1:]))


def _fill(fill: Any, dtype: torch.dtype) -> float:
    value = checks.number("fill", fill)
    if dtype.is_floating_point:
        return value
    limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not limits[0] <= value <= float(limits[1]) or fill != math.floor(fill):
        raise ValueError(f"fill must be a value of {dtype}, got {fill}")
    # As the signed item with the same bits.
    half = 1 << (8 * dtype.itemsize - 1)
    return (checks.integer("fill", math.floor(fill), *limits) + half) % (2 * half) - half


def widened(values: Tensor) -> Tensor:
    """Half types as float32."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


@gradient(_kernels.gather, ("index", "keep"))
def _(call: Call, grad: Tensor) -> Tensors:
    grad = grad if call.keep is None else torch.where(call.keep != 0, grad, 0)
    rows = call.shapes["src"][0]
    return {"src": _kernels.scatter(grad, call.index, rows, "sum", False, False)[0]}


linear(_kernels.gather, "src", fill=0, check=False)


def _scatter_saved(call: Call) -> Tensors:
    won = call.won if call.track else None
    if won is None and call.reduce in ("max", "min"):  # a graph that was traced without gradients
        won = rerun(_kernels.scatter, call, src=call.src.detach(), track=True, check=False)[2]
    counts = call.counts if call.reduce == "mean" else None
    return {"index": call.index, "counts": counts, "won": won}


@gradient(_kernels.scatter, _scatter_saved)
def _(call: Call, grad: Tensor, *_: None) -> Tensors:
    if call.counts is not None:
        wide = widened(grad)
        grad = (wide / call.counts.clamp(min=1).to(wide.dtype)[:, None]).to(grad.dtype)
    return {"src": _kernels.gather(grad, call.index, 0, call.won, False)}


@tangent(_kernels.scatter)
def _(call: Call, tangents: Any) -> Tensor:
    src, reduce = tangents["src"], call.reduce
    if call.won is not None:
        src, reduce = torch.where(call.won != 0, src, 0), "sum"
    return _kernels.scatter(src, call.index, call.size, reduce, False, False)[0]


@gradient(_kernels.gather_points, ("index",))
def _(call: Call, grad: Tensor) -> Tensors:
    sums = _kernels.sum_points(widened(grad), call.index, call.shapes["features"][2])
    return {"features": sums.to(grad.dtype)}


linear(_kernels.gather_points, "features", check=False)


@gradient(_kernels.sum_points, ("index",))
def _(call: Call, grad: Tensor) -> Tensors:
    return {"src": _kernels.gather_points(grad, call.index, False)}


linear(_kernels.sum_points, "src")


def _onto_src(call: Call, rows: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted rows, added up at the rows of `src` that the call's index names."""
    return _kernels.weighted_scatter(rows, call.index, weights, call.shapes["src"][0], 1).squeeze(2)


def _weighted_saved(call: Call) -> Tensors:
    """Only the weights' derivative needs `src`."""
    learned = call.weights is not None and call.weights.requires_grad
    src = call.src if learned or torch_private.in_forward_mode() else None
    return {"src": src, "index": call.index, "weights": call.weights}


@gradient(_kernels.weighted_gather, _weighted_saved)
def _(call: Call, grad: Tensor) -> Tensors:
    needs = call.needs
    return {
        "src": _onto_src(call, grad, call.weights) if needs["src"] else None,
        "weights": _kernels.row_products(call.src, call.index, grad) if needs["weights"] else None,
    }


@gradient(_kernels.weighted_scatter, _weighted_saved)
def _(call: Call, grad: Tensor) -> Tensors:
    rows, needs = grad.transpose(1, 2).contiguous().flatten(0, 1), call.needs
    return {
        "src": _kernels.weighted_gather(rows, call.index, call.weights, False)
        if needs["src"]
        else None,
        "weights": _kernels.row_products(rows, call.index, call.src) if needs["weights"] else None,
    }


@gradient(_kernels.row_products, ("src", "index", "other"))
def _(call: Call, grad: Tensor) -> Tensors:
    return {
        "src": _onto_src(call, call.other, grad),
        "other": _kernels.weighted_gather(call.src, call.index, grad, False),
    }


linear(_kernels.weighted_gather, "src", "weights", check=False)
linear(_kernels.weighted_scatter, "src", "weights")
linear(_kernels.row_products, "src", "other")
