"""Voxelizing as a layer."""

from collections.abc import Sequence

import torch

from voxelops._grid import VoxelGrid
from voxelops._voxels import Cloud, Voxels, voxelize


class Voxelize(torch.nn.Module):
    """`voxelize` with its settings fixed."""

    def __init__(
        self,
        grid: VoxelGrid,
        max_points: int | None,
        max_voxels: int | None = None,
        *,
        reduce: str | None = None,
        fill: str = "zero",
    ) -> None:
        super().__init__()
        self.grid, self.max_points, self.max_voxels = grid, max_points, max_voxels
        self.reduce, self.fill = reduce, fill

    def forward(self, points: Cloud | Sequence[Cloud]) -> Voxels:
        limits = self.max_points, self.max_voxels
        return voxelize(points, self.grid, *limits, reduce=self.reduce, fill=self.fill)

    def extra_repr(self) -> str:
        return f"{self.grid}, {self.max_points}, {self.max_voxels}, reduce={self.reduce!r}"
