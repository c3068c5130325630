"""`iou3d_cuda` and `roiaware_pool3d_ext`. Their angles turn clockwise."""

import math
from functools import partial

import torch
from torch import Tensor

import voxelops
from voxelops._ops.boxes import checked_boxes
from voxelops.compat import _roi
from voxelops.compat._boxes import fill_kept
from voxelops.compat._extension import Functions, filling


def _from_corners(boxes: Tensor) -> Tensor:
    """(x1, y1, x2, y2, angle) as native rotated boxes."""
    low, high, angle = checked_boxes("boxes", boxes, (5,)).split(2, -1)
    return torch.cat([(low + high) / 2, high - low, -angle], -1)


def _from_lidar(boxes: Tensor) -> Tensor:
    """(x, y, bottom, width, length, height, angle), the length along -y at angle 0, as native."""
    x, y, z, width, length, height, angle = checked_boxes("boxes", boxes, (7,)).unbind(-1)
    return torch.stack([x, y, z + height / 2, length, width, height, -angle - math.pi / 2], -1)


@torch.no_grad()
def _overlaps(mode: str, a: Tensor, b: Tensor, out: Tensor) -> None:
    out.copy_(voxelops.box_iou_rotated(_from_corners(a), _from_corners(b), mode=mode))


def _suppress(rotated: bool, boxes: Tensor, keep: Tensor, threshold: float, _device: int) -> int:
    if rotated:
        return fill_kept(voxelops.nms_rotated, _from_corners(boxes), keep, threshold)
    return fill_kept(voxelops.nms, boxes[:, :4], keep, threshold)


def _holding(mode: str, boxes: Tensor, points: Tensor) -> Tensor:
    return voxelops.points_in_boxes(points, _from_lidar(boxes), mode=mode)


FUNCTIONS = Functions(
    backward=_roi.add_cell_gradients,
    boxes_iou_bev_gpu=partial(_overlaps, "iou"),
    boxes_overlap_bev_gpu=partial(_overlaps, "overlap"),
    forward=torch.no_grad()(lambda rois, *rest: _roi.fill_cells(_from_lidar(rois), *rest)),
    nms_gpu=partial(_suppress, True),
    nms_normal_gpu=partial(_suppress, False),
    points_in_boxes_batch=filling(partial(_holding, "all")),
    points_in_boxes_cpu=filling(lambda boxes, points: _holding("all", boxes, points).T),
    points_in_boxes_gpu=filling(partial(_holding, "first")),
)
