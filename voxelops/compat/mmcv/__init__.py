"""The LiDAR and box ops of `mmcv.ops`, with its names and signatures."""

from voxelops._runtime.names import name_publicly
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
from voxelops.compat.mmcv._losses import sigmoid_focal_loss, softmax_focal_loss
from voxelops.compat.mmcv._nms import (
    batched_nms,
    nms,
    nms3d,
    nms3d_normal,
    nms_match,
    nms_rotated,
    soft_nms,
)
from voxelops.compat.mmcv._pointnet import (
    RoIAwarePool3d,
    RoIPointPool3d,
    assign_score_withk,
    ball_query,
    chamfer_distance,
    furthest_point_sample,
    furthest_point_sample_with_dist,
    grouping_operation,
    knn,
    three_interpolate,
    three_nn,
)
from voxelops.compat.mmcv._points import (
    DynamicScatter,
    Voxelization,
    dynamic_scatter,
    gather_points,
    voxelization,
)

__all__ = [
    "DynamicScatter",
    "RoIAwarePool3d",
    "RoIPointPool3d",
    "Voxelization",
    "assign_score_withk",
    "ball_query",
    "batched_nms",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "chamfer_distance",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "dynamic_scatter",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "gather_points",
    "grouping_operation",
    "knn",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_match",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "sigmoid_focal_loss",
    "soft_nms",
    "softmax_focal_loss",
    "three_interpolate",
    "three_nn",
    "voxelization",
]
name_publicly(globals())
