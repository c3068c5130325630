"""The voxel generators that work on `cumm.tensorview` tensors, in data loaders."""

from collections.abc import Sequence
from typing import Any

from voxelops._runtime import checks
from voxelops.compat import tensorview as tv
from voxelops.compat.spconv.pytorch.utils import PointToVoxel


class _Generator:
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

    def _run(self, points: Any, empty_mean: bool) -> tuple[tv.Tensor, ...]:
        """The voxels, their (z, y, x) indices and their counts, on the points' device."""
        if isinstance(points, tv.Tensor):
            given = points._array
        else:  # cumm's own, whose host is device -1
            given = (
                points.numpy_view() if getattr(points, "device", -1) == -1 else points.cpu().numpy()
            )
        results = self._generator(checks.tensor("points", given), empty_mean=empty_mean)
        return tuple(tv.Tensor(result if result.is_cuda else result.numpy()) for result in results)


class _Point2Voxel(_Generator):
    """`PointToVoxel` on tensorview tensors."""

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[tv.Tensor, ...]:
        return self._run(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[tv.Tensor, ...]:
        return self._run(points, empty_mean=True)


class _Point2VoxelGPU(_Generator):
    """`PointToVoxel` on tensorview tensors of either device."""

    def point_to_voxel_hash(
        self, points: Any, clear_voxels: bool = True, empty_mean: bool = False, stream_int: int = 0
    ) -> tuple[tv.Tensor, ...]:
        """It runs on torch's current stream."""
        return self._run(points, empty_mean)


# `vsize_xyz` gives the number of axes.
Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU3d = Point2VoxelCPU4d = _Point2Voxel
Point2VoxelGPU1d = Point2VoxelGPU2d = Point2VoxelGPU3d = Point2VoxelGPU4d = _Point2VoxelGPU
