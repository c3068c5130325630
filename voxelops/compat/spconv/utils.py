"""The voxel generators that work on `cumm.tensorview` tensors, in data loaders."""

from collections.abc import Sequence
from typing import Any

from voxelops.compat import tensorview as tv
from voxelops.compat._core import checks
from voxelops.compat.spconv.pytorch.utils import PointToVoxel


class _Point2Voxel:
    """`PointToVoxel` on tensorview tensors."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self._generator = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.grid_size = self._generator.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[tv.Tensor, ...]:
        """The voxels, their (z, y, x) indices and their counts."""
        return self._run(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tv.Tensor, ...]:
        return self._run(points, empty_mean=True)

    def _run(self, points: Any, empty_mean: bool) -> tuple[tv.Tensor, ...]:
        results = self._generator(
            checks.tensor("points", points.numpy_view()), empty_mean=empty_mean
        )
        return tuple(tv.from_numpy(result.numpy()) for result in results)


# `vsize_xyz` gives the number of axes.
Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU3d = Point2VoxelCPU4d = _Point2Voxel
