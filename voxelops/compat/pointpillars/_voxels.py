"""`voxel_op`, which is BEVFusion's with coordinates in z, y, x order."""

from typing import Any

from torch import Tensor

from voxelops.compat._extension import Functions
from voxelops.compat.bevfusion import _voxels

FUNCTIONS = Functions()


@FUNCTIONS.add
def hard_voxelize(points: Tensor, voxels: Tensor, coors: Tensor, *others: Any) -> int:
    count = _voxels.hard_voxelize(points, voxels, coors, *others)
    coors[:count] = coors[:count].flip(1)
    return count
