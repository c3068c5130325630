"""The PointNet++ rules that mmcv, OpenPCDet and Pointcept share. Indices are int32.

A batch has points [B, N, 3] and features [B, C, N]. A stack has rows, and a count for each cloud.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import voxelops
from voxelops._ops import stacked
from voxelops._ops.scatter import checked_index
from voxelops._runtime import checks
from voxelops.compat._extension import adding_gradient, tensors

BLOCK = 1024
_BITS_REVERSED = np.array([int(f"{i:010b}"[::-1], 2) for i in range(BLOCK)], np.int32)


def tie_ranks(places: Tensor, block: int = BLOCK) -> Tensor:
    """The order in which the peers' reduction over a block settles ties, by place in a cloud.

    They give a small cloud a smaller block, which leads to the same order.
    """
    return torch.from_numpy(_BITS_REVERSED).to(places.device).index_select(0, places & block - 1)


def sample(points: Tensor, count: int, precomputed: bool = False) -> Tensor:
    """[B, count]. Once no point is at any distance, the first repeats."""
    points = checks.tensor("points", points, checks.FLOATS, "B, N, D")
    ranks = tie_ranks(torch.arange(points.shape[1], device=points.device)).expand(points.shape[:2])
    rows, gaps = voxelops.farthest_points(
        points, count, ranks=ranks, precomputed=precomputed, return_distances=True
    )
    return rows.masked_fill_(gaps == 0, 0).int()


def fill_samples(*arguments: Any, precomputed: bool = False, **_sizes: int) -> None:
    points, *_, idx = tensors(arguments)
    idx.copy_(sample(points, idx.shape[1], precomputed))


def sample_stack(points: Tensor, sizes: Tensor, counts: Tensor) -> Tensor:
    """Rows of the whole stack, flat."""
    offsets, sampled = (offsets_of(values).to(points.device) for values in (sizes, counts))
    places = torch.arange(points.shape[0], device=points.device)
    ranks = tie_ranks(places - _first_rows(offsets, offsets, points.shape[0])[:, 0])
    rows, gaps = voxelops.farthest_points(
        points, counts, offsets=offsets, ranks=ranks, return_distances=True
    )
    return torch.where(gaps == 0, _first_rows(offsets, sampled, rows.shape[0])[:, 0], rows.int())


def offsets_of(counts: Tensor) -> Tensor:
    counts = checks.tensor("the counts of a stack", counts, checks.INTEGERS, "B")
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def ragged(counts: Tensor, query_counts: Tensor) -> dict[str, Any]:
    return {"offsets": offsets_of(counts), "query_offsets": offsets_of(query_counts)}


def _first_rows(offsets: Tensor, query_offsets: Tensor, queries: int) -> Tensor:
    """int32 [M, 1]: where each query's cloud begins."""
    checks.same_rows("the queries' counts", query_offsets[1:], offsets.shape[0] - 1, "the points'")
    rows = torch.arange(queries, device=offsets.device)
    return offsets.int()[torch.bucketize(rows, query_offsets[1:], right=True), None]


def ball(points: Tensor, queries: Tensor, radius: float, k: int, inner: float = 0) -> Tensor:
    """[B, M, k]. The first hit pads a short row, and an empty one is zeros."""
    rows = voxelops.ball_query(
        points, queries, radius, k, min_radius=inner, include_center=True
    ).int()
    return rows.clamp_(min=rows[..., :1].clamp(min=0))  # hits rise


def ball_stack(
    points: Tensor, counts: Tensor, queries: Tensor, query_counts: Tensor, radius: float, k: int
) -> Tensor:
    """[M, k], counted within each cloud. An empty row is -1, then zeros."""
    batch = ragged(counts, query_counts)
    rows = voxelops.ball_query(points, queries, radius, k, **batch).int()
    first = rows.sub_(_first_rows(**batch, queries=rows.shape[0]))[:, :1].clamp(min=-1)
    rows.clamp_(min=first.clamp(min=0))
    rows[:, :1] = first
    return rows


def group(features: Tensor, indices: Tensor) -> Tensor:
    """[B, C, N] at [B, M] or [B, M, K] gives [B, C, M] or [B, C, M, K]."""
    indices = checks.row_tensor("indices", indices, checks.INTEGERS)
    features = checks.tensor("features", features, axes="B, C, N")
    rows = checked_index(indices.flatten(1), features.shape[2], least=0)
    found = voxelops.gather_points(features, rows, check=False)
    return found.view(*found.shape[:2], *indices.shape[1:])


def group_stack(features: Tensor, counts: Tensor, indices: Tensor, index_counts: Tensor) -> Tensor:
    """[N, C] at [M, K], counted within each cloud, gives [M, C, K]. Past a cloud are zeros."""
    offsets, groups = offsets_of(counts), offsets_of(index_counts)
    rows = indices + _first_rows(offsets, groups, indices.shape[0])
    ends = _first_rows(offsets.roll(-1), groups, indices.shape[0])
    return stacked.group_channels(features, rows.masked_fill_(rows >= ends, -1))


add_group_stack_gradient = adding_gradient(
    lambda x, indices, index_counts, counts: group_stack(x, counts, indices, index_counts)
)


def nearest(queries: Tensor, points: Tensor, k: int = 3) -> tuple[Tensor, Tensor]:
    """Squared distances and indices, [B, M, k]. A missing one is the first point, at infinity."""
    squares, rows = voxelops.knn(points.detach(), queries.detach(), k, squared=True)
    return squares, rows.int().clamp_(min=0)


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices, [B, N, 3], of the sources nearest to each target."""
    squares, rows = nearest(target, source)
    return squares.sqrt_(), rows


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """`ball`, with the arguments of PointNet++'s own wrapper."""
    return ball(xyz, new_xyz, radius, nsample)


def nearest_stack(
    queries: Tensor, query_counts: Tensor, points: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """`nearest` for three, as rows of the whole stack."""
    batch = ragged(counts, query_counts)
    squares, rows = voxelops.knn(points.detach(), queries.detach(), 3, squared=True, **batch)
    return squares, rows.int().clamp_(min=_first_rows(**batch, queries=rows.shape[0]))


def blend(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """[B, C, N] at [B, M, 3] gives the weighted sums, [B, C, M]. The weights get no gradient."""
    features = checks.tensor("features", features, checks.FLOATS, "B, C, N")
    rows = checked_index(indices, features.shape[2])
    return stacked.blend_channels(features.mT, rows, weight.detach())


def blend_stack(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """[N, C] at [M, 3] gives [M, C]."""
    features = checks.tensor("features", features, checks.FLOATS, "N, C")
    rows = checked_index(indices, features.shape[0])
    return voxelops.group_points(features, rows, weights=weight.detach(), check=False)
