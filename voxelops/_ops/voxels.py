"""Point clouds to voxels."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import mark_validated
from voxelops._ops.scatter import ordered_sum, widened
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient, rerun

Cloud = Tensor | NDArray[Any]
OVERFLOWED = -2
"""In place of -1, the padding of coordinates that did not all fit."""
_KEY_BITS = 63
# The cells that `around` aligns to: six layers of stride 2 then lose no site.
_ALIGNMENT = 64
# The share of a voxel that float32 may be off by. Past it, as at map coordinates, float64 is used.
_ROUNDING = 0.01


@dataclass(frozen=True, init=False)
class VoxelGrid:
    """A box in space, cut into equal voxels. `shape` counts them, slowest axis first: (z, y, x).

    Args:
        voxel_size: (x, y, z). There may be 1 to 4 axes.
        point_range: The lows in that order, and then the highs.

    ```python
    voxelops.VoxelGrid((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)).shape  # (40, 1600, 1408)
    ```
    """

    voxel_size: tuple[float, ...]
    point_range: tuple[float, ...]
    shape: tuple[int, ...]
    origin: tuple[int, ...] | None = field(default=None, repr=False)
    """From `around`: a point's `floor(p / voxel_size)` is its cell `(z, y, x)` plus this."""
    _suits_float32 = True

    def __init__(self, voxel_size: Sequence[float], point_range: Sequence[float]) -> None:
        sizes, limits = _voxel_size(voxel_size), _floats("point_range", point_range)
        ndim = len(sizes)
        if len(limits) != 2 * ndim:
            raise ValueError(f"point_range must have {2 * ndim} entries, got {len(limits)}")
        if any(low >= high for low, high in zip(limits[:ndim], limits[ndim:], strict=True)):
            raise ValueError(f"point_range must list lows, then greater highs, got {limits}")
        # In float32, rounded half away from zero: trained models depend on this very count.
        with np.errstate(all="ignore"):
            rough, exact = (
                np.diff(np.array(limits, dtype).reshape(2, ndim), axis=0)[0]
                / np.array(sizes, dtype)
                for dtype in (np.float32, np.float64)
            )
            cells = np.where(abs(rough - exact) <= _ROUNDING, rough, exact).tolist()
        if not all(0.5 <= count < checks.MAX_EXTENT for count in cells):
            raise ValueError(
                f"point_range must span from 1 to {checks.MAX_EXTENT} voxels of voxel_size on "
                f"each axis, got {tuple(cells)}"
            )
        shape = tuple(math.floor(count + 0.5) for count in reversed(cells))
        self._set(sizes, limits, shape)

    def _set(
        self,
        sizes: tuple[float, ...],
        limits: tuple[float, ...],
        shape: tuple[int, ...],
        origin: tuple[int, ...] | None = None,
    ) -> "VoxelGrid":
        # As `core/keys.h` packs them: the last axis has a spare value.
        bits = sum((cells - 1).bit_length() for cells in shape[:-1]) + shape[-1].bit_length()
        if bits > _KEY_BITS:
            raise ValueError(
                f"the grid is too large: keys for a batch of 1 on {shape} cells need {bits} bits, "
                f"and the limit is {_KEY_BITS}"
            )
        vars(self).update(voxel_size=sizes, point_range=limits, shape=shape, origin=origin)
        rounded = array("f", limits)
        vars(self)["_suits_float32"] = all(
            abs(rounded[axis] - limits[axis]) / size <= _ROUNDING for axis, size in enumerate(sizes)
        )
        return self

    @classmethod
    def around(
        cls,
        points: Cloud | Sequence[Cloud],
        voxel_size: float | Sequence[float],
        multiple: int | Sequence[int] | None = None,
    ) -> "VoxelGrid":
        """A grid that holds all finite points. One number as `voxel_size` serves x, y and z.

        A point's cell is `floor(p / voxel_size)` in float64, less the grid's `origin`. The grid
        starts and ends on multiples of 64 such cells, so the tiles of a scene agree through six
        layers of stride 2. With `multiple`, it instead starts at the lowest coordinates, and is the
        smallest whose sides are multiples of that many voxels.
        """
        sizes = _voxel_size([voxel_size] * 3 if isinstance(voxel_size, Real) else voxel_size)
        given = _ALIGNMENT if multiple is None else multiple
        multiples = checks.integers("multiple", given, len(sizes), 1)
        rows = widened(_ragged(points, None)[0].detach())
        lows, highs = _kernels.finite_bounds(rows, len(sizes)).tolist()
        if lows > highs:
            raise ValueError(f"points must hold a finite point, got none among {len(rows)}")
        # With the arithmetic of `voxelize`. An overflow ends as NaN, which the check refuses.
        if multiple is None:
            first = [
                low / size // _ALIGNMENT * _ALIGNMENT for low, size in zip(lows, sizes, strict=True)
            ]
            last = [high / size // 1 - i for high, size, i in zip(highs, sizes, first, strict=True)]
            starts = [i * size for i, size in zip(first, sizes, strict=True)]
        else:
            starts = lows
            with np.errstate(all="ignore"):
                ends = np.array([lows, highs, sizes], "f8" if rows.dtype == torch.float64 else "f4")
                last = np.floor((ends[1] - ends[0]) / ends[2]).tolist()
        if not all(i + m < checks.MAX_EXTENT for i, m in zip(last, multiples, strict=True)):
            raise ValueError(
                f"points must span at most {checks.MAX_EXTENT} voxels of voxel_size {sizes} on "
                f"each axis, got points from {lows} to {highs}"
            )
        cells = [(int(i) // m + 1) * m for i, m in zip(last, multiples, strict=True)]
        origin = tuple(map(int, reversed(first))) if multiple is None else None
        tops = [low + n * size for low, n, size in zip(starts, cells, sizes, strict=True)]
        return object.__new__(cls)._set(sizes, (*starts, *tops), tuple(reversed(cells)), origin)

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


def _floats(name: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(float(value) for value in values)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a sequence of numbers, got {values!r}") from None
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be finite, got {numbers}")
    return numbers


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
    """Gather points into voxels. Points outside the grid or not finite are dropped.

    Args:
        points: [N, C] with x, y and z first, or a list of such clouds. Gradients reach them.
        max_points: A voxel keeps so many of its first points. None keeps all, and needs `reduce`.
        max_voxels: A cloud keeps so many of its first voxels.
        reduce: "mean" gives [M, C] features, in place of [M, max_points, C].
        fill: Unused slots hold "zero", or the voxel's "mean".
        pad: Nothing syncs: there are always B × `max_voxels` rows, and the unused ones come last,
            with coordinates of -1. If voxels did not fit, these and the last row are -2, which a
            sparse tensor reports as an `overflow`.
        offsets: [B + 1], which cuts one tensor into B clouds.

    ```python
    grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 8, 8, 8))
    features, coords, counts, point_voxel = voxelops.voxelize(torch.rand(100, 4) * 8, grid, 5)
    ```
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
    limit = unlimited if max_voxels is None else checks.integer("max_voxels", max_voxels)
    # A single cloud gets a spare row, which only an overflow fills.
    has_spare = bool(pad) and offsets is None
    rows = widened(joined)
    rule = _cell_rule(grid, rows.dtype)
    op: Any = _kernels.fill_voxels if len(rule) == 2 else _kernels.fill_cells
    features, coords, counts, point_voxel, _ = op(
        rows,
        offsets,
        *rule,
        grid.shape,
        unlimited if max_points is None else checks.integer("max_points", max_points, 1),
        limit + 1 if has_spare else limit,
        reduce is None,
        "mean" in (reduce, fill),
        joined.requires_grad,
        bool(pad),
    )
    if reduce is not None:
        features = features.squeeze(1)
    if features.dtype != joined.dtype:
        features = features.to(joined.dtype)
    if has_spare:
        voxels = Voxels(features[:limit], coords[:limit], counts[:limit], point_voxel)
        return _marked(voxels, counts[limit] > 0)
    voxels = Voxels(features, coords, counts, point_voxel)
    if pad:
        inside = voxel_coords(joined, grid, offsets=offsets)[:, 0] >= 0
        return _marked(voxels, (inside & (point_voxel < 0)).any())
    mark_validated(coords, grid.shape, 1 if offsets is None else offsets.shape[0] - 1)
    return voxels


def _marked(voxels: Voxels, lost: Tensor) -> Voxels:
    """If any were `lost`, the last row becomes padding, and all padding says so."""
    features, coords, counts, point_voxel = voxels
    for part, blank in ((features, 0), (coords, -1), (counts, 0)):
        part[-1:].masked_fill_(lost, blank)
    coords += coords.clamp(max=0).mul_(lost)  # -1 becomes OVERFLOWED
    point_voxel.masked_fill_(point_voxel >= coords.shape[0] - lost.long(), -1)
    # Stored programs that take a sparse tensor of these count this among their inputs.
    coords._overflow_report = overflow_report(lost)  # type: ignore[attr-defined]
    return voxels


def overflow_report(lost: Tensor) -> Tensor:
    """In a map's format. If any of `lost` is set, it needs 0 rows."""
    return torch.nn.functional.pad(lost.any().int()[None], (2, 0)) - 1


def voxel_coords(
    points: Cloud | Sequence[Cloud], grid: VoxelGrid, *, offsets: Tensor | None = None
) -> Tensor:
    """Each point's voxel as int32 [N, 1 + D], or a row of -1 for a point outside the grid.

    The arguments are those of `voxelize`.

    ```python
    grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 8, 8, 8))
    voxelops.voxel_coords(torch.rand(100, 3) * 8, grid)  # [100, 4]
    ```
    """
    _check_grid(grid)
    joined, offsets = _ragged(points, offsets)
    rows = widened(joined.detach())
    low, size, *origin = _cell_rule(grid, rows.dtype)
    if origin:
        rows = _kernels.point_cells(rows, low, size, *origin)
        low, size = [0.0] * grid.ndim, [1.0] * grid.ndim
    return _kernels.locate_voxels(rows, offsets, low, size, grid.shape)


def voxel_labels(labels: Tensor, voxels: Voxels, ignore: int = -1) -> Tensor:
    """int64 [M]: the most frequent label in each voxel, and the lowest of them on a tie.

    Args:
        labels: Integer [N]. All of a voxel's points vote, also those past `max_points`.
        voxels: From `voxelize`.
        ignore: A label that does not vote. A voxel without a vote gets it.

    ```python
    grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 8, 8, 8))
    voxels = voxelops.voxelize(torch.rand(100, 3) * 8, grid, 5)
    voxelops.voxel_labels(torch.randint(4, (100,)), voxels)
    ```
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
    kinds = [(cloud.shape[1], cloud.dtype, cloud.device) for cloud in clouds]
    if others := [kind for kind in kinds if kind != kinds[0]]:
        found = " and ".join(", ".join(map(str, kind)) for kind in (kinds[0], others[0]))
        raise ValueError(
            f"the clouds in points must agree in columns, dtype and device, got {found}"
        )
    return torch.cat(clouds), _kernels.ragged_offsets(first.new_empty(0), rows)


def _cell_rule(grid: VoxelGrid, dtype: torch.dtype) -> tuple[Sequence[float], ...]:
    """The lows and the sizes, and an origin too where the cells must be found in float64."""
    low, size = grid.point_range[: grid.ndim], grid.voxel_size
    if grid.origin is None and (dtype == torch.float64 or grid._suits_float32):
        return low, size
    zeros = [0.0] * grid.ndim
    if grid.origin is None:
        return low, size, zeros
    return zeros, size, [*map(float, grid.origin[::-1])]


def _saved(op: Callable[..., Any], call: Call) -> Tensors:
    point_slot = call.point_slot
    if not call.slots:  # a graph that was traced without gradients
        points = call.points.detach()
        point_slot = rerun(op, call, points=points, dense=False, means=True, slots=True)[4]
    # Copies, because callers edit their counts and ids in place.
    return {"counts": call.counts.clone(), "voxel": call.point_voxel.clone(), "slot": point_slot}


@gradient(_kernels.fill_voxels, partial(_saved, _kernels.fill_voxels))
@gradient(_kernels.fill_cells, partial(_saved, _kernels.fill_cells))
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
