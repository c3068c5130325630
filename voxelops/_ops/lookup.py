"""Finding given sites among others, and reading features through the rows found."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.maps import Geometry, geometry
from voxelops._ops.scatter import widened
from voxelops._runtime import checks


def map_onto(
    coords: Tensor, shape: Sequence[int], batch_size: int, targets: Tensor, window: Geometry
) -> Tensor:
    """A regular or transposed window's [M, K] table from int32 `coords` to int32 `targets`."""
    kind, sizes = window.kind, window[1:5]
    return _kernels.map_onto(coords, shape, batch_size, targets, *sizes, kind == "transposed")


def find_rows(coords: Tensor, shape: Sequence[int], batch_size: int, wanted: Tensor) -> Tensor:
    """The row of `coords` that equals each row of `wanted`, or -1."""
    if wanted.dtype != torch.int32:
        wanted = wanted.clamp(-1, checks.MAX_EXTENT).int()
    window = geometry(len(shape), "regular", 1)
    return map_onto(coords, shape, batch_size, wanted, window)[:, 0]


def corners(
    coords: Tensor, shape: Sequence[int], batch_size: int, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows of the 2 ** D sites around each position, last axis fastest, and their weights."""
    # What is not finite lands outside the grid. The bound is the last float32 below 2 ** 31.
    bounded = widened(positions).nan_to_num(-2, -2, -2).clamp(-2, 2**31 - 128)
    lowest = bounded.detach().floor()
    table = map_onto(coords, shape, batch_size, lowest.int(), geometry(len(shape), "regular", 2))
    weights = torch.ones_like(bounded[:, :1])
    for upper in (bounded - lowest)[:, 1:].unbind(1):
        weights = (weights[:, :, None] * torch.stack([1 - upper, upper], 1)[:, None]).flatten(1)
    return table, weights


def blend_rows(features: Tensor, table: Tensor, weights: Tensor, check: bool = False) -> Tensor:
    """For each row of an [M, K] table, the weighted sum of the features that it names."""
    wide = widened(features)
    return _kernels.weighted_gather(wide, table, weights.to(wide.dtype), check).to(features.dtype)


def spread_rows(values: Tensor, table: Tensor, weights: Tensor, rows: int) -> Tensor:
    """The transpose of `blend_rows`."""
    wide = widened(values)
    sums = _kernels.weighted_scatter(wide, table, weights.to(wide.dtype), rows, 1)
    return sums.squeeze(2).to(values.dtype)
