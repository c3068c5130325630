"""`pointnet2_batch_cuda`, which older programs build as `pointnet2_cuda`."""

from functools import partial
from typing import Any

import torch

from voxelops.compat import _pointnet
from voxelops.compat._extension import Functions, adding_gradient, filling

FUNCTIONS = Functions(
    farthest_point_sampling_wrapper=_pointnet.fill_samples,
    furthest_point_sampling_wrapper=_pointnet.fill_samples,
    furthest_point_sampling_with_dist_wrapper=partial(_pointnet.fill_samples, precomputed=True),
    gather_points_grad_wrapper=adding_gradient(_pointnet.group),
    gather_points_wrapper=filling(_pointnet.group),
    group_points_grad_wrapper=adding_gradient(_pointnet.group),
    group_points_wrapper=filling(_pointnet.group),
    three_interpolate_grad_wrapper=adding_gradient(_pointnet.blend),
    three_interpolate_wrapper=filling(_pointnet.blend),
    three_nn_wrapper=filling(_pointnet.nearest, 2),
)
gather_operation = grouping_operation = _pointnet.group
three_interpolate = _pointnet.blend
farthest_point_sample = furthest_point_sample = _pointnet.sample
ball_query, three_nn = _pointnet.ball_query, _pointnet.three_nn


@FUNCTIONS.add
def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, k, centres, xyz, idx = arguments
    idx.copy_(_pointnet.ball(xyz, centres, radius, k))


@FUNCTIONS.add
def ball_query_dilated_wrapper(*arguments: Any) -> None:
    """Of forks such as IA-SSD. Without an inner radius, it lists a point at the centre twice."""
    *_, outer, inner, k, centres, xyz, idx = arguments
    rows = _pointnet.ball(xyz, centres, outer, k, inner)
    if inner == 0:
        central = (_pointnet.group(xyz.mT, rows) == centres.mT[..., None]).all(1)
        slots = torch.arange(k, device=rows.device).expand_as(rows).contiguous()
        rows = rows.gather(2, torch.searchsorted((1 + central).cumsum(2), slots, right=True))
    idx.copy_(rows)
