"""From point clouds to unbounded coordinates."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.scatter import scatter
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

    position = joined.detach()[:, :ndim].double()
    finite = (position.abs() < math.inf).all(1, keepdim=True)
    cells = (position / grids.vector(position, sizes)).floor()
    origin, shape = _box(cells, finite)
    # Whole numbers are their own cells on a grid of size 1, and what is not finite is in none.
    unlimited = checks.MAX_EXTENT
    _, coords, _, point_voxel, _ = _kernels.fill_voxels(
        cells,
        bounds,
        [float(low) for low in origin[::-1]],
        [1.0] * ndim,
        shape,
        1,
        unlimited,
        False,
        True,
        False,
        False,
    )
    frame = grids.Frame((1,) * ndim, sizes[::-1], (0.5,) * ndim, joined.dtype == torch.float64)
    clouds = 1 if bounds is None else bounds.shape[0] - 1
    sites = Coordinates(coords, shape, clouds, origin, frame, checked=True)
    return scatter(values, point_voxel, coords.shape[0], "mean", check=False), sites, point_voxel


def _box(cells: Tensor, finite: Tensor) -> tuple[grids.Ints, grids.Ints]:
    """Of the finite points' cells, which are in x, y, z order."""
    if torch.compiler.is_compiling():
        corners = torch.where(finite, cells, 0)
    else:
        corners = cells[finite[:, 0]]
    rows = torch.nn.functional.pad(corners.flip(1).clamp(-(2**62), 2**62).long(), (1, 0))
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
