"""Point clouds to voxels."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelops import _checks, _keys
from voxelops._grid import VoxelGrid
from voxelops._library import dynamic_size, operator
from voxelops._native import native

Cloud = Tensor | NDArray[Any]


class Voxels(NamedTuple):
    """The result of `voxelize`, for M voxels of N points with C columns."""

    features: Tensor
    """[M, max_points, C], or [M, C] with `reduce="mean"`."""
    coords: Tensor
    """int32 [M, 1 + D]: the cloud's index, then z, y, x, in order of first appearance."""
    counts: Tensor
    """int32 [M]: the points kept in each voxel."""
    point_voxel: Tensor
    """int64 [N]: each point's voxel, or -1."""


Voxels.__module__ = "voxelops"


def voxelize(
    points: Cloud | Sequence[Cloud],
    grid: VoxelGrid,
    max_points: int | None,
    max_voxels: int | None = None,
    *,
    reduce: str | None = None,
    fill: str = "zero",
) -> Voxels:
    """Gather the points of an [N, C] cloud, or of a list of clouds, into voxels.

    A voxel keeps its first `max_points` points, and a cloud its first `max_voxels` voxels. Unused
    slots hold zeros, or the voxel's mean with `fill="mean"`. `reduce="mean"` returns the means
    alone, over all of a voxel's points if `max_points` is None. Points outside the grid or not
    finite are dropped. The features are differentiable.
    """
    clouds = _clouds(points, grid)
    _checks.choice("reduce", reduce, (None, "mean"))
    _checks.choice("fill", fill, ("zero", "mean"))
    if max_points is None and reduce is None:
        raise ValueError('max_points must be an integer unless reduce="mean", got None')
    unlimited = _checks.MAX_EXTENT
    joined = _widened(clouds[0] if len(clouds) == 1 else torch.cat(clouds))
    means = "mean" in (reduce, fill)
    features, coords, counts, point_voxel, _ = _voxelize(
        joined,
        list(accumulate([cloud.shape[0] for cloud in clouds])),
        grid.point_range[: grid.ndim],
        grid.voxel_size,
        grid.shape,
        unlimited if max_points is None else _checks.integer("max_points", max_points, 1),
        unlimited if max_voxels is None else _checks.integer("max_voxels", max_voxels),
        reduce is None,
        means,
        means or joined.requires_grad,
    )
    if features.dtype != clouds[0].dtype:
        features = features.to(clouds[0].dtype)
    return Voxels(features, coords, counts, point_voxel)


def voxel_coords(points: Cloud | Sequence[Cloud], grid: VoxelGrid) -> Tensor:
    """Each point's voxel as int32 [N, 1 + D], or a row of -1 for a point outside the grid."""
    clouds = _clouds(points, grid)
    low = grid.point_range[: grid.ndim]
    parts = [
        _voxel_coords(_widened(cloud.detach()), low, grid.voxel_size, grid.shape, batch)
        for batch, cloud in enumerate(clouds)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _clouds(points: Cloud | Sequence[Cloud], grid: VoxelGrid) -> list[Tensor]:
    if not isinstance(grid, VoxelGrid):
        raise TypeError(f"grid must be a VoxelGrid, got {type(grid).__name__}")
    given = points if isinstance(points, (list, tuple)) else [points]
    clouds = [_checks.tensor("points", cloud, _checks.FLOATS, "N, C") for cloud in given]
    if not clouds:
        raise ValueError("points must hold at least one cloud, got an empty list")
    _checks.rows("points", sum([cloud.shape[0] for cloud in clouds]))
    first = clouds[0]
    if first.shape[1] < grid.ndim:
        raise ValueError(f"points must have at least {grid.ndim} columns, got {first.shape[1]}")
    for cloud in clouds[1:]:
        if (cloud.shape[1], cloud.dtype, cloud.device) != (
            first.shape[1],
            first.dtype,
            first.device,
        ):
            raise ValueError(
                "the clouds in points must agree in columns, dtype and device, got "
                + " and ".join(f"{c.shape[1]}, {c.dtype}, {c.device}" for c in (first, cloud))
            )
    return clouds


def _widened(points: Tensor) -> Tensor:
    return points if points.dtype in (torch.float32, torch.float64) else points.float()


def _voxel_coords_fake(points: Tensor, low: Sequence[float], *_: Any) -> Tensor:
    return points.new_empty((points.shape[0], 1 + len(low)), dtype=torch.int32)


@operator(_voxel_coords_fake)
def _voxel_coords(
    points: Tensor, low: Sequence[float], size: Sequence[float], shape: Sequence[int], batch: int
) -> Tensor:
    coords = _voxel_coords_fake(points, low)
    native.voxel_coords(points.contiguous(), low, size, shape, batch, coords)
    return coords


def _empty_voxels(
    points: Tensor, voxels: int, ndim: int, max_points: int, dense: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        points.new_empty((voxels, *([max_points] if dense else []), points.shape[1])),
        points.new_empty((voxels, 1 + ndim), dtype=torch.int32),
        points.new_empty((voxels,), dtype=torch.int32),
    )


def _voxelize_fake(points: Tensor, *args: Any) -> tuple[Tensor, ...]:
    _, _, _, shape, max_points, _, dense, _, slots = args
    return (
        *_empty_voxels(points, dynamic_size(), len(shape), max_points, dense),
        points.new_empty((points.shape[0],), dtype=torch.int64),
        points.new_empty((points.shape[0] if slots else 0,), dtype=torch.int32),
    )


def _voxelize_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.dense, ctx.means = inputs[-3:-1]
    # Copies, because callers edit their counts and ids in place.
    ctx.save_for_backward(output[2].clone(), output[3].clone(), output[4])


def _voxelize_backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    counts, point_voxel, point_slot = ctx.saved_tensors
    if ctx.dense and ctx.means:
        unused = torch.arange(grad.shape[1], device=grad.device) >= counts[:, None]
        shared = torch.where(unused[..., None], grad, 0).sum(1, keepdim=True)
        grad = grad + shared / counts[:, None, None]
    elif ctx.means:
        grad = grad / counts[:, None]
    row = point_voxel * grad.shape[1] + point_slot if ctx.dense else point_voxel
    # Points that were not kept read a row of zeros.
    padded = torch.nn.functional.pad(grad.flatten(0, -2), (0, 0, 1, 0))
    return padded.index_select(0, torch.where(point_slot >= 0, row + 1, 0)), *[None] * 9


@operator(_voxelize_fake, backward=_voxelize_backward, setup=_voxelize_setup)
def _voxelize(
    points: Tensor,
    cloud_ends: Sequence[int],
    low: Sequence[float],
    size: Sequence[float],
    shape: Sequence[int],
    max_points: int,
    max_voxels: int,
    dense: bool,
    means: bool,
    slots: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The fields of `Voxels`, then with `slots` each point's place in its voxel."""
    n = points.shape[0]
    _checks.rows("points", n)
    widths = _keys.field_widths("the grid", (len(cloud_ends), *shape))
    points = points.contiguous()
    point_voxel = points.new_empty(n, dtype=torch.int64)
    keys = points.new_empty(n + 1, dtype=_keys.key_dtype(widths))
    voxels = native.assign_voxels(
        points, cloud_ends, low, size, shape, widths, max_voxels, point_voxel, keys
    )
    features, coords, counts = _empty_voxels(points, voxels, len(shape), max_points, dense)
    point_slot = points.new_empty(n if slots else 0, dtype=torch.int32)
    native.unpack_keys(keys, widths, coords)
    native.fill_voxels(points, point_voxel, max_points, dense, means, features, counts, point_slot)
    return features, coords, counts, point_voxel, point_slot
