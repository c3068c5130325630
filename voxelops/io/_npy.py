"""NumPy's files: a table with a row for each point, or records with named fields."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from voxelops.io._cloud import check_labels
from voxelops.io._labels import Array, fitted, labelled_records


def read(path: Path, rows: slice) -> Array | dict[str, Array]:
    return _found(_load(path)[rows])


def _found(table: Array) -> Array | dict[str, Array]:
    return {name: table[name] for name in table.dtype.names} if table.dtype.names else table


def write(source: Path, target: BinaryIO, labels: Array, field: str | None) -> None:
    check_labels(labels, _found(table := _load(source)))
    if table.dtype.names:
        np.save(target, labelled_records(table, field or "label", labels, np.int32))
    else:
        np.save(target, np.column_stack([table, fitted(labels, table.dtype)]))


def _load(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            table: Array = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"it is not a NumPy file of numbers: {error}") from None
    if table.dtype.names and table.ndim == 1:
        return table
    if table.ndim != 2 or table.dtype.kind not in "fiu":
        raise ValueError(f"it must hold [N, 3 or more] numbers, got {table.dtype} {[*table.shape]}")
    # A few points with many features are far rarer than a table that lies on its side.
    if 3 <= len(table) <= 16 < table.shape[1]:
        raise ValueError(
            f"it must have a row for each point, but its shape {[*table.shape]} looks transposed"
        )
    return table
