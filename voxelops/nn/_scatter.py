"""Per-point features reduced to per-voxel ones, as a layer."""

from torch import Tensor, nn

from voxelops._ops.scatter import REDUCTIONS
from voxelops._ops.sort import dynamic_scatter
from voxelops._runtime import checks


class DynamicScatter(nn.Module):
    """`dynamic_scatter` with a fixed reduction: "max", "mean", "sum" or "min".

    ```python
    layer = voxelops.nn.DynamicScatter("mean")
    pooled, voxels = layer(torch.rand(100, 16), torch.randint(3, (100, 4)))
    ```
    """

    drop_negative = False  # for pickles that lack it

    def __init__(self, reduce: str = "max", *, drop_negative: bool = False) -> None:
        super().__init__()
        checks.choice("reduce", reduce, REDUCTIONS)
        self.reduce, self.drop_negative = reduce, drop_negative

    def forward(self, features: Tensor, coords: Tensor) -> tuple[Tensor, Tensor]:
        return dynamic_scatter(features, coords, self.reduce, drop_negative=self.drop_negative)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce!r}, drop_negative={self.drop_negative}"
