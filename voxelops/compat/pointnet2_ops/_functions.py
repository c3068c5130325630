"""`pointnet2_ops._ext`. Unlike OpenPCDet's, its functions return their results."""

from collections.abc import Callable

from torch import Tensor

from voxelops.compat import _pointnet
from voxelops.compat._extension import Functions, gradients
from voxelops.compat.pointnet2_ops.pointnet2_utils import furthest_point_sample


def _adjoint(linear: Callable[[Tensor], Tensor], grad: Tensor, size: int) -> Tensor:
    return gradients(linear, grad, grad.new_zeros(*grad.shape[:2], size))[0]


def _group_grad(grad: Tensor, idx: Tensor, size: int) -> Tensor:
    return _adjoint(lambda x: _pointnet.group(x, idx), grad, size)


def _blend_grad(grad: Tensor, idx: Tensor, weight: Tensor, size: int) -> Tensor:
    return _adjoint(lambda x: _pointnet.blend(x, idx, weight), grad, size)


FUNCTIONS = Functions(
    ball_query=lambda centres, xyz, radius, k: _pointnet.ball(xyz, centres, radius, k),
    furthest_point_sampling=furthest_point_sample,
    gather_points=_pointnet.group,
    gather_points_grad=_group_grad,
    group_points=_pointnet.group,
    group_points_grad=_group_grad,
    three_interpolate=_pointnet.blend,
    three_interpolate_grad=_blend_grad,
    three_nn=lambda target, source: _pointnet.nearest(source, target, 3),
)
