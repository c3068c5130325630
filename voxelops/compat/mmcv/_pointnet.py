"""Sampling, neighbours, grouping and pooling. Features are [B, C, N], and indices int32."""

import torch
from torch import Tensor, nn

import voxelops
from voxelops._ops import stacked
from voxelops._ops.maps import Sizes
from voxelops._runtime import checks
from voxelops.compat import _pointnet, _roi
from voxelops.compat._extension import Applied
from voxelops.compat._pointnet import three_nn as three_nn
from voxelops.compat.mmcv._boxes import centred


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """[B, num_points], from the first point on, and with the ties of mmcv's kernel."""
    return _pointnet.sample(points_xyz, num_points)


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """`furthest_point_sample` by a [B, N, N] matrix of distances."""
    return _pointnet.sample(points_dist, num_points, precomputed=True)


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """The first hits by index. With counts the clouds are stacked, and have no inner radius."""
    if not min_radius < max_radius:
        raise ValueError(f"min_radius must be below max_radius, {max_radius}, got {min_radius}")
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        return _pointnet.ball(xyz, center_xyz, max_radius, sample_num, min_radius)
    stacks = xyz, xyz_batch_cnt, center_xyz, center_xyz_batch_cnt
    return _pointnet.ball_stack(*stacks, max_radius, sample_num)


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """[B, k, M]."""
    clouds = xyz, xyz if center_xyz is None else center_xyz
    points, queries = (cloud.transpose(1, 2) if transposed else cloud for cloud in clouds)
    return _pointnet.nearest(queries, points, k)[1].transpose(1, 2).contiguous()


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """[B, C, M, K], or with counts [M, C, K] from stacked [N, C] features."""
    if features_batch_cnt is None or indices_batch_cnt is None:
        return _pointnet.group(features, indices)
    return _pointnet.group_stack(features, features_batch_cnt, indices, indices_batch_cnt)


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """The weighted sums of [B, N, 3] points, as [B, C, N]. The weights get no gradient."""
    return _pointnet.blend(features, indices, weight)


def assign_score_withk(
    scores: Tensor,
    point_features: Tensor,
    center_features: Tensor,
    knn_idx: Tensor,
    aggregate: str = "sum",
) -> Tensor:
    """[B, O, N1, K]: the M scores times a neighbour's features less neighbour 0's centre features.

    As in mmcv, `aggregate` changes nothing.
    """
    checks.choice("aggregate", aggregate, ("sum", "avg", "max"))
    scores = checks.tensor("scores", scores, checks.FLOATS, "B, N1, K, M")
    point_features = checks.tensor("point_features", point_features, checks.FLOATS, "B, N0, M, O")
    knn_idx = checks.tensor("knn_idx", knn_idx, checks.INTEGERS, "B, N1, K")
    _, size, kernels, _ = point_features.shape
    absent = (knn_idx < 0) | (knn_idx >= size)
    points = knn_idx.int().masked_fill(absent, -1)
    steps = torch.arange(kernels, dtype=torch.int32, device=knn_idx.device)

    def blended(features: Tensor, at: Tensor) -> Tensor:
        rows = steps.add(at.flatten(1)[..., None], alpha=kernels)
        return stacked.blend_channels(features.flatten(1, 2), rows, scores.flatten(1, 2))

    own = blended(center_features, torch.where(absent, -1, points[..., :1]))
    return blended(point_features, points).sub_(own).view(*own.shape[:2], *knn_idx.shape[1:])


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The squared distance from each point to the other cloud, both ways, then the indices."""
    there, ahead = voxelops.knn(xyz2, xyz1, 1, squared=True)
    back, behind = voxelops.knn(xyz1, xyz2, 1, squared=True)
    return there[..., 0], back[..., 0], ahead[..., 0].int(), behind[..., 0].int()


RoIAwarePool3dFunction = Applied(lambda rois, *rest: _roi.pool_cells(centred(rois), *rest))
RoIPointPool3dFunction = Applied(
    lambda points, features, boxes, count=512: _roi.pool_points(
        points, features, centred(boxes.reshape(len(points), -1, 7)), count
    )
)


class RoIAwarePool3d(nn.Module):
    """The maximum or mean of the points in each cell of each box, whose z is its bottom."""

    def __init__(self, out_size: Sizes, max_pts_per_voxel: int = 128, mode: str = "max") -> None:
        super().__init__()
        checks.choice("mode", mode, ("max", "avg"))
        self.out_size, self.max_pts_per_voxel = out_size, max_pts_per_voxel
        self.mode = int(mode == "avg")

    def forward(self, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        options = self.out_size, self.max_pts_per_voxel, self.mode
        return _roi.pool_cells(centred(rois), pts, pts_feature, *options)


class RoIPointPool3d(nn.Module):
    """The first points in each box, whose z is its bottom, and a flag for each empty box."""

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        return _roi.pool_points(points, point_features, centred(boxes3d), self.num_sampled_points)
