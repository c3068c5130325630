"""Per-point features reduced to per-voxel ones, as a layer."""

from torch import Tensor, nn

from voxelops._ops.scatter import REDUCTIONS
from voxelops._ops.sort import dynamic_scatter
from voxelops._runtime import checks


class DynamicScatter(nn.Module):
    """`dynamic_scatter` with a fixed reduction: "max", "mean", "sum" or "min"."""

    def __init__(self, reduce: str = "max") -> None:
        super().__init__()
        checks.choice("reduce", reduce, REDUCTIONS)
        self.reduce = reduce

    def forward(self, features: Tensor, coords: Tensor) -> tuple[Tensor, Tensor]:
        return dynamic_scatter(features, coords, self.reduce)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce!r}"
