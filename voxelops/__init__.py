"""The native ops of LiDAR and 3D perception for PyTorch."""

from voxelops import nn
from voxelops._boxes import box_iou, box_iou_3d, box_iou_rotated, points_in_boxes
from voxelops._conv import sparse_conv
from voxelops._gather_points import gather_points
from voxelops._grid import VoxelGrid
from voxelops._hash import HashTable
from voxelops._info import __version__, build_info
from voxelops._maps import KernelMap, kernel_map
from voxelops._nms import nms, nms_rotated
from voxelops._pool import sparse_avg_pool, sparse_max_pool
from voxelops._scatter import gather, scatter
from voxelops._sort import count_bits, sort_by_key
from voxelops._sparse import SparseTensor
from voxelops._unique import dynamic_scatter, unique_coords
from voxelops._volumes import points_to_volumes
from voxelops._voxels import Voxels, voxel_coords, voxelize

__all__ = [
    "HashTable",
    "KernelMap",
    "SparseTensor",
    "VoxelGrid",
    "Voxels",
    "__version__",
    "box_iou",
    "box_iou_3d",
    "box_iou_rotated",
    "build_info",
    "count_bits",
    "dynamic_scatter",
    "gather",
    "gather_points",
    "kernel_map",
    "nms",
    "nms_rotated",
    "nn",
    "points_in_boxes",
    "points_to_volumes",
    "scatter",
    "sort_by_key",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "unique_coords",
    "voxel_coords",
    "voxelize",
]
