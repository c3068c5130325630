"""Sorting by integer keys, counting their bits, and the distinct rows among coordinates."""

from torch import Tensor

from voxelops import _kernels
from voxelops._ops.scatter import REDUCTIONS, gather, scatter
from voxelops._runtime import checks


def sort_by_key(
    keys: Tensor, values: Tensor | None = None, *, mask: int | None = None
) -> tuple[Tensor, Tensor]:
    """`keys` [N] and `values` [N, ...] in ascending order of `keys & mask`; ties keep their order.

    The keys come back whole. Without `values`, their int64 positions are returned.
    """
    keys = checks.tensor("keys", keys, checks.KEYS, "N")
    if values is not None:
        values = checks.row_tensor("values", values, checks.MOVABLE)
        checks.same_rows("values", values, keys.shape[0], "keys")
    checks.same_device(keys=keys, values=values)
    half = 1 << (8 * keys.dtype.itemsize - 1)
    mask = -1 if mask is None else checks.integer("mask", mask, -half, 2 * half - 1)
    keys, order = _kernels.sort_keys(keys, mask - 2 * half if mask >= half else mask)
    return keys, order if values is None else gather(values, order, check=False)


def count_bits(x: Tensor) -> Tensor:
    """The number of set bits in each integer, as int32. Negative ones are in two's complement."""
    x = checks.tensor("x", x, checks.WHOLE)
    return _kernels.count_bits(x.reshape(-1)).view(x.shape)


def unique_coords(coords: Tensor, *, drop_negative: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows of `coords` [N, K], sorted; each row's place among them; their counts.

    The places are int64 and the counts int32. Entries may be negative. A row that is all -1 is how
    `voxel_coords` marks a point outside its grid, so it is left out and its place is -1. But where
    another row starts with a negative entry, the first column is no batch index, and all rows stay.
    `drop_negative` leaves out every row with a negative entry, as mmcv does.
    """
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, K")
    return _kernels.unique_coords(coords) if drop_negative else _kernels.unique_rows(coords)


def dynamic_scatter(
    features: Tensor, coords: Tensor, reduce: str = "max", *, drop_negative: bool = False
) -> tuple[Tensor, Tensor]:
    """Reduce the `features` [N, C] of points with equal `coords` [N, K], which come back sorted.

    Rows may be in any order, and those that count are `unique_coords`'. The gradient of "max" and
    "min" goes to the first tied point.
    """
    features = checks.row_tensor("features", features, checks.FLOATS)
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, K")
    checks.choice("reduce", reduce, REDUCTIONS)
    checks.same_device(features=features, coords=coords)
    checks.same_rows("coords", coords, features.shape[0], "features")
    unique, inverse, _ = unique_coords(coords, drop_negative=drop_negative)
    return scatter(features, inverse, unique.shape[0], reduce, check=False), unique


def serialize(coords: Tensor, order: str = "z", bits: int = 16, *, check: bool = True) -> Tensor:
    """An int64 code for each row of `coords` [N, 1 + D]: sorted by it, near cells are mostly near.

    The batch index lies above D × `bits` bits, which hold the cell's place on the "z" or "hilbert"
    curve. A row of -1 gives -1. Any other that does not fit raises `ValueError`; with `check=False`
    only a coordinate's low bits count, and a batch index that does not fit gives -1.
    """
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, 1 + D")
    checks.choice("order", order, ("z", "hilbert"))
    return _kernels.serialize(coords, order, checks.integer("bits", bits, 1, 31), bool(check))
