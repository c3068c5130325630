"""torchsparse's layers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from voxelops import KernelMap
from voxelops.compat._core import Dialect, Sizes, check_channels, geometry, group_norm
from voxelops.compat._lattice import batch_size_of, normalisable
from voxelops.compat.torchsparse.nn import functional as functional
from voxelops.compat.torchsparse.nn import utils as utils
from voxelops.compat.torchsparse.nn._conv import convolved, through
from voxelops.compat.torchsparse.tensor import SparseTensor


class _TorchSparse(Dialect):
    tensor, weight, features, replacers = SparseTensor, "kernel", ("feats", "F"), ("_like",)


class Conv3d(torch.nn.Module):
    """A convolution whose `kernel` is [K, Cin, Cout], or [Cin, Cout] for one offset.

    A `transposed` one returns to the sites of the earlier tensor with the finer stride.
    """

    _dialect = _TorchSparse()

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
        check_channels(in_channels, out_channels, 1)
        _, self.kernel_size, self.stride, *_ = geometry(3, "regular", kernel_size, stride)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.dilation, self.transposed = dilation, transposed
        self.kernel_volume = math.prod(self.kernel_size)
        offsets = [self.kernel_volume] if self.kernel_volume > 1 else []
        self.kernel = torch.nn.Parameter(torch.empty(*offsets, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fan = self.kernel_volume * (self.out_channels if self.transposed else self.in_channels)
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -(fan**-0.5), fan**-0.5)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self._through(input, self._convolve)

    def _through(
        self, x: SparseTensor, apply: Callable[[Tensor, KernelMap], Tensor]
    ) -> SparseTensor:
        _, size, stride, *_ = geometry(
            3, "regular", self.kernel_size, self.stride, 0, self.dilation
        )
        return through(x, apply, size, stride, self.transposed)

    def _convolve(self, features: Tensor, map: KernelMap) -> Tensor:
        return convolved(self.kernel, self.bias, features, map)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, bias={self.bias is not None}, transposed={self.transposed}"
        )


class _OnFeatures(torch.nn.Module):
    _only_unwraps = True

    def forward(self, input: SparseTensor) -> SparseTensor:
        return utils.fapply(input, super().forward)


class BatchNorm(_OnFeatures, torch.nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on the features."""

    _only_unwraps = True

    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        return super().forward(input._like(normalisable(self, input.feats)))


class ReLU(_OnFeatures, torch.nn.ReLU):  # type: ignore[misc]
    """`torch.nn.ReLU` on the features."""


class LeakyReLU(_OnFeatures, torch.nn.LeakyReLU):  # type: ignore[misc]
    """`torch.nn.LeakyReLU` on the features."""


class GroupNorm(torch.nn.GroupNorm):
    """`torch.nn.GroupNorm` over each batch element's sites."""

    def forward(self, input: SparseTensor) -> SparseTensor:  # type: ignore[override]
        batch = input.coords[:, 3]
        rows = input.feats, batch, batch_size_of(batch)
        sizes = self.num_groups, self.num_channels
        return input._like(group_norm(*rows, *sizes, self.weight, self.bias, self.eps))


class GlobalAvgPool(torch.nn.Module):
    """[B, C]: each batch element's mean."""

    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_avg_pool(input)


class GlobalMaxPool(torch.nn.Module):
    """[B, C]: each batch element's maximum."""

    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_max_pool(input)


class SparseCrop(torch.nn.Module):
    """Keeps the sites from `coords_min` up to, and without, `coords_max`."""

    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return functional.spcrop(input, self.coords_min, self.coords_max)
