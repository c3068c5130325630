"""Points to distinct cells, on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from voxelops import unique_coords
from voxelops.compat.torchsparse import _versions
from voxelops.sparse.scaled import whole_cells


def sparse_quantize(
    coords: Any,
    voxel_size: float | Sequence[float] = 1,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
) -> Any:
    """The sorted int32 cells, and on request each one's first point and each point's cell.

    1.4 counts cells from the lowest one on each axis, and 2.1 from zero.
    """
    cells = whole_cells(
        torch.from_numpy(np.asarray(coords) / np.broadcast_to(voxel_size, 3))
    ).numpy()
    if len(cells) and cells.min(0).any() and _versions.required(_versions.chosen()) == "1.4":
        cells -= cells.min(0)
    unique, inverse, _ = (part.numpy() for part in unique_coords(torch.from_numpy(cells)))
    first = np.full(len(unique), len(cells))
    np.minimum.at(first, inverse, np.arange(len(cells)))
    results = [unique] + [first] * return_index + [inverse] * return_inverse
    return results if len(results) > 1 else unique
