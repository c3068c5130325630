"""`pointnet2_stack_cuda`, with voxel query and vector pooling."""

from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops import _kernels
from voxelops._runtime import checks
from voxelops.compat import _pointnet
from voxelops.compat._extension import Functions, adding_gradient, filling

FUNCTIONS = Functions(
    farthest_point_sampling_wrapper=_pointnet.fill_samples,
    group_points_grad_wrapper=_pointnet.add_group_stack_gradient,
    group_points_wrapper=filling(_pointnet.group_stack),
    three_interpolate_grad_wrapper=adding_gradient(_pointnet.blend_stack),
    three_interpolate_wrapper=filling(_pointnet.blend_stack),
    three_nn_wrapper=filling(_pointnet.nearest_stack, 2),
)
_MOST_LISTED = 1000
grouping_operation = _pointnet.group_stack
three_interpolate = _pointnet.blend_stack


@FUNCTIONS.add
def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, _temp: Tensor, sizes: Tensor, idx: Tensor, counts: Tensor
) -> None:
    idx.copy_(_pointnet.sample_stack(xyz, sizes, counts))


@FUNCTIONS.add
def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, k, centres, centre_counts, xyz, counts, idx = arguments
    idx.copy_(_pointnet.ball_stack(xyz, counts, centres, centre_counts, radius, k))


def _positions(points: Tensor) -> Tensor:
    return checks.tensor("points", points, checks.FLOATS).detach().float()


@FUNCTIONS.add
def voxel_query_wrapper(*arguments: Any) -> None:
    """The first hit pads a short row. An empty one is -1, then zeros."""
    k, radius, *reach, centres, xyz, coords, table, idx = arguments[4:]
    rows = _kernels.voxel_query(
        _positions(xyz), _positions(centres), coords, table, reach, radius, k
    )
    torch.where(rows < 0, rows[:, :1].clamp(min=0), rows, out=idx)
    idx[:, :1] = rows[:, :1]


def _local(
    stacks: Any, radius: float, shape: int, limit: int, grid: Any = (1, 1, 1), first: bool = False
) -> tuple[Tensor, Tensor]:
    """Shape 1 is a ball, and any other a cube."""
    xyz, counts, centres, centre_counts = stacks
    offsets, centre_offsets = _pointnet.offsets_of(counts), _pointnet.offsets_of(centre_counts)
    clouds = _positions(xyz), offsets, _positions(centres), centre_offsets
    return _kernels.local_points(*clouds, radius, shape == 1, limit, grid, first)


@FUNCTIONS.add
def query_stacked_local_neighbor_idxs_wrapper_stack(*arguments: Any) -> None:
    """`total` tells the caller to come back with a longer list."""
    *stacks, listed, spans, total, _mean_length, radius, k, shape = arguments
    triples, starts = _local(stacks, radius, shape, k if 0 < k < _MOST_LISTED else _MOST_LISTED)
    listed[: len(triples)] = triples[: len(listed), 0]
    spans[:, 0], spans[:, 1] = starts[:-1], starts.diff()
    total.fill_(len(triples))


@FUNCTIONS.add
def query_three_nn_by_stacked_local_idxs_wrapper_stack(*arguments: Any) -> None:
    xyz, _centres, cell_centres, idx, dist2, listed, spans, *_ = arguments
    squares, rows = _kernels.nearest_listed(
        _positions(xyz), _positions(cell_centres), listed, spans
    )
    dist2.copy_(squares)
    idx.copy_(rows)


def _cells(triples: Tensor, per_centre: int) -> Tensor:
    return triples[:, 2].add(triples[:, 1].long(), alpha=per_centre)


@FUNCTIONS.add
def vector_pool_wrapper(*arguments: Any) -> int:
    """Mode 0 sums a cell's points, and mode 1 takes its first. Returns the number of triples."""
    xyz, counts, features, centres, centre_counts, out, out_xyz, sizes, triples = arguments[:9]
    *grid, radius, use_xyz, capacity, k, shape, mode = arguments[9:]
    first, limit = checks.integer("pooling_type", mode, 0, 1) == 1, k if k > 0 else len(xyz)
    found, _ = _local((xyz, counts, centres, centre_counts), radius, shape, limit, grid, first)
    if len(found) > capacity:
        return len(found)
    triples[: len(found)] = found
    rows, cells = found[:, 0].contiguous(), _cells(found, sizes.shape[1])
    sizes.view(-1).index_add_(0, cells, sizes.new_ones(1).expand(len(cells)))
    # The input's channels wrap around a cell's.
    laps = features.unflatten(1, (-1, out.shape[1] // sizes.shape[1]))
    parts = [(out, voxelops.gather(laps[:, -1] if first else laps.sum(1), rows, check=False))]
    if use_xyz:
        own = voxelops.gather(centres, found[:, 1], check=False)
        parts.append((out_xyz, voxelops.gather(xyz, rows, check=False) - own))
    for total, members in parts:
        total.copy_(voxelops.scatter(members, cells, sizes.numel(), check=False).view_as(total))
    return len(found)


@FUNCTIONS.add
def vector_pool_grad_wrapper(grad: Tensor, sizes: Tensor, triples: Tensor, total: Tensor) -> None:
    """In either mode every lap of the channels gets the gradient."""
    cells, width = _cells(triples, sizes.shape[1]), grad.shape[1] // sizes.shape[1]
    shares = voxelops.gather(grad.view(-1, width), cells)
    shares /= voxelops.gather(sizes.view(-1, 1), cells).clamp(min=1)
    sums = voxelops.scatter(shares, triples[:, 0], len(total))
    total.unflatten(1, (-1, width)).add_(sums[:, None])
