"""Pooling the features of points into boxes and into grids."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.boxes import checked_boxes
from voxelops._ops.clouds import Batch, checked_batch, checked_cloud, checked_features
from voxelops._ops.scatter import REDUCTIONS, widened
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient


def _regions(points: Any, boxes: Any, offsets: Any, box_offsets: Any) -> tuple[Batch, torch.Size]:
    """The first arguments of a native op, and the boxes' shape without their columns."""
    points = checked_cloud("points", points, offsets).detach()
    boxes = checked_boxes("boxes", boxes, (7,)).detach()
    batch = checked_batch(
        {"points": points, "boxes": boxes}, {"offsets": offsets, "box_offsets": box_offsets}
    )
    return batch, boxes.shape[:-1]


def roi_point_pool(
    points: Tensor,
    boxes: Tensor,
    count: int,
    *,
    offsets: Tensor | None = None,
    box_offsets: Tensor | None = None,
    margin: float = 0,
) -> Tensor:
    """Indices [..., R, count] of the first points in each box, and then -1.

    Args:
        points: [..., N, 3 or more].
        boxes: [..., R, 7], which hold what they do for `points_in_boxes`.
        offsets: [B + 1], which cuts [N, 3] points into B clouds.
        box_offsets: The same for the boxes.
        margin: Moves the four sides outwards.

    ```python
    voxelops.roi_point_pool(torch.rand(1000, 3), torch.rand(5, 7), 64)  # [5, 64]
    ```
    """
    batch, shape = _regions(points, boxes, offsets, box_offsets)
    count = checks.integer("count", count, 0, checks.MAX_ROWS)
    rows = _kernels.roi_points(*batch, checks.number("margin", margin, 0), count)
    return rows.view(*shape, count)


def roi_cells(
    points: Tensor,
    boxes: Tensor,
    size: int | Sequence[int],
    *,
    offsets: Tensor | None = None,
    box_offsets: Tensor | None = None,
    margin: float = 0,
    max_points: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The (cells, rows) that `roi_aware_pool` reduces: one entry for each point in each box.

    The arguments are that function's. Cells count through [..., R, *size] and rows through
    [..., N], and entries are sorted by both. Those past a cell's first `max_points` are -1 in both.

    ```python
    cells, rows = voxelops.roi_cells(torch.rand(1000, 3), torch.rand(5, 7), 4)
    ```
    """
    batch, _ = _regions(points, boxes, offsets, box_offsets)
    return _cells(batch, checks.integers("size", size, 3, 1), margin, max_points, None)[:2]


def _cells(
    batch: Batch, size: Sequence[int], margin: float, limit: int | None, capacity: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    most = checks.MAX_ROWS
    limit = most if limit is None else checks.integer("max_points", limit, 0, most)
    capacity = None if capacity is None else checks.integer("capacity", capacity, 0, most)
    return _kernels.roi_cells(*batch, checks.number("margin", margin, 0), size, limit, capacity)


def roi_aware_pool(
    points: Tensor,
    features: Tensor,
    boxes: Tensor,
    size: int | Sequence[int],
    reduce: str = "max",
    *,
    offsets: Tensor | None = None,
    box_offsets: Tensor | None = None,
    margin: float = 0,
    max_points: int | None = None,
    capacity: int | None = None,
) -> Tensor:
    """Reduce the features of the points in each box's cells, as [..., R, *size, C].

    Args:
        points: [..., N, 3 or more].
        features: [..., N, C].
        boxes: [..., R, 7].
        size: The cells along a box's own x, y and z. An empty one gives 0.
        reduce: "max", "min", "sum" or "mean".
        offsets: As for `roi_point_pool`, like `box_offsets`.
        margin: Moves the four sides outwards. The points there go to the outer cells.
        max_points: Only so many of a cell's first points count.
        capacity: A bound on the number of (box, point) pairs, which saves the one sync. Boxes take
            their room in order, and those whose points do not fit are NaN.

    ```python
    points, features, boxes = torch.rand(1000, 3), torch.rand(1000, 16), torch.rand(5, 7)
    voxelops.roi_aware_pool(points, features, boxes, 4)  # [5, 4, 4, 4, 16]
    ```
    """
    batch, leading = _regions(points, boxes, offsets, box_offsets)
    features = checked_features(features, checked_cloud("points", points))
    checks.choice("reduce", reduce, REDUCTIONS)
    size = checks.integers("size", size, 3, 1)
    cells, rows, lost = _cells(batch, size, margin, max_points, capacity)
    total = math.prod([*leading, *size])
    pooled, _ = _kernels.pool_cells(features.flatten(0, -2), rows, cells, total, reduce, False)
    pooled = pooled.view(*leading, *size, features.shape[-1])
    if capacity is None:
        return pooled
    return pooled.masked_fill(lost.view(*leading, 1, 1, 1, 1), math.nan)


def _saved(call: Call) -> Tensors:
    src = call.src if call.reduce in ("max", "min") else None
    return {"src": src, "rows": call.rows, "cells": call.cells}


@gradient(_kernels.pool_cells, _saved)
def _(call: Call, grad: Tensor, _: None) -> Tensors:
    pairs, inputs = (call.rows, call.cells), call.shapes["src"][0]
    return {"src": _kernels.pool_cells_gradient(grad, *pairs, call.src, inputs, call.reduce)}


def bev_pool(
    features: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    batch_size: int,
    *,
    depth: Tensor | None = None,
) -> Tensor:
    """Sum rows of features into a dense grid, [batch_size, C, *shape].

    Args:
        features: [P, C].
        coords: Integer [P, 1 + D], or [P, K, 1 + D] with `depth`. Any outside the grid are dropped.
        shape: The grid's D extents.
        depth: [P, K]. Row p then adds `depth[p, k] * features[p]` at `coords[p, k]`, and that
            product is never stored.

    ```python
    voxelops.bev_pool(torch.rand(100, 16), torch.randint(2, (100, 3)), (8, 8), 2)  # [2, 16, 8, 8]
    ```
    """
    features = checks.tensor("features", features, checks.FLOATS, "P, C")
    coords = checks.tensor("coords", coords, checks.INTEGERS)
    shape = checks.integers("shape", shape, None)
    checks.integer("the length of shape", len(shape), 1, 4)
    batch_size = checks.integer("batch_size", batch_size, 0, checks.MAX_ROWS)
    if depth is not None:
        depth = checks.tensor("depth", depth, checks.FLOATS, "P, K")
        checks.same_rows("depth", depth, features.shape[0], "features")
    checks.same_device(features=features, coords=coords, depth=depth)
    samples = features.shape[:1] if depth is None else depth.shape
    checks.shaped("coords", coords, (*samples, 1 + len(shape)))
    size = math.prod(shape)
    checks.rows("the grid", size)
    cells = _kernels.grid_cells(coords.flatten(0, -2), batch_size, shape)
    rows = widened(features)
    if depth is None:
        sums = _kernels.weighted_scatter(rows, cells[:, None], None, batch_size, size)
    else:
        weights = depth.to(rows.dtype)
        sums = _kernels.weighted_scatter(rows, cells.view(samples), weights, batch_size, size)
    return sums.view(batch_size, features.shape[1], *shape).to(features.dtype)
