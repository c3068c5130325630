"""The point ops of `mmcv._ext`, for code that calls it directly. Sizes follow from the tensors."""

from functools import partial
from typing import Any

from torch import Tensor

import voxelops
from voxelops.compat import _pointnet, _roi, mmcv
from voxelops.compat._extension import Functions, adding_gradient, filling, gradients, tensors
from voxelops.compat.mmcv._boxes import centred

FUNCTIONS = Functions(
    assign_score_withk_forward=filling(lambda p, c, s, idx: mmcv.assign_score_withk(s, p, c, idx)),
    chamfer_distance_forward=filling(mmcv.chamfer_distance, 4),
    furthest_point_sampling_forward=_pointnet.fill_samples,
    furthest_point_sampling_with_dist_forward=partial(_pointnet.fill_samples, precomputed=True),
    gather_points_backward=adding_gradient(_pointnet.group),
    gather_points_forward=filling(_pointnet.group),
    group_points_backward=adding_gradient(_pointnet.group),
    group_points_forward=filling(_pointnet.group),
    roiaware_pool3d_backward=_roi.add_cell_gradients,
    stack_group_points_backward=_pointnet.add_group_stack_gradient,
    stack_group_points_forward=filling(_pointnet.group_stack),
    three_interpolate_backward=adding_gradient(_pointnet.blend),
    three_interpolate_forward=filling(_pointnet.blend),
    three_nn_forward=filling(_pointnet.nearest, 2),
)
_op = FUNCTIONS.add


@_op
def ball_query_forward(
    centres: Tensor, xyz: Tensor, idx: Tensor, *, min_radius: float, max_radius: float, **_: int
) -> None:
    idx.copy_(_pointnet.ball(xyz, centres, max_radius, idx.shape[2], min_radius))


@_op
def stack_ball_query_forward(*arguments: Tensor, max_radius: float, nsample: int) -> None:
    centres, centre_counts, xyz, counts, idx = arguments
    idx.copy_(_pointnet.ball_stack(xyz, counts, centres, centre_counts, max_radius, nsample))


@_op
def knn_forward(*arguments: Any, **_sizes: int) -> None:
    xyz, centres, idx, dist2 = tensors(arguments)
    squares, rows = _pointnet.nearest(centres, xyz, idx.shape[2])
    idx.copy_(rows)
    dist2.copy_(squares.clamp(max=1e10))


@_op
def assign_score_withk_backward(*arguments: Any, **_sizes: int) -> None:
    grad, points, centres, scores, idx, *totals = tensors(arguments)
    found = gradients(
        lambda p, c, s: mmcv.assign_score_withk(s, p, c, idx), grad, points, centres, scores
    )
    for total, grad in zip(totals, found, strict=True):
        total.add_(grad)


@_op
def chamfer_distance_backward(
    a: Tensor, b: Tensor, ahead: Tensor, behind: Tensor, *rest: Any
) -> None:
    def squares(a: Tensor, b: Tensor) -> list[Tensor]:
        ways = (a, b, ahead), (b, a, behind)
        return [(p - voxelops.group_points(q, at)).square().sum(-1) for p, q, at in ways]

    for total, grad in zip(rest[2:], gradients(squares, rest[:2], a, b), strict=True):
        total.add_(grad)


@_op
def roiaware_pool3d_forward(rois: Tensor, *arguments: Tensor, pool_method: int) -> None:
    points, features, argmax, lists, pooled = arguments
    _roi.fill_cells(centred(rois), points, features, argmax, lists, pooled, pool_method)


@_op
def roipoint_pool3d_forward(xyz: Tensor, boxes: Tensor, *others: Any) -> None:
    _roi.fill_points(xyz, centred(boxes), *others)
