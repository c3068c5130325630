"""Normalisation by the statistics of each batch element's own sites."""

from typing import Any

import torch
from torch import Tensor

from voxelops._ops.scatter import gather, scatter
from voxelops._runtime import checks
from voxelops.nn._window import input_sites
from voxelops.sparse import SparseModule, SparseTensor


def group_norm(
    features: Tensor,
    batch: Tensor,
    batch_size: int,
    groups: int,
    channels: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """[N, C] `features`, normalised over the rows of each `batch` index and a group's channels."""
    features = checks.tensor("features", features, checks.FLOATS, "N, C")
    if features.shape[1] != channels:
        raise ValueError(f"features must have {channels} channels, got {features.shape[1]}")

    def means(rows: Tensor) -> Tensor:
        each = scatter(rows, batch, batch_size, "mean", check=False)
        grouped = each.view(batch_size, groups, channels // groups)
        return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)

    def at_rows(values: Tensor) -> Tensor:
        return gather(values, batch, check=False)

    wide = features.to(torch.promote_types(features.dtype, torch.float32))
    centred = wide - at_rows(means(wide))
    # A long sum of large values is off by a little, which the centred ones show exactly.
    rest = means(centred)
    scale = ((means(centred.square()) - rest.square()).clamp(min=0) + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    shift = -rest * scale if bias is None else bias - rest * scale
    return (centred * at_rows(scale) + at_rows(shift)).to(features.dtype)


class SparseGroupNorm(torch.nn.GroupNorm, SparseModule):
    """`torch.nn.GroupNorm`, with its arguments and weights, over each batch element's sites.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SparseGroupNorm(num_groups=2, num_channels=4)(x).features  # [512, 4]
    ```
    """

    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        sites = input_sites(self, input)
        rows = input._features, sites.batch(), sites.batch_size
        sizes = self.num_groups, self.num_channels
        out = group_norm(*rows, *sizes, self.weight, self.bias, self.eps)
        return input._at(out, sites)


class SparseInstanceNorm(SparseGroupNorm):
    """Each channel normalised over each batch element's sites, as by `torch.nn.InstanceNorm3d`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_features = checks.integer("num_features", num_features, 1)
        super().__init__(num_features, num_features, eps, affine, device, dtype)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, affine={self.affine}"
