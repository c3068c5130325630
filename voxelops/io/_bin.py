"""Rows of float32 values without a header, as KITTI and nuScenes store them."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from voxelops.io._labels import Array, fitted, require_labels

_WIDTHS = range(3, 17)


def read(path: Path, rows: slice, columns: int | None) -> Array:
    if columns is not None and columns < 3:
        raise ValueError(f"columns must be at least 3, got {columns}")
    width = columns or (5 if path.name.lower().endswith(".pcd.bin") else 4)
    size, values = path.stat().st_size, np.fromfile(path, "<f4")
    if size % (4 * width):
        fault = f"it is not a whole number of points with {width} float32 columns"
    elif columns is None and not _bears_out(values, width):
        fault = f"it does not look like points with {width} float32 columns"
    else:
        return values.reshape(-1, width)[rows]
    fitting = (n for n in _WIDTHS if size % (4 * n) == 0 and _bears_out(values, n))
    if likely := next(fitting, None):
        raise ValueError(f"{fault}. Its values suggest columns={likely}")
    raise ValueError(f"{fault}. If it holds float32 values, give their number as columns")


def write(
    source: Path, target: BinaryIO, labels: Array, field: str | None, columns: int | None
) -> None:
    table = read(source, slice(None), columns)
    require_labels(labels, len(table))
    target.write(np.column_stack([table, fitted(labels, np.float32)]).astype("<f4").tobytes())


def _bears_out(values: Array, width: int) -> bool:
    """Whether x and y are each one quantity, in rows of this width.

    At a wrong width they take turns through the file's real columns, so every second, third or
    n-th row has another distribution than the rest.
    """
    xy = values.reshape(-1, width)[:, :2]
    if np.count_nonzero(np.isfinite(xy) & (np.abs(xy) > 1e12)) > xy.size / 20:
        return False  # the bits of another type
    turns = {n // math.gcd(n, width) for n in _WIDTHS if len(values) % n == 0} - {1}
    for count in turns if len(xy) else ():
        groups = xy.reshape(-1, count, 2)
        groups = np.sort(groups[:: 1 + len(groups) // 4096], axis=0)
        for first, *others in groups.T:
            if any(_distance(first, other) > 0.3 + 3 / len(first) ** 0.5 for other in others):
                return False
    return True


def _distance(a: Array, b: Array) -> float:
    """Kolmogorov and Smirnov's, between sorted samples of one size."""
    both = np.concatenate([a, b])
    gaps = np.searchsorted(a, both, "right") - np.searchsorted(b, both, "right")
    return float(np.abs(gaps).max() / len(a))
