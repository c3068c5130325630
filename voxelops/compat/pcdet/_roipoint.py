"""`roipoint_pool3d_cuda`."""

from typing import Any

from torch import Tensor

from voxelops.compat import _roi
from voxelops.compat._extension import Applied, Functions
from voxelops.compat.pcdet._roiaware import MARGIN

FUNCTIONS = Functions()


@FUNCTIONS.add
def forward(xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, empty: Tensor) -> None:
    found, flags = _roi.pool_points(xyz, features, boxes, pooled.shape[2], MARGIN)
    pooled.copy_(found)
    empty.copy_(flags)


def _pool(
    points: Tensor, features: Tensor, boxes: Tensor, extra_width: Any, count: int = 512
) -> tuple[Tensor, Tensor]:
    boxes = boxes.detach().clone()
    boxes[..., 3:6] += boxes.new_tensor(extra_width)
    return _roi.pool_points(points, features, boxes, count, MARGIN)


RoIPointPool3dFunction = Applied(_pool)
