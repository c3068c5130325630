"""`bev_pool_ext`. Rows come in runs, each of which goes to its first row's (h, w, d, b)."""

import math

import torch
from torch import Tensor

import voxelops
from voxelops.compat._extension import Functions

FUNCTIONS = Functions()


def _cells(coords: Tensor, lengths: Tensor, starts: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Each row's cell of [B, D, H, W], or -1 outside the runs and the grid."""
    places, sizes = (
        voxelops.gather(coords, starts)[:, [3, 2, 0, 1]].long(),
        coords.new_tensor(shape),
    )
    cells = ((places[:, 0] * shape[1] + places[:, 1]) * shape[2] + places[:, 2]) * shape[3]
    cells = torch.where(((places >= 0) & (places < sizes)).all(1), cells + places[:, 3], -1)
    rows = torch.arange(len(coords), dtype=starts.dtype, device=coords.device)
    runs = torch.bucketize(rows, starts, right=True) - 1
    return voxelops.gather(
        cells, runs.where(rows < voxelops.gather(starts + lengths, runs), -1), -1
    )


@FUNCTIONS.add
def bev_pool_forward(
    x: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *shape: int
) -> Tensor:
    shape = tuple(map(int, shape))
    cells = _cells(coords, lengths, starts, shape)
    return voxelops.scatter(x, cells, math.prod(shape), check=False).view(*shape, x.shape[1])


@FUNCTIONS.add
def bev_pool_backward(
    grad: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *shape: int
) -> Tensor:
    cells = _cells(coords, lengths, starts, tuple(map(int, shape)))
    return voxelops.gather(grad.flatten(0, 3), cells, check=False)
