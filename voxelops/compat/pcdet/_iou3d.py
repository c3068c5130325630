"""`iou3d_nms_cuda`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops.compat._boxes import from_above
from voxelops.compat._extension import Functions
from voxelops.compat.pcdet import iou3d_nms_utils


@torch.no_grad()
def _overlaps(mode: str, aligned: bool, a: Tensor, b: Tensor, out: Tensor) -> None:
    a, b = from_above("boxes_a", a), from_above("boxes_b", b)
    out.copy_(voxelops.box_iou_rotated(a, b, aligned=aligned, mode=mode).view_as(out))


def _suppress(nms: Callable[..., Any], boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """The boxes arrive sorted, and equal scores keep that order."""
    kept, _ = nms(boxes, boxes.new_zeros(len(boxes)), threshold)
    keep[: len(kept)] = kept
    return len(kept)


FUNCTIONS = Functions(
    boxes_aligned_iou_bev_cpu=partial(_overlaps, "iou", True),
    boxes_aligned_overlap_bev_gpu=partial(_overlaps, "overlap", True),
    boxes_iou_bev_cpu=partial(_overlaps, "iou", False),
    boxes_iou_bev_gpu=partial(_overlaps, "iou", False),
    boxes_overlap_bev_gpu=partial(_overlaps, "overlap", False),
    nms_gpu=partial(_suppress, iou3d_nms_utils.nms_gpu),
    nms_normal_gpu=partial(_suppress, iou3d_nms_utils.nms_normal_gpu),
    paired_boxes_overlap_bev_gpu=partial(_overlaps, "overlap", True),
)
