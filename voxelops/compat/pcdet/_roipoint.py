"""`roipoint_pool3d_cuda`."""

from functools import partial
from typing import Any

from torch import Tensor

from voxelops.compat import _roi
from voxelops.compat._extension import Applied, Functions
from voxelops.compat.pcdet._roiaware import MARGIN

FUNCTIONS = Functions(forward=partial(_roi.fill_points, margin=MARGIN))


def _pool(
    points: Tensor, features: Tensor, boxes: Tensor, extra_width: Any, count: int = 512
) -> tuple[Tensor, Tensor]:
    boxes = boxes.detach().clone()
    boxes[..., 3:6] += boxes.new_tensor(extra_width)
    return _roi.pool_points(points, features, boxes, count, MARGIN)


RoIPointPool3dFunction = Applied(_pool)
