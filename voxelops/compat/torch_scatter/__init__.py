"""The reductions of `torch_scatter`. A group that nothing reaches gives 0."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import voxelops
from voxelops._ops.scatter import checked_index
from voxelops._runtime import checks, torch_private

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_sum",
    "segment_coo",
    "segment_csr",
]

_REDUCTIONS = ("sum", "add", "mul", "mean", "min", "max")


class _Rows(NamedTuple):
    """A call as voxelops takes it, with one index for each row, which has been checked."""

    src: Tensor
    groups: Tensor
    size: int
    lanes: int
    """How many rows stand for one of the caller's."""
    shaped: Callable[[Tensor, int], Tensor]
    """Takes rows, and the length of `dim` among them, back to the caller's axes."""


def _as_rows(src: Tensor, index: Tensor, dim: int, size: int | None) -> _Rows:
    src = checks.row_tensor("src", src, checks.MOVABLE)
    index = checks.tensor("index", index, checks.INTEGERS)
    dim = checks.integer("dim", dim, -src.ndim, src.ndim - 1) % src.ndim
    if size is None:
        size = int(index.max()) + 1 if index.numel() else 0
    size = checks.integer("dim_size", size)
    if dim == 0 and index.shape == src.shape[:1]:
        return _Rows(src, checked_index(index, size, least=0), size, 1, lambda rows, _: rows)
    shape = (*[1] * dim * (index.ndim == 1), *index.shape)
    shape = (*shape, *[1] * (src.ndim - len(shape)))
    if len(shape) > src.ndim or any(n not in (1, m) for n, m in zip(shape, src.shape, strict=True)):
        raise ValueError(f"index must broadcast to {list(src.shape)}, got {list(index.shape)}")
    src, index = src.movedim(dim, 0), index.view(shape).expand_as(src).movedim(dim, 0)
    rest, lanes = src.shape[1:], math.prod(src.shape[1:])
    if lanes and not any(step and n > 1 for step, n in zip(index.stride()[1:], rest, strict=True)):
        column = checked_index(index.as_strided(index.shape[:1], index.stride()[:1]), size, least=0)
        return _Rows(src, column, size, 1, lambda rows, _: rows.movedim(0, dim).contiguous())
    index = checked_index(index, size, least=0)
    places = index.long() * lanes + torch.arange(lanes, device=index.device).view(rest)

    def shaped(rows: Tensor, length: int) -> Tensor:
        return rows.view(length, *rest).movedim(0, dim).contiguous()

    return _Rows(src.flatten(), places.flatten(), size, lanes, shaped)


def _reduced(rows: _Rows, reduce: str) -> Tensor:
    src, index, size = rows.src, rows.groups, rows.size * rows.lanes
    if src.is_floating_point() and reduce == "mul":
        return _products(src, index, size)
    if src.is_floating_point():
        return voxelops.scatter(src, index, size, reduce, check=False)
    # Whole numbers give the same in any order.
    index = index.long().view(-1, *[1] * (src.ndim - 1)).expand_as(src)
    name = {"mul": "prod", "min": "amin", "max": "amax"}.get(reduce, reduce)
    start = src.new_full((size, *src.shape[1:]), int(reduce == "mul"))
    return start.scatter_reduce(0, index, src, name, include_self=False)


def _products(src: Tensor, index: Tensor, size: int) -> Tensor:
    """In the order of the rows. On CUDA, torch's scatter would multiply them as they arrive."""
    index, src = voxelops.sort_by_key(index, src)
    offsets = torch.searchsorted(index, torch.arange(size + 1, device=index.device))
    rows = src.reshape(src.shape[0], math.prod(src.shape[1:]))
    products = torch.segment_reduce(rows, "prod", offsets=offsets, unsafe=True, initial=1)
    return products.view(size, *src.shape[1:])


def _size(out: Tensor | None, dim: int, dim_size: int | None) -> int | None:
    return dim_size if out is None else out.shape[dim]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sums along `dim` by an index that broadcasts. They are added to `out`."""
    rows = _as_rows(src, index, dim, _size(out, dim, dim_size))
    sums = rows.shaped(_reduced(rows, "sum"), rows.size)
    return sums if out is None else out.add_(sums)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """A group that nothing reaches gives 1."""
    rows = _as_rows(src, index, dim, _size(out, dim, dim_size))
    products = rows.shaped(_reduced(rows, "mul"), rows.size)
    return products if out is None else out.mul_(products)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Whole numbers are floored. What `out` holds joins the sum, and not the count."""
    rows = _as_rows(src, index, dim, _size(out, dim, dim_size))
    if out is None and src.is_floating_point():
        return rows.shaped(_reduced(rows, "mean"), rows.size)
    sums = scatter_sum(src, index, dim, out, rows.size)
    counts = scatter_sum(torch.ones_like(src, dtype=torch.int64), index, dim, None, rows.size)
    rounding = None if src.is_floating_point() else "floor"
    return sums.div_(counts.clamp_(min=1), rounding_mode=rounding)


def _extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    rows = _as_rows(src, index, dim, _size(out, dim, dim_size))
    size = rows.size * rows.lanes
    if src.is_floating_point():
        best, winners = voxelops.scatter(
            rows.src, rows.groups, size, reduce, check=False, return_index=True
        )
    else:
        best = _reduced(rows, reduce)
        ties = (rows.src == voxelops.gather(best, rows.groups, check=False)).float()
        _, winners = voxelops.scatter(
            ties, rows.groups, size, "max", check=False, return_index=True
        )
    if rows.lanes > 1:
        winners = winners // rows.lanes
    best, winners = rows.shaped(best, rows.size), rows.shaped(winners, rows.size)
    if out is not None:
        lost = (winners < 0) | (out >= best if reduce == "max" else out <= best)
        best, winners = out.copy_(torch.where(lost, out, best)), winners.masked_fill(lost, -1)
    # Without its sign, -1 is the largest index. This takes a third of the time of a mask.
    return best, (winners & 2**63 - 1).clamp_(max=src.shape[dim])


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The maxima, and the first place along `dim` that holds each, or that axis's length."""
    return _extreme("max", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The minima, and their places as in `scatter_max`."""
    return _extreme("min", src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The values of the function that `reduce` names."""
    checks.choice("reduce", reduce, _REDUCTIONS)
    if reduce not in ("min", "max"):
        function = {"mul": scatter_mul, "mean": scatter_mean}.get(reduce, scatter_sum)
        return function(src, index, dim, out, dim_size)
    if out is not None:
        return _extreme(reduce, src, index, dim, out, dim_size)[0]
    rows = _as_rows(src, index, dim, dim_size)
    return rows.shaped(_reduced(rows, reduce), rows.size)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax over the elements along `dim` that share an index."""
    rows = _as_rows(src, index, dim, dim_size)
    size = rows.size * rows.lanes
    shares = voxelops.scatter_softmax(rows.src, rows.groups, size, check=False)
    return rows.shaped(shares, src.shape[dim])


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last axis of `index`."""
    return scatter(src, index, index.ndim - 1, out, dim_size, reduce)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the runs between the entries of `indptr`, along its last axis. They replace `out`."""
    checks.choice("reduce", reduce, _REDUCTIONS)
    src = checks.row_tensor("src", src, checks.MOVABLE)
    indptr = checks.row_tensor("indptr", indptr, checks.INTEGERS)
    dim, runs = indptr.ndim - 1, max(indptr.shape[-1] - 1, 0)
    # What lies before the first run and after the last makes two more, which are dropped.
    if dim == 0 and src.is_floating_point() and reduce not in ("add", "mul"):
        offsets = torch.cat([indptr.new_zeros(1), indptr, indptr.new_full((1,), len(src))])
        padded = voxelops.segment_reduce(src, offsets, reduce)
    else:
        torch_private.assert_async((indptr.diff() >= 0).all(), "indptr must not fall")
        places = torch.arange(src.shape[dim], device=src.device).repeat(*indptr.shape[:-1], 1)
        index = torch.searchsorted(indptr.contiguous(), places, right=True)
        padded = scatter(src, index, dim, None, runs + 2, reduce)
    result = padded.narrow(dim, 1, runs)
    return result.contiguous() if out is None else out.copy_(result)
