"""The native ops of LiDAR and 3D perception for PyTorch."""

import importlib.util
import os

__all__ = [
    "HashTable",
    "KernelMap",
    "PointIndex",
    "SparseTensor",
    "VoxelGrid",
    "Voxels",
    "__version__",
    "ball_query",
    "bev_pool",
    "box_iou",
    "box_iou_3d",
    "box_iou_rotated",
    "build_info",
    "cat",
    "chamfer_distance",
    "collate",
    "count_bits",
    "dynamic_scatter",
    "empty_cache",
    "farthest_points",
    "freeze",
    "gather",
    "gather_points",
    "group_points",
    "interpolate",
    "io",
    "kernel_map",
    "knn",
    "models",
    "nms",
    "nms_rotated",
    "nn",
    "points_in_boxes",
    "points_to_volumes",
    "quantize",
    "roi_aware_pool",
    "roi_cells",
    "roi_point_pool",
    "scatter",
    "scatter_softmax",
    "segment_reduce",
    "serialize",
    "sort_by_key",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "tiled",
    "tiling",
    "unique_coords",
    "voxel_coords",
    "voxel_labels",
    "voxelize",
]

if not os.path.exists(os.path.join(os.path.dirname(__file__), "_kernels.py")):
    from voxelops._clone import import_installed

    import_installed()
elif not importlib.util.find_spec("torch"):
    # `library_path` also serves machines that only run exported files.
    from voxelops import onnx as onnx
else:
    from voxelops import _legacy as _legacy
    from voxelops import io, models, nn, tiling
    from voxelops import onnx as onnx
    from voxelops._ops.boxes import (
        box_iou,
        box_iou_3d,
        box_iou_rotated,
        nms,
        nms_rotated,
        points_in_boxes,
    )
    from voxelops._ops.conv import sparse_conv
    from voxelops._ops.grouping import group_points
    from voxelops._ops.hash import HashTable
    from voxelops._ops.maps import KernelMap, kernel_map
    from voxelops._ops.point_index import PointIndex
    from voxelops._ops.points import (
        ball_query,
        chamfer_distance,
        interpolate,
        knn,
    )
    from voxelops._ops.pool import sparse_avg_pool, sparse_max_pool
    from voxelops._ops.roi import bev_pool, roi_aware_pool, roi_cells, roi_point_pool
    from voxelops._ops.sampling import farthest_points
    from voxelops._ops.scatter import (
        gather,
        gather_points,
        scatter,
        scatter_softmax,
        segment_reduce,
    )
    from voxelops._ops.sort import (
        count_bits,
        dynamic_scatter,
        serialize,
        sort_by_key,
        unique_coords,
    )
    from voxelops._ops.splat import points_to_volumes
    from voxelops._ops.voxels import VoxelGrid, Voxels, voxel_coords, voxel_labels, voxelize
    from voxelops._runtime.info import __version__, build_info
    from voxelops._runtime.memory import empty_cache
    from voxelops._runtime.names import name_publicly as _name_publicly
    from voxelops.inference import freeze, quantize
    from voxelops.sparse import SparseTensor, cat, collate
    from voxelops.tiling import tiled

    _name_publicly(globals())
