"""OpenPCDet's `iou3d_nms_utils`, on either device. Boxes are (x, y, z, dx, dy, dz, heading).

As there, the overlaps carry no gradient.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import voxelops
from voxelops.compat._boxes import bev_overlaps, without_yaw


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU of [N, 7] and [M, 7] boxes as seen from above."""
    return bev_overlaps(boxes_a, boxes_b, "iou")


def boxes_bev_iou_cpu(boxes_a: Any, boxes_b: Any) -> Any:
    """Arrays give a float32 array."""
    iou = boxes_iou_bev(boxes_a, boxes_b)
    return iou.float().numpy() if isinstance(boxes_b, np.ndarray) else iou


@torch.no_grad()
def boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU of the volumes of [N, 7] and [M, 7] boxes."""
    return voxelops.box_iou_3d(boxes_a, boxes_b)


@torch.no_grad()
def paired_boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """[N]."""
    return voxelops.box_iou_3d(boxes_a, boxes_b, aligned=True)


def boxes_aligned_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """[N, 1]."""
    return paired_boxes_iou3d_gpu(boxes_a, boxes_b)[:, None]


def nms_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, pre_maxsize: int | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Callers pass their whole NMS config as keywords, which are ignored."""
    if pre_maxsize is None:
        return voxelops.nms_rotated(boxes, scores, thresh), None
    best = (-scores).argsort(stable=True)[:pre_maxsize]
    return best[voxelops.nms_rotated(boxes[best], scores[best], thresh)], None


def nms_normal_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, **kwargs: Any
) -> tuple[Tensor, None]:
    """NMS from above that ignores the heading: the kept rows, and None."""
    return voxelops.nms(without_yaw("boxes", boxes), scores, thresh), None
