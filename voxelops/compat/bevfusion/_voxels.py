"""`voxel_layer`, whose coordinates are in x, y, z order, and `sparse_conv_ext`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import voxelops
from voxelops.compat import _voxels
from voxelops.compat._extension import Functions
from voxelops.compat.mmcv._ext import FUNCTIONS as MMCV

_MMCV_NAMES = {
    "dynamic_point_to_voxel_backward": "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward": "dynamic_point_to_voxel_forward",
    "get_indice_pairs_2d": "get_indice_pairs_2d_forward",
    "get_indice_pairs_3d": "get_indice_pairs_3d_forward",
    "get_indice_pairs_4d": "get_indice_pairs_4d_forward",
    "get_indice_pairs_grid_2d": "get_indice_pairs_2d_backward",
    "get_indice_pairs_grid_3d": "get_indice_pairs_3d_backward",
}
_FOR_EACH_DTYPE = {
    "fused_indice_conv": "fused_indice_conv_forward",
    "indice_conv": "indice_conv_forward",
    "indice_conv_backward": "indice_conv_backward",
    "indice_maxpool": "indice_maxpool_forward",
    "indice_maxpool_backward": "indice_maxpool_backward",
}
FUNCTIONS = Functions({name: MMCV[ours] for name, ours in _MMCV_NAMES.items()})
for _name, _ours in _FOR_EACH_DTYPE.items():
    FUNCTIONS[f"{_name}_fp32"] = FUNCTIONS[f"{_name}_half"] = MMCV[_ours]


@FUNCTIONS.add
def hard_voxelize(points: Tensor, voxels: Tensor, coors: Tensor, *args: Any, **kwargs: Any) -> int:
    count = _voxels.hard_voxelize(points, voxels, coors, *args, **kwargs)
    coors[:count] = coors[:count].flip(1)
    return count


@FUNCTIONS.add
def dynamic_voxelize(
    points: Tensor,
    coors: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    NDim: int = 3,
) -> None:
    grid = voxelops.VoxelGrid(voxel_size, coors_range)
    coors.copy_(voxelops.voxel_coords(points, grid)[:, 1:].flip(1))
