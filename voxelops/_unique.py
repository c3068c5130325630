"""The distinct rows among coordinates, and features reduced over them."""

from typing import Any

import torch
from torch import Tensor

from voxelops import _checks
from voxelops._library import dynamic_size, operator
from voxelops._native import native
from voxelops._scatter import REDUCTIONS, row_tensor, scatter

MAX_COLUMNS = 8


def unique_coords(coords: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows of `coords` [N, K], sorted; each row's place among them; their counts.

    The places are int64 and the counts int32. A row with a negative entry is dropped, and its place
    is -1.
    """
    coords = _checks.tensor("coords", coords, _checks.INTEGERS, "N, K")
    if not 1 <= coords.shape[1] <= MAX_COLUMNS:
        raise ValueError(f"coords must have 1 to {MAX_COLUMNS} columns, got {coords.shape[1]}")
    return _unique_coords(coords)


def dynamic_scatter(features: Tensor, coords: Tensor, reduce: str = "max") -> tuple[Tensor, Tensor]:
    """Reduce the `features` [N, C] of points with equal `coords`, which come back sorted.

    Rows may be in any order, and a row with a negative coordinate is dropped. The gradient of "max"
    and "min" goes to the first tied point.
    """
    features = row_tensor("features", features, _checks.FLOATS)
    coords = _checks.tensor("coords", coords, _checks.INTEGERS, "N, K")
    _checks.choice("reduce", reduce, REDUCTIONS)
    _checks.same_device(features=features, coords=coords)
    _checks.same_rows("coords", coords, features.shape[0], "features")
    unique, inverse, _ = unique_coords(coords)
    return scatter(features, inverse, unique.shape[0], reduce, check=False), unique


def _empty_unique(coords: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    return coords.new_empty((count, coords.shape[1])), coords.new_empty(count, dtype=torch.int32)


def _unique_coords_fake(coords: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    unique, counts = _empty_unique(coords, dynamic_size())
    return unique, coords.new_empty(coords.shape[0], dtype=torch.int64), counts


@operator(_unique_coords_fake)
def _unique_coords(coords: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    n = coords.shape[0]
    _checks.rows("coords", n)
    coords = coords.contiguous()
    order, starts = (coords.new_empty(n + 1, dtype=torch.int32) for _ in range(2))
    inverse = coords.new_empty(n, dtype=torch.int64)
    unique, counts = _empty_unique(coords, native.sort_rows(coords, order, starts, inverse))
    native.first_rows(coords, order, starts, unique, counts)
    return unique, inverse, counts
