"""The searches and grids of `torch_cluster`. A `batch` gives each row's cloud, in rising order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops._runtime import checks

__all__ = ["fps", "grid_cluster", "knn", "radius"]


def _matrix(name: str, points: Tensor) -> Tensor:
    points = checks.row_tensor(name, points, checks.FLOATS).detach()
    return points[:, None] if points.ndim == 1 else points.flatten(1)


def _offsets(clouds: int | None, *parts: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """Of rows and their batch, which None makes one cloud."""
    batches = [
        rows.new_zeros(len(rows), dtype=torch.int64) if b is None else b for rows, b in parts
    ]
    for batch, (rows, _) in zip(batches, parts, strict=True):
        checks.same_rows("batch", batch, len(rows), "its points")
    if clouds is None:
        clouds = 1 + max((int(batch[-1]) for batch in batches if len(batch)), default=0)
    numbers = torch.arange(clouds + 1, device=batches[0].device)
    return [torch.searchsorted(batch.contiguous(), numbers) for batch in batches]


def _ragged(clouds: int | None, *parts: tuple[Tensor, Tensor | None]) -> dict[str, Any]:
    return dict(zip(("offsets", "query_offsets"), _offsets(clouds, *parts), strict=True))


def _edges(rows: Tensor) -> Tensor:
    found = rows >= 0
    return torch.stack([found.nonzero()[:, 0], rows[found]])


# torch_geometric looks for "batch_size" in this docstring.
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """[2, E] rows of y and of x, nearest first. `batch_size` saves a wait for the device."""
    x, y = _matrix("x", x), _matrix("y", y)
    if cosine:
        x, y = torch.nn.functional.normalize(x), torch.nn.functional.normalize(y)
    return _edges(voxelops.knn(x, y, k, **_ragged(batch_size, (x, batch_x), (y, batch_y)))[1])


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """[2, E] rows of y and of x: the first by index that are strictly within `r`."""
    x, y = _matrix("x", x), _matrix("y", y)
    batch = _ragged(batch_size, (x, batch_x), (y, batch_y))
    rows = voxelops.ball_query(x, y, r, max_num_neighbors + bool(ignore_same_index), **batch)
    if ignore_same_index:
        rows[rows == torch.arange(len(y), device=y.device)[:, None]] = -1
        rows[(rows >= 0).cumsum(1) > max_num_neighbors] = -1
    return _edges(rows)


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """The rows of `ratio` (a half) of each cloud, rounded up."""
    src = _matrix("src", src)
    bounds = _offsets(batch_size, (src, batch))[0] if ptr is None else ptr
    offsets = torch.as_tensor(bounds, device=src.device)
    sizes = offsets.diff()
    share = torch.as_tensor(0.5 if ratio is None else ratio, device=src.device)
    counts = (sizes * share.to(torch.promote_types(src.dtype, torch.float32))).ceil().long()
    start = (torch.rand(len(sizes), device=src.device) * sizes).long() if random_start else 0
    return voxelops.farthest_points(src, counts, offsets=offsets, start=start)


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Each point's cell, the first axis fastest. The bounds default to those of the points."""
    pos = pos.detach().reshape(len(pos), -1 if len(pos) else size.numel())
    if len(pos) == 0:
        return pos.new_zeros(0, dtype=torch.int64)
    start, end = pos.amin(0) if start is None else start, pos.amax(0) if end is None else end
    sides = ((end - start) / size).long() + 1
    strides = torch.nn.functional.pad(sides.cumprod(0)[:-1], (1, 0), value=1)
    return ((pos - start).div(size).long() * strides).sum(1)
