"""`iou3d_nms_cuda`."""

from functools import partial

import torch
from torch import Tensor

import voxelops
from voxelops.compat._boxes import bev_overlaps, fill_kept, without_yaw
from voxelops.compat._extension import Functions


@torch.no_grad()
def _overlaps(mode: str, aligned: bool, a: Tensor, b: Tensor, out: Tensor) -> None:
    out.copy_(bev_overlaps(a, b, mode, aligned).view_as(out))


FUNCTIONS = Functions(
    boxes_aligned_iou_bev_cpu=partial(_overlaps, "iou", True),
    boxes_aligned_overlap_bev_gpu=partial(_overlaps, "overlap", True),
    boxes_iou_bev_cpu=partial(_overlaps, "iou", False),
    boxes_iou_bev_gpu=partial(_overlaps, "iou", False),
    boxes_overlap_bev_gpu=partial(_overlaps, "overlap", False),
    nms_gpu=partial(fill_kept, voxelops.nms_rotated),
    nms_normal_gpu=lambda boxes, *rest: fill_kept(voxelops.nms, without_yaw("boxes", boxes), *rest),
    paired_boxes_overlap_bev_gpu=partial(_overlaps, "overlap", True),
)
