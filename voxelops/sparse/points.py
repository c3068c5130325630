"""From point clouds to unbounded coordinates."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.scatter import scatter, widened
from voxelops._ops.voxels import _ragged, _voxel_size
from voxelops._runtime import checks
from voxelops.sparse import grids
from voxelops.sparse.coordinates import Coordinates


def voxelized(
    points: Any, voxel_size: float | Sequence[float], features: Any, offsets: Tensor | None
) -> tuple[Tensor, Coordinates, Tensor]:
    """The mean features, the sites in order of first appearance, and each point's site."""
    sizes = _voxel_size([voxel_size] * 3 if isinstance(voxel_size, Real) else voxel_size)
    joined, bounds = _ragged(points, offsets)
    ndim = len(sizes)
    if joined.shape[1] < ndim:
        raise ValueError(f"points must have at least {ndim} columns, got {joined.shape[1]}")
    values = joined if features is None else _joined_features(features, points)
    checks.same_rows("features", values, joined.shape[0], "points")
    checks.same_device(points=joined, features=values)

    rows, zeros = widened(joined.detach()), [0.0] * ndim
    origin, shape = _box(rows, sizes)
    grid = zeros, sizes, [float(low) for low in origin[::-1]], shape
    _, coords, _, point_voxel, _ = _kernels.fill_cells(
        rows, bounds, *grid, 1, checks.MAX_EXTENT, True, False, False, False
    )
    frame = grids.Frame((1,) * ndim, sizes[::-1], (0.5,) * ndim, joined.dtype == torch.float64)
    clouds = 1 if bounds is None else bounds.shape[0] - 1
    sites = Coordinates(coords, shape, clouds, origin, frame, checked=True)
    return scatter(values, point_voxel, coords.shape[0], "mean", check=False), sites, point_voxel


def _box(points: Tensor, sizes: Sequence[float]) -> tuple[grids.Ints, grids.Ints]:
    """Of the finite points' cells."""
    ndim = len(sizes)
    if torch.compiler.is_compiling():
        corners = points[:, :ndim].double()
        corners = torch.where((corners.abs() < math.inf).all(1, keepdim=True), corners, 0)
    else:
        corners = _kernels.finite_bounds(points, ndim).cpu().double()
        corners = corners if corners[0, 0] < math.inf else corners[:0]
    cells = (corners / grids.vector(corners, sizes)).floor()
    rows = torch.nn.functional.pad(cells.flip(1).clamp(-(2**62), 2**62).long(), (1, 0))
    return grids.box_around(rows, 1, False)[:2]


def _joined_features(features: Any, points: Any) -> Tensor:
    listed = isinstance(features, (list, tuple))
    parts = [
        checks.tensor("features", p, None, "N, C") for p in (features if listed else [features])
    ]
    if listed and isinstance(points, (list, tuple)):
        given, wanted = ([part.shape[0] for part in each] for each in (parts, points))
        if given != wanted:
            raise ValueError(f"features must have {wanted} rows like the clouds, got {given}")
    values = torch.cat(parts)
    return values if values.is_floating_point() else values.float()
