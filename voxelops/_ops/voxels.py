"""Point clouds to voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import mark_validated
from voxelops._ops.scatter import ordered_sum
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient
from voxelops._runtime.names import public

Cloud = Tensor | NDArray[Any]
_KEY_BITS = 63


@public("voxelops")
@dataclass(frozen=True, init=False)
class VoxelGrid:
    """Voxels of `voxel_size` (x, y, z) over `point_range` (the three lows, then the three highs).

    There may be 1 to 4 axes. `shape` counts the cells with the slowest axis first: (z, y, x).
    """

    voxel_size: tuple[float, ...]
    point_range: tuple[float, ...]
    shape: tuple[int, ...]

    def __init__(self, voxel_size: Sequence[float], point_range: Sequence[float]) -> None:
        sizes, limits = _voxel_size(voxel_size), _floats("point_range", point_range)
        ndim = len(sizes)
        if len(limits) != 2 * ndim:
            raise ValueError(f"point_range must have {2 * ndim} entries, got {len(limits)}")
        if any(low >= high for low, high in zip(limits[:ndim], limits[ndim:], strict=True)):
            raise ValueError(f"point_range must list lows, then greater highs, got {limits}")
        # In float32, rounded half away from zero: trained models depend on this very count.
        with np.errstate(all="ignore"):
            lows, highs = np.array(limits, np.float32).reshape(2, ndim)
            cells = ((highs - lows) / np.array(sizes, np.float32)).tolist()
        if not all(0.5 <= count < checks.MAX_EXTENT for count in cells):
            raise ValueError(
                f"point_range must span from 1 to {checks.MAX_EXTENT} voxels of voxel_size on "
                f"each axis, got {tuple(cells)}"
            )
        shape = tuple(math.floor(count + 0.5) for count in reversed(cells))
        self._set(sizes, limits, shape)

    def _set(
        self, sizes: tuple[float, ...], limits: tuple[float, ...], shape: tuple[int, ...]
    ) -> "VoxelGrid":
        # As `core/keys.h` packs them: the last axis has a spare value.
        bits = sum((cells - 1).bit_length() for cells in shape[:-1]) + shape[-1].bit_length()
        if bits > _KEY_BITS:
            raise ValueError(
                f"the grid is too large: keys for a batch of 1 on {shape} cells need {bits} bits, "
                f"and the limit is {_KEY_BITS}"
            )
        vars(self).update(voxel_size=sizes, point_range=limits, shape=shape)
        return self

    @classmethod
    def around(
        cls,
        points: Cloud | Sequence[Cloud],
        voxel_size: float | Sequence[float],
        multiple: int | Sequence[int] = 1,
    ) -> "VoxelGrid":
        """The smallest grid that holds all finite points, with each side a `multiple` of voxels.

        It starts at their lowest coordinates. One number as `voxel_size` serves x, y and z.
        """
        sizes = _voxel_size([voxel_size] * 3 if isinstance(voxel_size, Real) else voxel_size)
        multiples = checks.integers("multiple", multiple, len(sizes), 1)
        joined = _ragged(points, None)[0].detach()
        if joined.shape[1] < len(sizes):
            raise ValueError(
                f"points must have at least {len(sizes)} columns like voxel_size, got "
                f"{joined.shape[1]}"
            )
        lows, highs = _bounds(_widened(joined[:, : len(sizes)]))
        # With the arithmetic of `voxelize`, in the points' own precision.
        with np.errstate(all="ignore"):
            last = np.floor((highs - lows) / np.array(sizes, lows.dtype)).tolist()
        if not all(i + m < checks.MAX_EXTENT for i, m in zip(last, multiples, strict=True)):
            raise ValueError(
                f"points must span at most {checks.MAX_EXTENT} voxels of voxel_size {sizes} on "
                f"each axis, got points from {lows.tolist()} to {highs.tolist()}"
            )
        cells = [(int(i) // m + 1) * m for i, m in zip(last, multiples, strict=True)]
        tops = [low + n * size for low, n, size in zip(lows.tolist(), cells, sizes, strict=True)]
        # Not through the constructor, whose float32 cannot count cells at map coordinates.
        return object.__new__(cls)._set(sizes, (*lows.tolist(), *tops), tuple(reversed(cells)))

    @property
    def ndim(self) -> int:
        return len(self.shape)


def _voxel_size(values: Any) -> tuple[float, ...]:
    sizes = _floats("voxel_size", values)
    if not 1 <= len(sizes) <= 4:
        raise ValueError(f"voxel_size must have 1 to 4 entries, got {len(sizes)}")
    if min(sizes) <= 0:
        raise ValueError(f"voxel_size must be positive, got {sizes}")
    return sizes


def _bounds(points: Tensor) -> NDArray[Any]:
    """The lowest and the highest coordinates of the finite points."""
    if len(points):
        axes = points.T.contiguous()
        # A point with any coordinate that is not finite becomes NaN in all of them.
        axes = axes + (axes * 0).sum(0)
        ends = axes.nan_to_num(math.inf).amin(1), axes.nan_to_num(-math.inf).amax(1)
        bounds = torch.stack(ends).cpu().numpy()
        if np.isfinite(bounds).all():
            return bounds
    raise ValueError(f"points must hold a finite point, got none among {len(points)}")


def _floats(name: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(float(value) for value in values)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a sequence of numbers, got {values!r}") from None
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be finite, got {numbers}")
    return numbers


@public("voxelops")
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


def voxelize(
    points: Cloud | Sequence[Cloud],
    grid: VoxelGrid,
    max_points: int | None,
    max_voxels: int | None = None,
    *,
    reduce: str | None = None,
    fill: str = "zero",
    pad: bool = False,
    offsets: Tensor | None = None,
) -> Voxels:
    """Gather the points of an [N, C] cloud, or of a list of clouds, into voxels.

    A voxel keeps its first `max_points` points, and a cloud its first `max_voxels` voxels. Unused
    slots hold zeros, or the voxel's mean with `fill="mean"`. `reduce="mean"` returns the means
    alone, over all of a voxel's points if `max_points` is None. Points outside the grid or not
    finite are dropped. The features are differentiable.

    `offsets` [B + 1] cuts one tensor into B clouds. With `pad`, the host never waits: there are
    always B × `max_voxels` rows, and the unused ones come last, with coordinates of -1.
    """
    _check_grid(grid)
    joined, offsets = _ragged(points, offsets)
    checks.choice("reduce", reduce, (None, "mean"))
    checks.choice("fill", fill, ("zero", "mean"))
    if max_points is None and reduce is None:
        raise ValueError('max_points must be an integer unless reduce="mean", got None')
    if max_voxels is None and pad:
        raise ValueError("max_voxels must be an integer with pad=True, got None")
    unlimited = checks.MAX_EXTENT
    features, coords, counts, point_voxel, _ = _kernels.fill_voxels(
        _widened(joined),
        offsets,
        grid.point_range[: grid.ndim],
        grid.voxel_size,
        grid.shape,
        unlimited if max_points is None else checks.integer("max_points", max_points, 1),
        unlimited if max_voxels is None else checks.integer("max_voxels", max_voxels),
        reduce is None,
        "mean" in (reduce, fill),
        joined.requires_grad,
        bool(pad),
    )
    if not pad:
        mark_validated(coords, grid.shape, 1 if offsets is None else offsets.shape[0] - 1)
    if reduce is not None:
        features = features.squeeze(1)
    if features.dtype != joined.dtype:
        features = features.to(joined.dtype)
    return Voxels(features, coords, counts, point_voxel)


def voxel_coords(
    points: Cloud | Sequence[Cloud], grid: VoxelGrid, *, offsets: Tensor | None = None
) -> Tensor:
    """Each point's voxel as int32 [N, 1 + D], or a row of -1 for a point outside the grid."""
    _check_grid(grid)
    joined, offsets = _ragged(points, offsets)
    low = grid.point_range[: grid.ndim]
    return _kernels.locate_voxels(
        _widened(joined.detach()), offsets, low, grid.voxel_size, grid.shape
    )


def voxel_labels(labels: Tensor, voxels: Voxels, ignore: int = -1) -> Tensor:
    """[M]: the most frequent of each voxel's `labels` [N], and the lowest of them on a tie.

    All of a voxel's points vote, also those past `max_points`, unless their label is `ignore`. A
    voxel without a vote gets `ignore`. The result is int64, as losses need it.
    """
    if not isinstance(voxels, Voxels):
        raise TypeError(f"voxels must be the result of voxelize, got {type(voxels).__name__}")
    labels = checks.tensor("labels", labels, checks.WHOLE, "N")
    checks.same_device(voxels=voxels.point_voxel, labels=labels)
    checks.same_rows("labels", labels, voxels.point_voxel.shape[0], "the points")
    ignore = checks.integer("ignore", ignore, -(2**63), 2**63 - 1)
    labels, order = _kernels.sort_keys(labels.long(), -1)
    return _kernels.commonest(labels, voxels.point_voxel[order], voxels.coords.shape[0], ignore)


def _check_grid(grid: VoxelGrid) -> None:
    if not isinstance(grid, VoxelGrid):
        raise TypeError(f"grid must be a VoxelGrid, got {type(grid).__name__}")


def _ragged(
    points: Cloud | Sequence[Cloud], offsets: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """All the points in one tensor, with the clouds' offsets if there are several."""
    given = points if isinstance(points, (list, tuple)) else [points]
    clouds = [checks.tensor("points", cloud, checks.FLOATS, "N, C") for cloud in given]
    if not clouds:
        raise ValueError("points must hold at least one cloud, got an empty list")
    rows, first = [cloud.shape[0] for cloud in clouds], clouds[0]
    checks.rows("points", sum(rows))
    if len(clouds) == 1:
        return first, None if offsets is None else checks.offsets("offsets", offsets)
    if offsets is not None:
        raise ValueError(f"offsets must cut one tensor, got a list of {len(clouds)} in points")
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
    return torch.cat(clouds), _kernels.ragged_offsets(first.new_empty(0), rows)


def _widened(points: Tensor) -> Tensor:
    return points if points.dtype in (torch.float32, torch.float64) else points.float()


def _saved(call: Call) -> Tensors:
    point_slot = call.point_slot
    if not call.slots:  # a graph that was traced without gradients
        grid, limits = (call.low, call.size, call.shape), (call.max_points, call.max_voxels)
        point_slot = _kernels.fill_voxels(
            call.points.detach(), call.offsets, *grid, *limits, False, True, True, call.padded
        )[4]
    # Copies, because callers edit their counts and ids in place.
    return {"counts": call.counts.clone(), "voxel": call.point_voxel.clone(), "slot": point_slot}


@gradient(_kernels.fill_voxels, _saved)
def _(call: Call, grad: Tensor, *_: None) -> Tensors:
    counts = call.counts[:, None, None]
    if call.dense and call.means:
        unused = torch.arange(grad.shape[1], device=grad.device)[:, None] >= counts
        grad = grad + ordered_sum(torch.where(unused, grad, 0), 1)[:, None] / counts.clamp(min=1)
    elif call.means:
        grad = grad / counts.clamp(min=1)
    row = call.voxel * grad.shape[1] + call.slot if call.dense else call.voxel
    rows = grad.reshape(-1, grad.shape[2]) if call.dense else grad.sum(1)
    return {"points": _kernels.gather(rows, torch.where(call.slot >= 0, row, -1), 0, None, False)}
