"""Per-point features reduced to per-voxel ones, as a layer."""

from torch import Tensor, nn

from voxelops import _checks
from voxelops._scatter import REDUCTIONS
from voxelops._unique import dynamic_scatter


class DynamicScatter(nn.Module):
    """`dynamic_scatter` with a fixed reduction: "max", "mean", "sum" or "min"."""

    __module__ = "voxelops.nn"

    def __init__(self, reduce: str = "max") -> None:
        super().__init__()
        _checks.choice("reduce", reduce, REDUCTIONS)
        self.reduce = reduce

    def forward(self, features: Tensor, coords: Tensor) -> tuple[Tensor, Tensor]:
        return dynamic_scatter(features, coords, self.reduce)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce!r}"
