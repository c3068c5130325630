"""The rotated overlap of the zoos' KITTI and ONCE metrics, whose own kernel needs numba.cuda."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import voxelops


def _anticlockwise(boxes: NDArray[Any]) -> torch.Tensor:
    """KITTI gives its DontCare regions a size of -1."""
    columns = [boxes[:, :2], np.abs(boxes[:, 2:4]), -boxes[:, 4:]]
    return torch.from_numpy(np.concatenate(columns, 1, dtype=np.float32))


def rotate_iou_gpu_eval(
    boxes: NDArray[Any], query_boxes: NDArray[Any], criterion: int = -1, device_id: int = 0
) -> NDArray[np.float32]:
    """[N, K] for [N, 5] and [K, 5] arrays of (x, y, dx, dy, clockwise angle), on the CPU.

    A `criterion` of -1 divides each overlap by the union, 0 by the query's area, 1 by the box's,
    and any other by nothing.
    """
    if not len(boxes) or not len(query_boxes):
        return np.zeros((len(boxes), len(query_boxes)), np.float32)
    a, b = _anticlockwise(boxes), _anticlockwise(query_boxes)
    if criterion == 0:
        return voxelops.box_iou_rotated(b, a, mode="iof").T.contiguous().numpy()
    mode = {-1: "iou", 1: "iof"}.get(criterion, "overlap")
    return voxelops.box_iou_rotated(a, b, mode=mode).numpy()
