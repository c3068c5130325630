"""Pooling into boxes, as mmcv and OpenPCDet do it. Here z is a box's centre."""

import math

import torch
from torch import Tensor

import voxelops
from voxelops import _kernels
from voxelops._ops.maps import Sizes
from voxelops._runtime import checks


def _reduction(method: int) -> str:
    return ("max", "mean")[checks.integer("pool_method", method, 0, 1)]


def pool_cells(
    boxes: Tensor,
    points: Tensor,
    features: Tensor,
    size: Sizes,
    slots: int,
    method: int,
    margin: float = 0,
) -> Tensor:
    """[R, X, Y, Z, C]. One of a cell's `slots` holds its count."""
    return voxelops.roi_aware_pool(
        points, features, boxes, size, _reduction(method), margin=margin, max_points=slots - 1
    )


def fill_cells(
    boxes: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    lists: Tensor,
    pooled: Tensor,
    method: int,
    margin: float = 0,
) -> None:
    """`pool_cells` for the peers' own wrappers, whose `lists` are each cell's count and points."""
    size, slots = math.prod(lists.shape[:4]), lists.shape[4]
    cells, rows = voxelops.roi_cells(
        points, boxes, lists.shape[1:4], margin=margin, max_points=slots - 1
    )
    cells, rows = cells[rows >= 0].long(), rows[rows >= 0].int()
    places = torch.arange(len(cells), device=cells.device) - torch.searchsorted(cells, cells)
    lists.view(size, slots)[cells, places + 1] = rows
    lists.view(size, slots)[:, 0] = torch.bincount(cells, minlength=size)
    reduce = _reduction(method)
    out, winners = _kernels.pool_cells(features, rows.long(), cells, size, reduce, reduce == "max")
    pooled.copy_(out.view_as(pooled))
    if reduce == "max":
        argmax.copy_(winners.view_as(argmax))


def add_cell_gradients(
    lists: Tensor, argmax: Tensor, grad: Tensor, total: Tensor, pool_method: int
) -> None:
    lists, grad = lists.flatten(0, 3), grad.flatten(0, 3)
    if _reduction(pool_method) == "mean":
        slots = torch.arange(1, lists.shape[1], device=lists.device)
        cells, places = (slots <= lists[:, :1]).nonzero().unbind(1)
        shares = grad[cells] / lists[cells, :1]
        voxelops.scatter(shares, lists[cells, places + 1], len(total), out=total)
        return
    cells, channels = (argmax.flatten(0, 3) >= 0).nonzero().unbind(1)
    places = argmax.flatten(0, 3)[cells, channels].long() * total.shape[1] + channels
    voxelops.scatter(grad[cells, channels], places, total.numel(), out=total.view(-1))


@torch.no_grad()
def pool_points(
    points: Tensor, features: Tensor, boxes: Tensor, count: int, margin: float = 0
) -> tuple[Tensor, Tensor]:
    """[B, R, count, 3 + C], in which a box's points repeat in turn, and whether each is empty."""
    rows = voxelops.roi_point_pool(points, boxes, count, margin=margin)
    found = (rows >= 0).sum(-1, keepdim=True, dtype=torch.int32)
    turns = torch.arange(count, dtype=torch.int32, device=rows.device) % found.clamp(min=1)
    both = torch.cat([points.to(features.dtype), features], -1)
    pooled = voxelops.group_points(both, rows.gather(-1, turns.long()), check=False)
    return pooled, (found[..., 0] == 0).int()


def fill_points(
    xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, empty: Tensor, margin: float = 0
) -> None:
    found, flags = pool_points(xyz, features, boxes, pooled.shape[2], margin)
    pooled.copy_(found)
    empty.copy_(flags)
