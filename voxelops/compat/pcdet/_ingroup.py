"""`ingroup_inds_cuda`."""

import torch
from torch import Tensor

import voxelops
from voxelops.compat._extension import Functions

FUNCTIONS = Functions()


@FUNCTIONS.add
def forward(groups: Tensor, out: Tensor) -> None:
    """Each row's rank in its group, by index. The peer's order is left to chance."""
    groups, order = voxelops.sort_by_key(groups)
    _, runs, sizes = torch.unique_consecutive(groups, return_inverse=True, return_counts=True)
    firsts = voxelops.gather(sizes.cumsum(0) - sizes, runs, check=False)
    out[order] = torch.arange(len(order), device=order.device) - firsts
