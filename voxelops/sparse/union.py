"""Sums of features on sites that may differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops._ops.maps import geometry
from voxelops._ops.scatter import gather, scatter
from voxelops._ops.sort import unique_coords
from voxelops.sparse import grids, links
from voxelops.sparse.coordinates import Coordinates
from voxelops.sparse.status import Status, joined


def in_one_box(sites: Sequence[Coordinates]) -> tuple[list[Tensor], Coordinates]:
    """Each one's cells in a box that holds them all, and the first one's fields with that box."""
    first, cells = sites[0], [one.valid_cells() for one in sites]
    origins = [one.origin for one in sites if one.origin is not None]
    if not origins:
        shape = tuple(map(max, zip(*(one.shape for one in sites), strict=True)))
        return cells, first.replace(shape=shape)
    require_one_grid(sites)
    ends = [
        [low + extent - 1 for low, extent in zip(origin, one.shape, strict=True)]
        for origin, one in zip(origins, sites, strict=True)
    ]
    lows = [min(axis) for axis in zip(*origins, strict=True)]
    origin, shape = grids.checked_box(lows, [max(axis) for axis in zip(*ends, strict=True)])
    moves = [[a - b for a, b in zip(own, origin, strict=True)] for own in origins]
    padded = first.status is not None
    cells = [grids.shifted(rows, move, padded) for rows, move in zip(cells, moves, strict=True)]
    return cells, first.replace(cells=cells[0], origin=origin, shape=shape)


def require_one_grid(sites: Sequence[Coordinates]) -> None:
    """Without a spatial shape, only the frame shows that tensors are of different levels."""
    first = sites[0]
    for other in sites[1:]:
        if (other.origin is None) != (first.origin is None):
            raise ValueError("sparse tensors must all have a spatial_shape, or none of them")
        ours, theirs = first.frame, other.frame
        placed = ours.voxel_size and theirs.voxel_size
        if first.origin is not None and (
            ours.stride != theirs.stride or (placed and ours.voxel_size != theirs.voxel_size)
        ):
            raise ValueError(
                f"sparse tensors must agree in stride and voxel size, got {ours[:2], theirs[:2]}"
            )


def add_on_union(
    features: Sequence[Tensor], sites: Sequence[Coordinates]
) -> tuple[Tensor, Coordinates, Tensor]:
    """The sums, the sorted union of the sites, and the place in it of each operand's rows."""
    parts, box = in_one_box(sites)
    cells, rows, _ = unique_coords(torch.cat(parts))
    union = box.replace(cells=cells, checked=True, owns_maps=True)
    links.note(rows, sites, union)
    return scatter(torch.cat(list(features)), rows, cells.shape[0], check=False), union, rows


def add_unseen(x: Tensor, a: Coordinates, y: Tensor, b: Coordinates) -> tuple[Tensor, Coordinates]:
    """The sum in the rows' own order if the sites are equal, and else on their sorted union.

    The device decides which, so this serves graphs and padded tensors. Each operand takes one of
    two cells in place of each of its own, and a map with a window of two finds the pairs.
    """
    (first, second), box = in_one_box([a, b])
    spread = box.replace(
        cells=torch.cat([_spread(first, 0), _spread(second, 1)]),
        shape=(*box.shape[:-1], 2 * box.shape[-1]),
        origin=None,
        status=a.status and Status(torch.sym_max(first.shape[0], second.shape[0])),
        checked=True,
    )
    window = (1,) * (len(a.shape) - 1) + (2,)
    map, union = spread.slide(geometry(len(a.shape), "regular", window, window))

    left, right = map._table.unbind(1)
    right = torch.where(right >= 0, right - first.shape[0], -1)
    in_order = (left == right).all() & (left >= 0)
    rows = torch.arange(left.shape[0], dtype=left.dtype, device=left.device)
    left, right = torch.where(in_order, rows, left), torch.where(in_order, rows, right)
    cells = torch.maximum(
        gather(first, left, -1, check=False), gather(second, right, -1, check=False)
    )
    status = joined(a.status, b.status, union.status)
    sites = box.replace(cells=cells, status=status, checked=True, owns_maps=True)
    return gather(x, left, check=False) + gather(y, right, check=False), sites


def _spread(cells: Tensor, side: int) -> Tensor:
    return torch.cat([cells[:, :-1], 2 * cells[:, -1:] + side], 1)
