"""`roiaware_pool3d_cuda`."""

from functools import partial

import torch
from torch import Tensor

from voxelops import points_in_boxes
from voxelops._ops.boxes import checked_boxes
from voxelops._ops.maps import Sizes
from voxelops._runtime import checks
from voxelops.compat import _roi
from voxelops.compat._extension import Applied, Functions, filling

MARGIN = 1e-5


def _widened(boxes: Tensor, margin: float) -> Tensor:
    boxes = checked_boxes("boxes", boxes, (7,)).clone()
    boxes[..., 3:5] += 2 * margin
    return boxes


FUNCTIONS = Functions(
    backward=_roi.add_cell_gradients,
    forward=torch.no_grad()(partial(_roi.fill_cells, margin=MARGIN)),
    points_in_boxes_cpu=filling(lambda b, p: points_in_boxes(p, _widened(b, 1e-2), mode="all").T),
    points_in_boxes_gpu=filling(lambda b, p: points_in_boxes(p, _widened(b, MARGIN))),
)


def _pool(rois: Tensor, pts: Tensor, features: Tensor, size: Sizes, slots: int, how: str) -> Tensor:
    checks.choice("pool_method", how, ("max", "avg"))
    return _roi.pool_cells(rois, pts, features, size, slots, int(how == "avg"), MARGIN)


RoIAwarePool3dFunction = Applied(_pool)
