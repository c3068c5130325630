"""The searches of torch_cluster and pyg-lib. A `ptr` bounds the clouds; None is one cloud."""

from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops._runtime import checks
from voxelops.compat._scripting import scriptable


def _matrix(name: str, points: Tensor) -> Tensor:
    points = checks.row_tensor(name, points, checks.FLOATS).detach()
    return points[:, None] if points.ndim == 1 else points.flatten(1)


@scriptable
def cloud_bounds(batch: Tensor, rows: int, clouds: int | None) -> Tensor:
    """The `ptr` of a batch vector."""
    batch = checks.tensor("batch", batch, checks.INTEGERS, "N")
    checks.same_rows("batch", batch, rows, "its points")
    rising = torch.nn.functional.pad(batch, (1, 0))
    checks.holds(rising.diff() >= 0, "batch must be sorted, and not negative")
    count: Any = rising[-1].item() + 1 if clouds is None else clouds
    numbers = torch.arange(checks.integer("batch_size", count, 1) + 1, device=batch.device)
    return torch.searchsorted(batch.contiguous(), numbers)


def _ragged(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> dict[str, Any]:
    """The side with fewer clouds gets empty ones."""
    if ptr_x is None and ptr_y is None:
        return {}
    ptrs = [
        torch.arange(2, device=rows.device) * rows.shape[0] if ptr is None else ptr
        for rows, ptr in ((x, ptr_x), (y, ptr_y))
    ]
    bounds = torch.arange(
        torch.sym_max(2, torch.sym_max(*(p.shape[0] for p in ptrs))), device=x.device
    )
    offsets, query_offsets = (ptr[bounds.clamp(max=ptr.shape[0] - 1)] for ptr in ptrs)
    return {"offsets": offsets, "query_offsets": query_offsets}


def _edges(rows: Tensor) -> Tensor:
    queries, places = (rows >= 0).nonzero().unbind(1)
    return torch.stack([queries, rows[queries, places]])


@scriptable
def knn_edges(
    x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None, k: int, cosine: bool
) -> Tensor:
    x, y = _matrix("x", x), _matrix("y", y)
    if cosine:
        x, y = torch.nn.functional.normalize(x), torch.nn.functional.normalize(y)
    return _edges(voxelops.knn(x, y, k, **_ragged(x, y, ptr_x, ptr_y))[1])


@scriptable
def radius_edges(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None,
    ptr_y: Tensor | None,
    r: float,
    most: int,
    ignore_same_index: bool,
) -> Tensor:
    x, y = _matrix("x", x), _matrix("y", y)
    batch = _ragged(x, y, ptr_x, ptr_y)
    rows = voxelops.ball_query(x, y, r, most + bool(ignore_same_index), **batch)
    if ignore_same_index:
        rows.masked_fill_(rows == torch.arange(y.shape[0], device=y.device)[:, None], -1)
        rows.masked_fill_((rows >= 0).cumsum(1) > most, -1)
    return _edges(rows)


@scriptable
def nearest_rows(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    x, y = _matrix("x", x), _matrix("y", y)
    rows = voxelops.knn(y, x, 1, **_ragged(y, x, ptr_y, ptr_x))[1][:, 0]
    checks.holds(rows >= 0, "each point of x must be finite, and have a point of y in its cloud")
    return rows


@scriptable
def sampled_rows(src: Tensor, ptr: Tensor | None, ratio: Tensor, random_start: bool) -> Tensor:
    """The product of a cloud's size and `ratio` is rounded to the ratio's dtype, and then up."""
    src = _matrix("src", src)
    whole = torch.arange(2, device=src.device) * src.shape[0]
    offsets = whole if ptr is None else ptr.to(src.device)
    sizes = offsets.diff()
    counts = (sizes * ratio.to(src.device)).ceil().long()
    start = (torch.rand(sizes.shape, device=src.device) * sizes).long() if random_start else 0
    return voxelops.farthest_points(src, counts, offsets=offsets, start=start)
