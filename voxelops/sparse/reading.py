"""Features at sites as a dense tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops._ops import maps
from voxelops._runtime import checks
from voxelops.sparse import grids
from voxelops.sparse.coordinates import Coordinates
from voxelops.sparse.status import nan_after_fault


def within(sites: Coordinates, shape: Sequence[int], origin: int | Sequence[int]) -> Coordinates:
    """On a grid of this shape, whose first cell is at `origin`."""
    shape = maps.checked_shape(shape)
    lows = checks.integers("origin", origin, len(shape), -checks.MAX_EXTENT)
    rows = maps.checked_coords(sites.rows(), len(shape)).long()
    rows = grids.shifted(rows, [-low for low in lows], sites.status is not None)
    return Coordinates.of(rows, shape, sites.batch_size, sites)


def densified(features: Tensor, sites: Coordinates) -> Tensor:
    """[batch_size, C, *shape] of the sites' cells."""
    cells, empty = sites.valid_cells().long(), features.new_zeros(())
    shape = (sites.batch_size, features.shape[1], *sites.shape)
    if sites.status is None:
        out = features.new_zeros(shape)
    else:
        # Padding repeats the first row, or writes zeros to the first cell if there is none.
        live = cells[:, :1] >= 0
        cells = torch.where(live, cells, cells[:1]).clamp(min=0)
        features = torch.where(live, features, features[:1].masked_fill(~live[:1], 0))
        features = nan_after_fault(features, sites.status)
        out = nan_after_fault(empty, sites.status).expand(shape).contiguous()
    out.movedim(1, -1)[cells.unbind(1)] = features
    return out
