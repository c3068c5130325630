"""The LiDAR and box ops of `mmcv.ops`, with its names and signatures."""

from voxelops.compat.mmcv._boxes import (
    box_iou_rotated,
    boxes_iou3d,
    boxes_overlap_bev,
    diff_iou_rotated_2d,
    diff_iou_rotated_3d,
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from voxelops.compat.mmcv._nms import batched_nms, nms, nms3d, nms3d_normal, nms_rotated
from voxelops.compat.mmcv._points import (
    DynamicScatter,
    Voxelization,
    dynamic_scatter,
    gather_points,
    voxelization,
)

__all__ = [
    "DynamicScatter",
    "Voxelization",
    "batched_nms",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "dynamic_scatter",
    "gather_points",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "voxelization",
]
