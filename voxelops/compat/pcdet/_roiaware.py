"""`roiaware_pool3d_cuda`."""

from functools import partial

import torch
from torch import Tensor

import voxelops
from voxelops._ops.boxes import checked_boxes
from voxelops._ops.maps import Sizes
from voxelops._runtime import checks
from voxelops.compat import _roi
from voxelops.compat._extension import Applied, Functions

MARGIN = 1e-5
FUNCTIONS = Functions(
    forward=torch.no_grad()(partial(_roi.fill_cells, margin=MARGIN)),
    backward=_roi.add_cell_gradients,
)


def _widened(boxes: Tensor, margin: float) -> Tensor:
    boxes = checked_boxes("boxes", boxes, (7,)).clone()
    boxes[..., 3:5] += 2 * margin
    return boxes


@FUNCTIONS.add
def points_in_boxes_gpu(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(voxelops.points_in_boxes(points, _widened(boxes, MARGIN)))


@FUNCTIONS.add
def points_in_boxes_cpu(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(voxelops.points_in_boxes(points, _widened(boxes, 1e-2), mode="all").T)


def _pool(rois: Tensor, pts: Tensor, features: Tensor, size: Sizes, slots: int, how: str) -> Tensor:
    checks.choice("pool_method", how, ("max", "avg"))
    return _roi.pool_cells(rois, pts, features, size, slots, int(how == "avg"), MARGIN)


RoIAwarePool3dFunction = Applied(_pool)
