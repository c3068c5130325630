"""Overlaps and containment. As in mmcv, only the `diff_` functions carry a gradient."""

import torch
from torch import Tensor

import voxelops
from voxelops._ops.boxes import checked_boxes
from voxelops._runtime import checks
from voxelops.compat._boxes import bev_overlaps


def with_heading(name: str, boxes: Tensor, clockwise: bool) -> Tensor:
    """mmcv's "clockwise" is our direction, seen in an image whose y points down."""
    boxes = checked_boxes(name, boxes, (5,))
    return boxes if clockwise else torch.cat([boxes[..., :4], -boxes[..., 4:]], -1)


@torch.no_grad()
def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """The IoU or IoF of rotated [N, 5] and [M, 5] boxes."""
    checks.choice("mode", mode, ("iou", "iof"))
    a, b = with_heading("bboxes1", bboxes1, clockwise), with_heading("bboxes2", bboxes2, clockwise)
    return voxelops.box_iou_rotated(a, b, aligned=aligned, mode=mode)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """The differentiable IoU of aligned [B, N, 5] boxes."""
    return voxelops.box_iou_rotated(box1, box2, aligned=True)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """The differentiable IoU of aligned [B, N, 7] boxes."""
    return voxelops.box_iou_3d(box3d1, box3d2, aligned=True)


@torch.no_grad()
def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU of the volumes of [N, 7] and [M, 7] boxes."""
    return voxelops.box_iou_3d(boxes_a, boxes_b)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The common areas of [N, 7] and [M, 7] boxes as seen from above."""
    return bev_overlaps(boxes_a, boxes_b, "overlap")


def centred(boxes: Tensor) -> Tensor:
    """In `points_in_boxes` and in pooling, z is the bottom of a box."""
    boxes = checked_boxes("boxes", boxes, (7,)).detach()
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32), copy=True)
    boxes[..., 2] += boxes[..., 5] / 2
    return boxes


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """int32 [B, M]: each point's first box, or -1."""
    return voxelops.points_in_boxes(points, centred(boxes)).int()


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """int32 [B, M, T] of ones and zeros."""
    return voxelops.points_in_boxes(points, centred(boxes), mode="all").int()


points_in_boxes_cpu = points_in_boxes_all
