"""Voxelizing as a layer."""

from collections.abc import Sequence

import torch

from voxelops._ops.voxels import Cloud, VoxelGrid, Voxels, voxelize


class Voxelize(torch.nn.Module):
    """`voxelize` with its settings fixed.

    ```python
    grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 8, 8, 8))
    voxels = voxelops.nn.Voxelize(grid, max_points=5, reduce="mean")(torch.rand(100, 4) * 8)
    ```
    """

    pad = False  # for layers that were pickled without it

    def __init__(
        self,
        grid: VoxelGrid,
        max_points: int | None,
        max_voxels: int | None = None,
        *,
        reduce: str | None = None,
        fill: str = "zero",
        pad: bool = False,
    ) -> None:
        super().__init__()
        self.grid, self.max_points, self.max_voxels = grid, max_points, max_voxels
        self.reduce, self.fill, self.pad = reduce, fill, pad

    def forward(self, points: Cloud | Sequence[Cloud]) -> Voxels:
        limits = self.max_points, self.max_voxels
        return voxelize(
            points, self.grid, *limits, reduce=self.reduce, fill=self.fill, pad=self.pad
        )

    def extra_repr(self) -> str:
        return f"{self.grid}, {self.max_points}, {self.max_voxels}, reduce={self.reduce!r}"
