"""What the peers' functions on (x, y, z, dx, dy, dz, yaw) boxes have in common."""

from collections.abc import Callable

import torch
from torch import Tensor

import voxelops
from voxelops._ops.boxes import checked_boxes


def from_above(name: str, boxes: Tensor) -> Tensor:
    boxes = checked_boxes(name, boxes, (7,))
    return torch.cat([boxes[..., :2], boxes[..., 3:5], boxes[..., 6:]], -1)


def without_yaw(name: str, boxes: Tensor) -> Tensor:
    """As axis-aligned (x1, y1, x2, y2)."""
    boxes = checked_boxes(name, boxes, (7,))
    centre, reach = boxes[..., :2], boxes[..., 3:5] / 2
    return torch.cat([centre - reach, centre + reach], -1)


@torch.no_grad()
def bev_overlaps(a: Tensor, b: Tensor, mode: str, aligned: bool = False) -> Tensor:
    a, b = from_above("boxes_a", a), from_above("boxes_b", b)
    return voxelops.box_iou_rotated(a, b, aligned=aligned, mode=mode)


def fill_kept(nms: Callable[..., Tensor], boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """Returns the number kept. The boxes arrive sorted, and equal scores keep that order."""
    kept = nms(boxes, boxes.new_zeros(len(boxes)), threshold)
    keep[: len(kept)] = kept
    return len(kept)
