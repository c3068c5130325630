"""Sums of features on sites that may differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops._ops.maps import geometry
from voxelops._ops.scatter import gather, scatter
from voxelops._ops.sort import unique_coords
from voxelops._sparse.sites import Sites


def add_on_union(
    features: Sequence[Tensor], sites: Sequence[Sites]
) -> tuple[Tensor, Sites, Tensor]:
    """The sums, the sorted union of the sites, and the place in it of each operand's rows."""
    coords, rows, _ = unique_coords(torch.cat([s.valid_coords() for s in sites]).int())
    sums = scatter(torch.cat(list(features)), rows, coords.shape[0], check=False)
    return sums, Sites(coords, sites[0].shape, sites[0].batch_size, checked=True), rows


def add_unseen(x: Tensor, a: Sites, y: Tensor, b: Sites) -> tuple[Tensor, Sites]:
    """The sum in the rows' own order if the sites are equal, and else on their sorted union.

    The device decides which, so this serves graphs and padded tensors. Each operand takes one of
    two cells in place of each of its own, and a map with a window of two finds the pairs.
    """
    first, second = a.valid_coords().int(), b.valid_coords().int()
    both = torch.cat([_spread(first, 0), _spread(second, 1)])
    spread = Sites(both, (*a.shape[:-1], 2 * a.shape[-1]), a.batch_size, True, a.padded)
    window = (1,) * (len(a.shape) - 1) + (2,)
    capacity = torch.sym_max(first.shape[0], second.shape[0]) if a.padded else None
    map, union = spread.mapped(geometry(len(a.shape), "regular", window, window), capacity)

    left, right = map._table.unbind(1)
    right = torch.where(right >= 0, right - first.shape[0], -1)
    in_order = (left == right).all() & (left >= 0)
    rows = torch.arange(left.shape[0], dtype=left.dtype, device=left.device)
    left, right = torch.where(in_order, rows, left), torch.where(in_order, rows, right)
    coords = torch.maximum(
        gather(first, left, -1, check=False), gather(second, right, -1, check=False)
    )
    sites = Sites(coords, a.shape, a.batch_size, True, a.padded)
    sites.report = union.report
    return gather(x, left, check=False) + gather(y, right, check=False), sites


def _spread(coords: Tensor, side: int) -> Tensor:
    return torch.cat([coords[:, :-1], 2 * coords[:, -1:] + side], 1)
