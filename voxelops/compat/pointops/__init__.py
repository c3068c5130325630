"""Pointcept's `pointops`. An `offset` holds the end of each cloud, and indices are int32 rows."""

from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops._ops.scatter import checked_index, ordered_sum, widened
from voxelops._runtime import checks
from voxelops.compat import _pointnet

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]

_MOST_IN_A_BALL = 2048


def _bounds(name: str, ends: Any) -> Tensor:
    return torch.nn.functional.pad(checks.tensor(name, ends, axes="B").long(), (1, 0))


def _queries(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> tuple[Tensor, dict[str, Any]]:
    """By default the points themselves; and both sides' offsets, as a search takes them."""
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    offsets, query_offsets = _bounds("offset", offset), _bounds("new_offset", new_offset)
    return new_xyz, {"offsets": offsets, "query_offsets": query_offsets}


def offset2batch(offset: Tensor) -> Tensor:
    """Each row's cloud."""
    return torch.repeat_interleave(_bounds("offset", offset).diff())


def batch2offset(batch: Tensor) -> Tensor:
    """The end of each cloud."""
    return batch.bincount().cumsum(0).int()


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """The rows of every cloud's samples, which end at `new_offset`."""
    sizes, counts = _bounds("offset", offset).diff(), _bounds("new_offset", new_offset).diff()
    return _pointnet.sample_stack(xyz, sizes, counts)


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The indices and distances, [M, nsample]. A missing one is -1, at 1e5."""
    new_xyz, batch = _queries(xyz, offset, new_xyz, new_offset)
    distances, rows = voxelops.knn(widened(xyz.detach()), new_xyz.detach(), nsample, **batch)
    return rows.int(), distances.clamp_(max=1e5)


def _ball(xyz: Tensor, new_xyz: Tensor, inner: float, outer: float, k: int, **how: Any) -> Tensor:
    if not inner < outer:
        raise ValueError(f"min_radius must be below max_radius, {outer}, got {inner}")
    return voxelops.ball_query(xyz, new_xyz, outer, k, min_radius=inner, include_center=True, **how)


def _with_distances(rows: Tensor, xyz: Tensor, new_xyz: Tensor) -> tuple[Tensor, Tensor]:
    steps = grouping2(xyz.detach(), rows) - new_xyz.detach()[:, None]
    return rows.int(), ordered_sum(steps.square(), 2).sqrt().masked_fill(rows < 0, 1e5)


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `knn_query`, for the points between the radii. Too many are thinned evenly by distance."""
    new_xyz, batch = _queries(xyz, offset, new_xyz, new_offset)
    most = max(checks.integer("nsample", nsample, 1), _MOST_IN_A_BALL)
    room = most if torch.compiler.is_compiling() else min(4 * nsample, most)
    search = xyz, new_xyz, min_radius, max_radius
    rows = _ball(*search, room, order="nearest", **batch)
    while room < most and (rows[:, -1] >= 0).any():
        rows = _ball(*search, room := min(4 * room, most), order="nearest", **batch)
    hits = (rows >= 0).sum(1, keepdim=True).clamp(min=nsample)
    places = torch.arange(nsample, device=rows.device) * hits // nsample
    return _with_distances(rows.gather(1, places), xyz, new_xyz)


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The first points between the radii, in one random order of each cloud."""
    new_xyz, batch = _queries(xyz, offset, new_xyz, new_offset)
    order = torch.randperm(xyz.shape[0], device=xyz.device)
    _, order = voxelops.sort_by_key(torch.bucketize(order, offset, right=True), order)
    places = _ball(xyz[order], new_xyz, min_radius, max_radius, nsample, order="index", **batch)
    return _with_distances(voxelops.gather(order, places, -1, check=False), xyz, new_xyz)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """[M, K, C], with zeros for -1."""
    return voxelops.gather(widened(input), checked_index(idx, input.shape[0]), check=False)


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """`grouping2`, which `with_xyz` has each neighbour's position about its centre in front."""
    if not with_xyz:
        return grouping2(feat, idx)
    groups, centres = grouping2(torch.cat([xyz, feat], 1), idx), xyz if new_xyz is None else new_xyz
    # Centres without a gradient leave that of the groups as it is, and spare autograd a copy.
    changed = groups if centres.requires_grad else groups.detach()
    changed[..., :3].addcmul_(centres[:, None], (idx >= 0)[..., None], value=-1)
    return groups


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Any = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: Any = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """The groups and their indices, which are searched for unless given."""
    if idx is None:
        idx, _ = knn_query(checks.integer("nsample", nsample), xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Any = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: Any = None,
    min_radio: float = 0,
    nsample: Any = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """`knn_query_and_group` with `ball_query` for its search."""
    if idx is None:
        idx, _ = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def query_and_group(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor,
    dilation: int = 0,
    with_feat: bool = True,
    with_xyz: bool = True,
) -> tuple[Tensor, Tensor] | Tensor:
    """Nearest neighbours, `dilation` being skipped after each, or fewer in a small cloud.

    Returns the groups and their indices, or without `with_feat` the indices alone. An index of -1
    reads the last row of all.
    """
    new_xyz = xyz if new_xyz is None else new_xyz
    if idx is None:
        reach = 1 + (nsample - 1) * (dilation + 1)
        rows, _ = knn_query(reach, xyz, offset, new_xyz, new_offset)
        last = (rows[:, 1:] >= 0).sum(1, keepdim=True).double()
        # In the peer's arithmetic, whose rounding decides between two neighbours.
        steps = last / torch.full_like(last, max(nsample - 1, 1)) - 1 + 1
        idx = rows.gather(1, (steps * torch.arange(nsample, device=rows.device)).long())
    if not with_feat:
        return idx
    return grouping(idx.masked_fill(idx == -1, xyz.shape[0] - 1), feat, xyz, new_xyz, with_xyz), idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """By inverse distance. A missing neighbour is the last row of all, at 1e5."""
    rows, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    weights = distances.add_(1e-8).reciprocal_()
    weights = weights / ordered_sum(weights, 1)[:, None]
    rows = rows.masked_fill_(rows < 0, feat.shape[0] - 1)
    return _pointnet.blend_stack(widened(feat), rows, weights)


interpolation2 = interpolation


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """[N, K, C]: each row of `input1` less its neighbours in `input2`."""
    return input1[:, None] - grouping2(input2, idx)


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """[N, C]: the weighted sum of neighbour plus `position`. The weights' channels repeat."""
    channels = torch.arange(input.shape[1], device=input.device) % weight.shape[2]
    weights = voxelops.gather(weight.movedim(2, 0), channels, check=False).movedim(0, 2)
    return ((grouping2(input, idx) + position) * weights).sum(1)


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """[M, G]: for each pair of rows, the products of query, key and `weight` [C], summed."""
    return (grouping2(query, index_target) * grouping2(key, index_refer) * weight.detach()).sum(2)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """[N, G, C]: each target's sum of its pairs' `weight` [M, G] times their values."""
    terms = weight[..., None] * grouping2(value, index_refer)
    size = value.shape[0]
    return voxelops.scatter(terms, checked_index(index_target, size), size, check=False)
