"""torchsparse's layers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops._ops.maps import Sizes, geometry
from voxelops.compat.torchsparse.nn import _conv
from voxelops.compat.torchsparse.nn import functional as functional
from voxelops.compat.torchsparse.nn import utils as utils
from voxelops.compat.torchsparse.tensor import SparseTensor
from voxelops.nn._norm import group_norm
from voxelops.sparse import OnFeatures, SparseConvBase, SparseModule
from voxelops.sparse.conv import Convolve


class Conv3d(SparseConvBase):
    """A convolution whose `kernel` is [K, Cin, Cout], or [Cin, Cout] for one offset.

    A `transposed` one returns to the sites of the earlier tensor with the finer stride.
    """

    weight_name, layout, takes_sites = "kernel", "kio", False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        dilation: int = 1,
        bias: bool = False,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        _, self.kernel_size, self.stride, *_ = geometry(
            3, "regular", kernel_size, stride, 0, dilation
        )
        self.dilation, self.transposed = dilation, transposed
        self.kernel_volume = math.prod(self.kernel_size)
        offsets = [self.kernel_volume] if self.kernel_volume > 1 else []
        shape, bias_shape = (*offsets, in_channels, out_channels), [out_channels] if bias else None
        self.make_parameters(in_channels, out_channels, shape, bias_shape)

    def reset_parameters(self) -> None:
        self._initialize(self.in_channels if self.transposed else self.out_channels)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self.run(input, self.convolve)

    def run(self, x: SparseTensor, convolve: Convolve) -> SparseTensor:
        return _conv.run(x, convolve, tuple(self.kernel_size), tuple(self.stride), self.transposed)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}, transposed={self.transposed}"
        )


class BatchNorm(OnFeatures, torch.nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on the features."""


class ReLU(OnFeatures, torch.nn.ReLU):
    """`torch.nn.ReLU` on the features."""


class LeakyReLU(OnFeatures, torch.nn.LeakyReLU):
    """`torch.nn.LeakyReLU` on the features."""


class GroupNorm(torch.nn.GroupNorm, SparseModule):
    """`torch.nn.GroupNorm` over each batch element's sites."""

    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        rows = input.feats, input.batch_indices(), input._batch_size()
        sizes = self.num_groups, self.num_channels
        return input.with_features(group_norm(*rows, *sizes, self.weight, self.bias, self.eps))


class GlobalAvgPool(SparseModule):
    """[B, C]: each batch element's mean."""

    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_avg_pool(input)


class GlobalMaxPool(SparseModule):
    """[B, C]: each batch element's maximum."""

    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_max_pool(input)


class SparseCrop(SparseModule):
    """Keeps the sites from `coords_min` up to, and without, `coords_max`."""

    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return functional.spcrop(input, self.coords_min, self.coords_max)
