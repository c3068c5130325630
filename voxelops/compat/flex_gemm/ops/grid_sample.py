"""Reading a sparse grid at positions. The cell at i spans i to i + 1."""

from collections.abc import Sequence

import torch
from torch import Tensor

import voxelops
from voxelops._ops import lookup
from voxelops._ops.maps import checked_coords
from voxelops._ops.scatter import ordered_sum, widened
from voxelops._runtime import checks
from voxelops.compat.flex_gemm.ops.spconv import set_hashmap_ratio as set_hashmap_ratio


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """[B, L, C] at `grid` [B, L, 3], which gets no gradient. Where there is no site, it is 0.

    "trilinear" shares the weights of missing sites among the others.
    """
    checks.choice("mode", mode, ("nearest", "trilinear"))
    feats = checks.tensor("feats", feats, checks.FLOATS, "N, C")
    grid = widened(checks.tensor("grid", grid, checks.FLOATS, "B, L, 3").detach())
    sites = checked_coords(coords, 3).int(), [int(side) for side in shape[-3:]], int(shape[0])
    checks.same_rows("coords", sites[0], feats.shape[0], "feats")
    checks.same_device(feats=feats, coords=sites[0], grid=grid)
    batch = torch.arange(grid.shape[0], device=grid.device).view(-1, 1, 1).expand_as(grid[..., :1])
    if mode == "nearest":
        cells = torch.cat([batch, grid.nan_to_num(-1).clamp(-1, 2**31).long()], 2).flatten(0, 1)
        found = voxelops.gather(feats, lookup.find_rows(*sites, cells), check=False)
    else:
        table, weights = lookup.corners(*sites, torch.cat([batch, grid - 0.5], 2).flatten(0, 1))
        weights = weights.masked_fill(table < 0, 0)
        weights = weights / ordered_sum(weights, 1).clamp(min=1e-12)[:, None]
        found = lookup.blend_rows(feats, table, weights)
    return found.view(*grid.shape[:2], feats.shape[1])


grid_sample_3d_torch = grid_sample_3d
