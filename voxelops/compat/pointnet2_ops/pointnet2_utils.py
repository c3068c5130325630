"""Sampling and grouping. Points are [B, N, 3], features [B, C, N], and indices int32."""

import torch
from torch import Tensor, nn

import voxelops
from voxelops._ops.scatter import ordered_sum
from voxelops._runtime import checks
from voxelops.compat import _pointnet
from voxelops.compat._extension import Applied

_BLOCK = 512


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """[B, npoint], from the first point on. No later sample has a squared norm of 0.001 or less."""
    xyz = checks.tensor("xyz", xyz, checks.FLOATS, "B, N, 3").detach()
    places = torch.arange(xyz.shape[1], device=xyz.device)
    skipped = ordered_sum(xyz.square(), 2) <= 1e-3
    ranks = _pointnet.tie_ranks(places, _BLOCK).masked_fill(skipped, _pointnet.BLOCK)
    cloud = xyz.masked_fill((skipped & (places > 0))[..., None], torch.nan)
    rows, gaps = voxelops.farthest_points(cloud, npoint, ranks=ranks, return_distances=True)
    # Once no point is at any distance, the winner of every tie repeats.
    return torch.where(gaps == 0, ranks.argmin(1, keepdim=True), rows).int()


ball_query, three_nn = _pointnet.ball_query, _pointnet.three_nn
gather_operation = grouping_operation = _pointnet.group
three_interpolate = _pointnet.blend

FurthestPointSampling, BallQuery = Applied(furthest_point_sample), Applied(ball_query)
GatherOperation = GroupingOperation = Applied(grouping_operation)
ThreeNN, ThreeInterpolate = Applied(three_nn), Applied(three_interpolate)


class QueryAndGroup(nn.Module):
    """[B, 3 + C, M, nsample]: each ball's positions about its centre, then its features."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise ValueError("features must be given when use_xyz is off, got None")
        rows = ball_query(self.radius, self.nsample, xyz, new_xyz)
        parts = [grouping_operation(xyz.mT, rows) - new_xyz.mT[..., None]] if self.use_xyz else []
        if features is not None:
            parts.append(grouping_operation(features, rows))
        return torch.cat(parts, 1)


class GroupAll(nn.Module):
    """[B, 3 + C, 1, N]: the whole cloud as one group."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        if features is None:
            return xyz.mT[:, :, None]
        return (torch.cat([xyz.mT, features], 1) if self.use_xyz else features)[:, :, None]
