"""Voxelizing, scattering and gathering. mmcv's coordinates have no batch column."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import voxelops


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """(voxels, coordinates, counts), or each point's coordinates if either limit is -1."""
    grid = voxelops.VoxelGrid(voxel_size, coors_range)
    if -1 in (max_points, max_voxels):
        return voxelops.voxel_coords(points, grid)[:, 1:].contiguous()
    voxels = voxelops.voxelize(points, grid, max_points, max_voxels)
    return voxels.features, voxels.coords[:, 1:].contiguous(), voxels.counts


class Voxelization(nn.Module):
    """`voxelization` as a layer. `max_voxels` may be a pair, for training and for testing."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: Sequence[int] | int = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.max_num_points, self.deterministic = max_num_points, deterministic
        self.max_voxels = (
            tuple(max_voxels) if isinstance(max_voxels, Sequence) else (max_voxels,) * 2
        )
        self.grid_size = torch.tensor(voxelops.VoxelGrid(voxel_size, point_cloud_range).shape[::-1])
        self.pcd_shape = [1, self.grid_size[1], self.grid_size[0]]

    def forward(self, input: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        limit = self.max_voxels[0 if self.training else 1]
        return voxelization(
            input, self.voxel_size, self.point_cloud_range, self.max_num_points, limit
        )

    def extra_repr(self) -> str:
        names = ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """The features reduced over equal coordinates, and those coordinates."""
    return voxelops.dynamic_scatter(feats, coors, reduce_type, drop_negative=True)


class DynamicScatter(nn.Module):
    """The mean or maximum of each voxel's points, sorted by coordinate, batch column included."""

    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.average_points = average_points

    def forward(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    forward_single = forward

    def extra_repr(self) -> str:
        return f"average_points={self.average_points}"


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """[B, C, N] features at [B, M] points."""
    return voxelops.gather_points(features, indices)
