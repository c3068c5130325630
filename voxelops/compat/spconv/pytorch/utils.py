"""Voxelizing with spconv's arguments and results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops import VoxelGrid, gather, voxelize


class PointToVoxel:
    """Results are on the points' device, whatever `device` says."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self._grid = grid = VoxelGrid(vsize_xyz, coors_range_xyz)
        self.ndim, self.device = grid.ndim, torch.device(device)
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        # spconv lists these with the slowest axis first.
        self.grid_size, self.vsize = list(grid.shape), list(grid.voxel_size[::-1])
        limits = grid.point_range
        self.coors_range = [*limits[: grid.ndim][::-1], *limits[grid.ndim :][::-1]]

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The voxels, their (z, y, x) indices and their counts."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also each point's voxel, or -1."""
        limits = self.max_num_points_per_voxel, self.max_num_voxels
        with torch.no_grad():
            voxels = voxelize(pc, self._grid, *limits, fill="mean" if empty_mean else "zero")
        return voxels.features, voxels.coords[:, 1:].contiguous(), voxels.counts, voxels.point_voxel


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's voxel's features, or `invalid_value` for a point without one."""
    return gather(seg_res_features, pc_voxel_id.to(seg_res_features.device), invalid_value)
