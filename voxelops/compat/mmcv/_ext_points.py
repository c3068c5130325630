"""The point ops of `mmcv._ext`, for code that calls it directly. Sizes follow from the tensors."""

from typing import Any

from torch import Tensor

import voxelops
from voxelops.compat import _pointnet, _roi, mmcv
from voxelops.compat._extension import Functions, add_gradient, gradients
from voxelops.compat.mmcv._boxes import centred

FUNCTIONS = Functions(roiaware_pool3d_backward=_roi.add_cell_gradients)
_op = FUNCTIONS.add


@_op
def furthest_point_sampling_forward(xyz: Tensor, _: Tensor, idx: Tensor, **_sizes: int) -> None:
    idx.copy_(_pointnet.sample(xyz, idx.shape[1]))


@_op
def furthest_point_sampling_with_dist_forward(
    distances: Tensor, _: Tensor, idx: Tensor, **_sizes: int
) -> None:
    idx.copy_(_pointnet.sample(distances, idx.shape[1], precomputed=True))


@_op
def ball_query_forward(
    centres: Tensor, xyz: Tensor, idx: Tensor, *, min_radius: float, max_radius: float, **_: int
) -> None:
    idx.copy_(_pointnet.ball(xyz, centres, max_radius, idx.shape[2], min_radius))


@_op
def stack_ball_query_forward(*tensors: Tensor, max_radius: float, nsample: int) -> None:
    centres, centre_counts, xyz, counts, idx = tensors
    idx.copy_(_pointnet.ball_stack(xyz, counts, centres, centre_counts, max_radius, nsample))


@_op
def knn_forward(xyz: Tensor, centres: Tensor, idx: Tensor, dist2: Tensor, **_sizes: int) -> None:
    squares, rows = _pointnet.nearest(xyz, centres, idx.shape[2])
    idx.copy_(rows)
    dist2.copy_(squares.clamp(max=1e10))


@_op
def three_nn_forward(target: Tensor, source: Tensor, dist2: Tensor, idx: Tensor, **_: int) -> None:
    squares, rows = _pointnet.nearest(source, target, 3)
    idx.copy_(rows)
    dist2.copy_(squares)


@_op
def group_points_forward(features: Tensor, idx: Tensor, out: Tensor, *_: int, **_n: int) -> None:
    out.copy_(_pointnet.group(features, idx))


@_op
def group_points_backward(grad: Tensor, idx: Tensor, total: Tensor, *_: int, **_n: int) -> None:
    add_gradient(total, lambda x: _pointnet.group(x, idx), grad)


FUNCTIONS["gather_points_forward"] = FUNCTIONS["group_points_forward"]
FUNCTIONS["gather_points_backward"] = FUNCTIONS["group_points_backward"]


@_op
def stack_group_points_forward(*tensors: Tensor, **_sizes: int) -> None:
    *inputs, out = tensors
    out.copy_(_pointnet.group_stack(*inputs))


@_op
def stack_group_points_backward(*tensors: Tensor, **_sizes: int) -> None:
    grad, idx, index_counts, counts, total = tensors
    add_gradient(total, lambda x: _pointnet.group_stack(x, counts, idx, index_counts), grad)


@_op
def three_interpolate_forward(x: Tensor, idx: Tensor, w: Tensor, out: Tensor, **_: int) -> None:
    out.copy_(_pointnet.blend(x, idx, w))


@_op
def three_interpolate_backward(
    grad: Tensor, idx: Tensor, weight: Tensor, total: Tensor, **_sizes: int
) -> None:
    add_gradient(total, lambda x: _pointnet.blend(x, idx, weight), grad)


@_op
def assign_score_withk_forward(*tensors: Tensor, **_sizes: int) -> None:
    points, centres, scores, idx, out = tensors
    out.copy_(mmcv.assign_score_withk(scores, points, centres, idx))


@_op
def assign_score_withk_backward(*tensors: Tensor, **_sizes: int) -> None:
    grad, points, centres, scores, idx, *totals = tensors
    found = gradients(
        lambda p, c, s: mmcv.assign_score_withk(s, p, c, idx), grad, points, centres, scores
    )
    for total, grad in zip(totals, found, strict=True):
        total.add_(grad)


@_op
def chamfer_distance_forward(a: Tensor, b: Tensor, *outs: Tensor) -> None:
    for out, values in zip(outs, mmcv.chamfer_distance(a, b), strict=True):
        out.copy_(values)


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
def roiaware_pool3d_forward(rois: Tensor, *tensors: Tensor, pool_method: int) -> None:
    points, features, argmax, lists, pooled = tensors
    _roi.fill_cells(centred(rois), points, features, argmax, lists, pooled, pool_method)


@_op
def roipoint_pool3d_forward(
    xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, empty: Tensor
) -> None:
    found, flags = _roi.pool_points(xyz, features, centred(boxes), pooled.shape[2])
    pooled.copy_(found)
    empty.copy_(flags)
