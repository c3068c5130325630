"""The native ops of LiDAR and 3D perception for PyTorch."""

from voxelops._conv import sparse_conv
from voxelops._grid import VoxelGrid
from voxelops._info import __version__, build_info
from voxelops._maps import KernelMap, kernel_map
from voxelops._pool import sparse_avg_pool, sparse_max_pool
from voxelops._voxels import Voxels, voxel_coords, voxelize

__all__ = [
    "KernelMap",
    "VoxelGrid",
    "Voxels",
    "__version__",
    "build_info",
    "kernel_map",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "voxel_coords",
    "voxelize",
]
