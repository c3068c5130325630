"""Unbounded coordinates as MinkowskiEngine and torchsparse write them: multiples of the stride."""

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap
from voxelops.sparse import grids
from voxelops.sparse.coordinates import Coordinates, Lineage
from voxelops.sparse.grids import Frame, Ints
from voxelops.sparse.status import Status


def from_scaled(
    coords: Tensor, stride: Ints, batch_size: int | None = None, status: Status | None = None
) -> Coordinates:
    """Of integer rows of batch index and position. `distinct` has been called on the result."""
    rows, padded = coords, status is not None
    if max(stride) > 1:
        steps = grids.vector(coords, [1, *stride])
        rows = coords // steps
        message = f"coordinates must be multiples of the tensor stride {stride}"
        grids.require((rows * steps == coords) | (coords[:, :1] < 0), message, padded)
    sites = Coordinates.of(rows, None, batch_size, Lineage(Frame(stride), status), duplicates=True)
    sites.owns_maps = True
    sites.distinct()
    return sites


def scaled_rows(sites: Coordinates) -> Tensor:
    """A new tensor of int32 rows."""
    rows = grids.shifted(sites.cells, sites.origin or (), False)
    rows = rows * grids.vector(rows, [1, *sites.frame.stride])
    return rows if sites.status is None else rows.masked_fill(rows[:, :1] < 0, -1)


def whole_cells(points: Tensor) -> Tensor:
    """Rounded down, as int32."""
    cells = points.double().floor()
    grids.require(cells.abs() < 2**31, "points must be finite, with cells that fit int32")
    return cells.int()


def flip_axes(coords: Tensor) -> Tensor:
    """Rows of batch index and position, with the position's axes reversed."""
    return torch.cat([coords[:, :1], coords[:, 1:].flip(1)], 1)


def finer_stride(stride: Ints, factor: Ints) -> Ints:
    if any(step % f for step, f in zip(stride, factor, strict=True)):
        raise ValueError(
            "a transposed layer's stride must divide its input's tensor stride, got "
            f"{factor} and {stride}"
        )
    return tuple(step // f for step, f in zip(stride, factor, strict=True))


def reaching(window: Geometry) -> Geometry:
    """The window whose outputs are each input plus each of this one's offsets, on its stride."""
    padding = tuple(n - 1 - pad for n, pad in zip(window.spans(), window.padding, strict=True))
    return window._replace(padding=padding)


def map_between(fine: Coordinates, coarse: Coordinates, window: Geometry) -> KernelMap:
    """The regular window's map, with the stride that leads from one level to the other."""
    strides = list(zip(coarse.frame.stride, fine.frame.stride, strict=True))
    if any(not ours or theirs % ours for theirs, ours in strides):
        raise ValueError(
            f"the coarser tensor stride must be a multiple of {fine.frame.stride}, "
            f"got {coarse.frame.stride}"
        )
    _, size, _, padding, dilation, zeros = window
    stride = tuple(theirs // ours for theirs, ours in strides)
    axes = zip(size, padding, dilation, strict=True)
    if fine.cells is coarse.cells and all(k % 2 and pad == k // 2 * d for k, pad, d in axes):
        return fine.onto(Geometry("submanifold", size, stride, zeros, dilation, zeros), coarse)
    return fine.onto(Geometry("regular", size, stride, padding, dilation, zeros), coarse)
