"""The compiled voxelizer of an early mmdetection3d, which mmcv and many forks carry."""

from collections.abc import Sequence

from torch import Tensor

import voxelops
from voxelops.compat._extension import Functions

FUNCTIONS = Functions()


@FUNCTIONS.add
def hard_voxelize(
    points: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> int:
    """Returns the number of voxels. Their coordinates are in z, y, x order."""
    grid = voxelops.VoxelGrid(voxel_size, coors_range)
    found = voxelops.voxelize(points, grid, max_points, max_voxels)
    count = found.counts.shape[0]
    voxels[:count], coors[:count] = found.features, found.coords[:, 1:]
    num_points_per_voxel[:count] = found.counts
    return count
