"""`pointnet2_ops._ext`. Unlike OpenPCDet's, its functions return their results."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from voxelops.compat import _pointnet
from voxelops.compat._extension import Functions, gradients
from voxelops.compat.pointnet2_ops.pointnet2_utils import furthest_point_sample


def _gradient(linear: Callable[..., Tensor], grad: Tensor, *arguments: Any) -> Tensor:
    *operands, size = arguments
    return gradients(lambda x: linear(x, *operands), grad, grad.new_zeros(*grad.shape[:2], size))[0]


FUNCTIONS = Functions(
    ball_query=lambda centres, xyz, radius, k: _pointnet.ball(xyz, centres, radius, k),
    furthest_point_sampling=furthest_point_sample,
    gather_points=_pointnet.group,
    gather_points_grad=partial(_gradient, _pointnet.group),
    group_points=_pointnet.group,
    group_points_grad=partial(_gradient, _pointnet.group),
    three_interpolate=_pointnet.blend,
    three_interpolate_grad=partial(_gradient, _pointnet.blend),
    three_nn=_pointnet.nearest,
)
