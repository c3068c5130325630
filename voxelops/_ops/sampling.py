"""Farthest point sampling."""

from collections.abc import Sequence
from typing import Literal, overload

import numpy as np
import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.clouds import batched, checked_cloud
from voxelops._ops.scatter import widened
from voxelops._runtime import checks

Counts = int | Sequence[int] | Tensor


@overload
def farthest_points(
    points: Tensor,
    count: Counts,
    *,
    offsets: Tensor | None = None,
    start: int | Tensor = 0,
    ranks: Tensor | None = None,
    precomputed: bool = False,
    return_distances: Literal[False] = False,
) -> Tensor: ...
@overload
def farthest_points(
    points: Tensor,
    count: Counts,
    *,
    offsets: Tensor | None = None,
    start: int | Tensor = 0,
    ranks: Tensor | None = None,
    precomputed: bool = False,
    return_distances: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def farthest_points(
    points: Tensor,
    count: Counts,
    *,
    offsets: Tensor | None = None,
    start: int | Tensor = 0,
    ranks: Tensor | None = None,
    precomputed: bool = False,
    return_distances: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Indices [..., count] of points, each the farthest from those before it, and then -1.

    Args:
        points: [..., N, D].
        count: With `offsets`, it may be one for each cloud.
        offsets: [B + 1], which cuts [N, D] points into B clouds. The result is then flat.
        start: The first sample, counted within a cloud, or one for each cloud. If that point is
            missing or not finite, the first is chosen as if all were equally far.
        ranks: int32 [..., N]. Ties go to the lowest rank, and then to the lowest index.
        precomputed: `points` is a matrix [..., N, N], whose row i is measured from point i.
        return_distances: Also gives how far each sample was from those before it: infinite for the
            first, and 0 for -1. They have no gradient.

    ```python
    voxelops.farthest_points(torch.rand(2, 1000, 3), 64)  # [2, 64]
    ```
    """
    points = checked_cloud("points", points, offsets)
    rows = batched(widened(points.detach()))
    if offsets is not None:
        offsets = checks.offsets("offsets", offsets)
    clouds = rows.shape[0] if offsets is None else offsets.shape[0] - 1
    if ranks is not None:
        ranks = checks.tensor("ranks", ranks, (torch.int32,))
        checks.shaped("ranks", ranks, points.shape[:-1])
        ranks = ranks.reshape(rows.shape[:2])
    starts = None
    if isinstance(start, (Tensor, np.ndarray)) and start.ndim:
        starts = checks.tensor("start", start, checks.INTEGERS).long().flatten()
        checks.same_rows("start", starts, clouds, "the batch")
    elif first := checks.integer("start", start):
        starts = torch.full((clouds,), first, device=rows.device)

    if offsets is not None and isinstance(count, Tensor) and count.ndim:
        count = checks.tensor("count", count, checks.WHOLE, "B")
        checks.same_rows("count", count, clouds, "the batch")
        checks.holds(count >= 0, "count must not be negative")
        places = torch.nn.functional.pad(count.cumsum(0), (1, 0))
        each, total = 0, checks.integer("count", places[-1].item(), 0, checks.MAX_ROWS)
        places = places.to(rows.device)
    elif offsets is not None and (isinstance(count, Sequence) or getattr(count, "ndim", 0) > 0):
        counts = checks.integers("count", count, clouds)
        each, total, places = 0, sum(counts), _kernels.ragged_offsets(offsets, counts)
    else:
        each = checks.integer("count", count, 0, checks.MAX_ROWS)
        total, places = clouds * each, None
    shape = (*points.shape[:-2], each) if offsets is None else (total,)
    found, gaps = _kernels.farthest_points(
        rows, bool(precomputed), offsets, total, places, starts, ranks
    )
    found = found.view(shape)
    return (found, gaps.view(shape).to(points.dtype)) if return_distances else found
