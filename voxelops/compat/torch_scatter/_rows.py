"""torch_scatter's axes and broadcast indices as rows, for the native ops."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import voxelops
from voxelops._ops.scatter import checked_index
from voxelops._runtime import checks
from voxelops.compat._scripting import scriptable

_REDUCTIONS = ("sum", "add", "mul", "mean", "min", "max")


class _Layout(NamedTuple):
    """One checked index for each row. An index that varies across `dim` makes each item a row."""

    groups: Tensor
    size: int
    dim: int
    across: Sequence[int] = ()
    """The other axes, if each item is a row."""

    @property
    def lanes(self) -> int:
        """How many rows stand for one of the caller's."""
        return math.prod(self.across)

    def rows(self, values: Tensor) -> Tensor:
        values = values.movedim(self.dim, 0) if self.dim else values
        return values.flatten() if self.across else values

    def shaped(self, rows: Tensor, length: int) -> Tensor:
        """Back in the caller's axes, with this length along `dim`."""
        rows = rows.view(length, *self.across) if self.across else rows
        return rows.movedim(0, self.dim).contiguous() if self.dim else rows


def _size_for(index: Tensor) -> Any:
    if torch.compiler.is_compiling():  # it may be unknown whether there is any
        index = torch.nn.functional.pad(index.flatten(), (0, 1), value=-1)
    elif index.numel() == 0:
        return 0
    return index.max().item() + 1


def _layout(shape: Sequence[int], index: Tensor, dim: int, size: int | None) -> _Layout:
    index = checks.tensor("index", index, checks.INTEGERS)
    dim = checks.integer("dim", dim, -len(shape), len(shape) - 1) % len(shape)
    size = checks.integer("dim_size", _size_for(index) if size is None else size)
    if index.ndim == 1 and index.shape[0] == shape[dim]:
        return _Layout(checked_index(index, size, least=0), size, dim)
    given = (*[1] * dim * (index.ndim == 1), *index.shape)
    given = (*given, *[1] * (len(shape) - len(given)))
    if len(given) > len(shape) or any(n not in (m, 1) for n, m in zip(given, shape, strict=True)):
        raise ValueError(f"index must broadcast to {list(shape)}, got {list(index.shape)}")
    index = index.view(given).expand(shape).movedim(dim, 0)
    across, lanes = index.shape[1:], math.prod(index.shape[1:])
    if lanes and not any(
        step and n > 1 for step, n in zip(index.stride()[1:], across, strict=True)
    ):
        column = index
        for _ in across:
            column = column[:, 0]
        return _Layout(checked_index(column, size, least=0), size, dim)
    places = checked_index(index, size, least=0).long() * lanes
    places = places + torch.arange(lanes, device=index.device).view(across)
    return _Layout(places.flatten(), size, dim, across)


def _reduced(src: Tensor, layout: _Layout, reduce: str) -> Tensor:
    src, index, size = layout.rows(src), layout.groups, layout.size * layout.lanes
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


@scriptable
def reduced(src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str) -> Tensor:
    checks.choice("reduce", reduce, _REDUCTIONS)
    src = checks.row_tensor("src", src, checks.MOVABLE)
    layout = _layout(src.shape, index, dim, size)
    return layout.shaped(_reduced(src, layout, reduce.replace("add", "sum")), layout.size)


@scriptable
def extremes(
    src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """The values, and the first place along `dim` that holds each, or that axis's length."""
    src = checks.row_tensor("src", src, checks.MOVABLE)
    layout = _layout(src.shape, index, dim, size)
    rows, groups, size = layout.rows(src), layout.groups, layout.size * layout.lanes
    if src.is_floating_point():
        best, winners = voxelops.scatter(rows, groups, size, reduce, check=False, return_index=True)
    else:
        best = _reduced(src, layout, reduce)
        ties = (rows == voxelops.gather(best, groups, check=False)).float()
        _, winners = voxelops.scatter(ties, groups, size, "max", check=False, return_index=True)
    if layout.lanes > 1:
        winners = winners // layout.lanes
    # Without its sign, -1 is the largest index. This takes a third of the time of a mask.
    winners = (winners & 2**63 - 1).clamp_(max=src.shape[dim])
    return layout.shaped(best, layout.size), layout.shaped(winners, layout.size)


@scriptable
def softmax(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    src = checks.row_tensor("src", src, checks.MOVABLE)
    layout = _layout(src.shape, index, dim, size)
    size = layout.size * layout.lanes
    shares = voxelops.scatter_softmax(layout.rows(src), layout.groups, size, check=False)
    return layout.shaped(shares, src.shape[dim])


@scriptable
def gathered(src: Tensor, index: Tensor, dim: int, length: int) -> Tensor:
    """The adjoint of a sum, with `length` items along `dim`."""
    src = checks.row_tensor("src", src, checks.MOVABLE)
    shape = [*src.shape]
    shape[dim] = length
    layout = _layout(shape, index, dim, src.shape[dim])
    return layout.shaped(voxelops.gather(layout.rows(src), layout.groups, check=False), length)


@scriptable
def last_end(indptr: Tensor) -> int:
    return checks.integer("indptr", torch.sym_max(_size_for(indptr) - 1, 0))


@scriptable
def runs(indptr: Tensor, length: int) -> Tensor:
    """The run of each of `length` places, from 1. Those outside make one more at either end."""
    indptr = checks.row_tensor("indptr", indptr, checks.INTEGERS)
    checks.holds(indptr.diff() >= 0, "indptr must not fall")
    places = torch.arange(length, device=indptr.device).repeat(*indptr.shape[:-1], 1)
    return torch.searchsorted(indptr.contiguous(), places, right=True)


@scriptable
def reduced_runs(src: Tensor, indptr: Tensor, reduce: str) -> Tensor:
    src = checks.row_tensor("src", src, checks.MOVABLE)
    indptr = checks.row_tensor("indptr", indptr, checks.INTEGERS)
    dim, count = indptr.ndim - 1, torch.sym_max(indptr.shape[-1] - 1, 0)
    if dim == 0 and src.is_floating_point() and reduce in ("sum", "mean", "min", "max"):
        offsets = torch.cat([indptr.new_zeros(1), indptr, indptr.new_full((1,), src.shape[0])])
        padded = voxelops.segment_reduce(src, offsets, reduce)
    else:
        padded = reduced(src, runs(indptr, src.shape[dim]), dim, count + 2, reduce)
    return padded.narrow(dim, 1, count).contiguous()
