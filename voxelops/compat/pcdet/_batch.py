"""`pointnet2_batch_cuda`, which older programs build as `pointnet2_cuda`."""

from typing import Any

import torch
from torch import Tensor

from voxelops.compat import _pointnet
from voxelops.compat._extension import Functions, add_gradient

FUNCTIONS = Functions()
gather_operation = grouping_operation = _pointnet.group
three_interpolate = _pointnet.blend
farthest_point_sample = furthest_point_sample = _pointnet.sample
ball_query, three_nn = _pointnet.ball_query, _pointnet.three_nn


@FUNCTIONS.add
def farthest_point_sampling_wrapper(*arguments: Any) -> None:
    *_, count, xyz, _temp, idx = arguments
    idx.copy_(_pointnet.sample(xyz, count))


@FUNCTIONS.add
def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, k, centres, xyz, idx = arguments
    idx.copy_(_pointnet.ball(xyz, centres, radius, k))


@FUNCTIONS.add
def furthest_point_sampling_with_dist_wrapper(*arguments: Any) -> None:
    """Of forks such as IA-SSD, like the next."""
    *_, count, distances, _temp, idx = arguments
    idx.copy_(_pointnet.sample(distances, count, precomputed=True))


@FUNCTIONS.add
def ball_query_dilated_wrapper(*arguments: Any) -> None:
    """Without an inner radius, the peer lists a point at the centre twice."""
    *_, outer, inner, k, centres, xyz, idx = arguments
    rows = _pointnet.ball(xyz, centres, outer, k, inner)
    if inner == 0:
        central = (_pointnet.group(xyz.mT, rows) == centres.mT[..., None]).all(1)
        slots = torch.arange(k, device=rows.device).expand_as(rows).contiguous()
        rows = rows.gather(2, torch.searchsorted((1 + central).cumsum(2), slots, right=True))
    idx.copy_(rows)


@FUNCTIONS.add
def group_points_wrapper(*arguments: Any) -> None:
    *_, features, idx, out = arguments
    out.copy_(_pointnet.group(features, idx))


@FUNCTIONS.add
def group_points_grad_wrapper(*arguments: Any) -> None:
    *_, grad, idx, total = arguments
    add_gradient(total, lambda x: _pointnet.group(x, idx), grad)


FUNCTIONS["furthest_point_sampling_wrapper"] = FUNCTIONS["farthest_point_sampling_wrapper"]
FUNCTIONS["gather_points_wrapper"] = FUNCTIONS["group_points_wrapper"]
FUNCTIONS["gather_points_grad_wrapper"] = FUNCTIONS["group_points_grad_wrapper"]


@FUNCTIONS.add
def three_nn_wrapper(
    _b: int, _n: int, _m: int, target: Tensor, source: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    squares, rows = _pointnet.nearest(source, target, 3)
    dist2.copy_(squares)
    idx.copy_(rows)


@FUNCTIONS.add
def three_interpolate_wrapper(*arguments: Any) -> None:
    *_, features, idx, weight, out = arguments
    out.copy_(_pointnet.blend(features, idx, weight))


@FUNCTIONS.add
def three_interpolate_grad_wrapper(*arguments: Any) -> None:
    *_, grad, idx, weight, total = arguments
    add_gradient(total, lambda x: _pointnet.blend(x, idx, weight), grad)
