"""Sorting by integer keys, counting their bits, and the distinct rows among coordinates."""

from torch import Tensor

from voxelops import _kernels
from voxelops._ops.scatter import gather, scatter
from voxelops._runtime import checks


def sort_by_key(
    keys: Tensor, values: Tensor | None = None, *, mask: int | None = None
) -> tuple[Tensor, Tensor]:
    """The keys and values in ascending order of the keys. Ties keep their order.

    Args:
        keys: [N] integers of 32 or 64 bits.
        values: [N, ...]; by default the keys' int64 positions.
        mask: Sorts by `keys & mask`. The keys still come back whole.

    ```python
    keys, order = voxelops.sort_by_key(torch.tensor([30, 10, 20]))
    ```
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
    """The number of set bits in each integer, as int32. Negative ones are in two's complement.

    ```python
    voxelops.count_bits(torch.tensor([7, -1])).tolist()  # [3, 64]
    ```
    """
    x = checks.tensor("x", x, checks.WHOLE)
    return _kernels.count_bits(x.reshape(-1)).view(x.shape)


def unique_coords(coords: Tensor, *, drop_negative: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted distinct rows [M, K], each row's int64 place among them, and their int32 counts.

    Args:
        coords: Integer [N, K], which may be negative. A row that is all -1 is how `voxel_coords`
            marks a point outside its grid, so it is left out and its place is -1. But where another
            row starts with a negative entry, the first column is no batch index, and all rows stay.
        drop_negative: Leaves out every row with a negative entry, as mmcv does.

    ```python
    voxels, point_voxel, counts = voxelops.unique_coords(torch.randint(3, (100, 4)))
    ```
    """
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, K")
    return _kernels.unique_coords(coords) if drop_negative else _kernels.unique_rows(coords)


def dynamic_scatter(
    features: Tensor, coords: Tensor, reduce: str = "max", *, drop_negative: bool = False
) -> tuple[Tensor, Tensor]:
    """Reduce the features of points with equal coordinates, into [M, C] and their sorted [M, K].

    Args:
        features: [N, C].
        coords: Integer [N, K], in any order.
        reduce: As for `scatter`.
        drop_negative: As for `unique_coords`, which also says what rows count.

    ```python
    pooled, voxels = voxelops.dynamic_scatter(torch.rand(100, 16), torch.randint(3, (100, 4)))
    ```
    """
    features = checks.row_tensor("features", features, checks.FLOATS)
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, K")
    checks.same_device(features=features, coords=coords)
    checks.same_rows("coords", coords, features.shape[0], "features")
    unique, inverse, _ = unique_coords(coords, drop_negative=drop_negative)
    return scatter(features, inverse, unique.shape[0], reduce, check=False), unique


def serialize(coords: Tensor, order: str = "z", bits: int = 16, *, check: bool = True) -> Tensor:
    """An int64 code [N] for each site. Sorted by it, near cells are mostly near.

    Args:
        coords: Integer [N, 1 + D]. A row of -1 gives -1.
        order: The curve, "z" or "hilbert".
        bits: For each axis. The batch index lies above those D × `bits` bits.
        check: Any other row that does not fit raises `ValueError`. Without it, only a coordinate's
            low bits count, and a batch index that does not fit gives -1.

    ```python
    voxelops.serialize(torch.randint(64, (100, 4)), "hilbert").argsort()  # [100]
    ```
    """
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, 1 + D")
    checks.choice("order", order, ("z", "hilbert"))
    return _kernels.serialize(coords, order, checks.integer("bits", bits, 1, 31), bool(check))
