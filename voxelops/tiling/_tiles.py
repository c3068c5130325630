"""Cutting sites into boxes, each with the halo that its outputs need."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from voxelops._runtime import checks
from voxelops.tiling._reach import Reach

_FAR = 2**40


class Tile(NamedTuple):
    """A box of batch indices and cells. The boxes of a scene do not overlap, and leave no gap."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    """The first values past the box."""
    rows: Tensor
    """The numbers of the sites in the box and its halo, rising."""

    def holds(self, coords: Tensor) -> Tensor:
        """[N] bool: which of these [N, 1 + D] places are in the box itself."""
        low, high = (torch.tensor(end, device=coords.device) for end in (self.low, self.high))
        return ((coords >= low) & (coords < high)).all(1)


def checked_max_rows(max_rows: int) -> int:
    return checks.integer("max_rows", max_rows, 1, _FAR)


def tiles(
    coords: Tensor, reach: Reach, max_rows: int, counts: Tensor | None = None
) -> Iterator[Tile]:
    """Halve a scene, on the lattice of the coarsest stride, until each part and its halo fit.

    A part is not cut once its halo is four times as wide as itself, so it may stay above
    `max_rows`.

    Args:
        coords: Integer [N, 1 + D] rows of batch index and position.
        reach: That of the network, in the units of `coords`.
        max_rows: The most sites of a tile, with its halo.
        counts: [N], for coordinates that each stand for several sites or points.
    """
    coords = checks.tensor("coords", coords, checks.INTEGERS, "N, 1 + D").long()
    max_rows = checked_max_rows(max_rows)
    before, after, stride = (0, *reach.before), (0, *reach.after), (1, *reach.stride)
    everything = torch.arange(len(coords), device=coords.device)
    pending = [Tile((-_FAR,) * len(stride), (_FAR,) * len(stride), everything)]
    while pending:
        low, high, rows = tile = pending.pop()
        sites = coords[rows]
        inside = tile.holds(sites)
        if not len(rows) or (reach.keeps_sites and not inside.any()):
            continue
        if (len(rows) if counts is None else counts[rows].sum()) <= max_rows:
            yield tile
            continue
        # For each axis, the first and last cells of the lattice that hold sites of this box.
        ends = zip(*(end.tolist() for end in sites.aminmax(dim=0)), low, high, stride, strict=True)
        spans = [(max(a, lo) // step, min(b, hi - 1) // step) for a, b, lo, hi, step in ends]
        widths = [
            (last - first + 1) * step / (b + a + 1e-9) if last > first else 0
            for (first, last), step, b, a in zip(spans, stride, before, after, strict=True)
        ]
        if max(widths) < 1 / 4:
            yield tile
            continue
        axis = widths.index(max(widths))
        along, (first, last) = sites[:, axis], spans[axis]
        middle = _median(along, None if counts is None else counts[rows])
        cut = min(max(round(middle / stride[axis]), first + 1), last) * stride[axis]
        pending.append(Tile(_with(low, axis, cut), high, rows[along >= cut - before[axis]]))
        pending.append(Tile(low, _with(high, axis, cut), rows[along < cut + after[axis]]))


def _median(values: Tensor, counts: Tensor | None) -> int:
    if counts is None:
        return int(values.median())
    values, order = values.sort()
    totals = counts[order].cumsum(0)
    return int(values[torch.searchsorted(totals, totals[-1] // 2)])


def _with(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
