"""torch_geometric's `voxel_grid`, which needs torch_cluster or, in later releases, pyg-lib."""

from typing import Any

import torch
from torch import Tensor

from voxelops.compat.torch_cluster import grid_cluster


def voxel_grid(
    pos: Tensor, size: Any, batch: Tensor | None = None, start: Any = None, end: Any = None
) -> Tensor:
    """`grid_cluster` with the batch as a last axis. A short list repeats its last value."""
    pos = pos[:, None] if pos.ndim == 1 else pos
    batch = pos.new_zeros(len(pos)) if batch is None else batch

    def per_axis(values: Any, last: Any) -> Tensor:
        values = values if isinstance(values, Tensor) else pos.new_tensor(values)
        axes = torch.arange(pos.shape[1], device=values.device).clamp(max=values.numel() - 1)
        return torch.cat([values.flatten()[axes], torch.as_tensor(last).to(values).view(1)])

    return grid_cluster(
        torch.cat([pos, batch.view(-1, 1).to(pos.dtype)], 1),
        per_axis(size, 1),
        None if start is None else per_axis(start, 0),
        None if end is None else per_axis(end, batch.max()),
    )
