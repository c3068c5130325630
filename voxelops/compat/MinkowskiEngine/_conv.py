"""MinkowskiEngine's convolutions. `kernel` is [K, Cin, Cout], with x as the fastest offset."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops import KernelMap
from voxelops.compat._core import Dialect, Sizes, check_channels, checked_features, convolve
from voxelops.compat.MinkowskiEngine._manager import named
from voxelops.compat.MinkowskiEngine._rows import checked_rows
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.compat.MinkowskiEngine._window import KernelGenerator, Targets, WindowLayer


class _Minkowski(Dialect):
    tensor, weight, features = SparseTensor, "kernel", ("F", "features")

    def groups(self, conv: Any) -> int:
        return int(conv._groups)

    def lines_up(self, other: Any, map: KernelMap, sparse: bool) -> bool:
        if sparse:
            return other._lattice.sites.coords is map.out_coords
        return super().lines_up(other, map, sparse)


class _Convolution(WindowLayer):
    _groups, _dialect = 1, _Minkowski()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: Any = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        check_channels(in_channels, out_channels, 1)
        sizes = kernel_size, stride, dilation
        self._configure(sizes, kernel_generator, expand_coordinates, dimension)
        self.in_channels, self.out_channels = in_channels, out_channels
        generator = self.kernel_generator
        self.use_mm = max(generator.kernel_volume, *generator.kernel_stride) == 1
        self.kernel = torch.nn.Parameter(torch.empty(self._shape()))
        self.bias = torch.nn.Parameter(torch.empty(1, out_channels)) if bias else None
        self.reset_parameters(self.is_transpose)

    def _shape(self) -> tuple[int, ...]:
        matrix = self.in_channels, self.out_channels
        return matrix if self.use_mm else (self.kernel_generator.kernel_volume, *matrix)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_generator.kernel_volume)
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: SparseTensor, coordinates: Targets = None) -> SparseTensor:
        """`coordinates` gives the output sites: as rows, or by a key or a tensor that has it."""
        return self._through(input, self._convolve, coordinates)

    def _through(
        self, x: SparseTensor, apply: Callable[[Tensor, KernelMap], Tensor], targets: Targets = None
    ) -> SparseTensor:
        own = checked_rows(x, SparseTensor)._key
        map, key = self._mapped(x, own if self.use_mm else targets)
        return x._like(apply(x.F, map), key)

    def _convolve(self, features: Tensor, map: KernelMap) -> Tensor:
        bias = None if self.bias is None else self.bias.view(-1)
        sizes = self.in_channels, self.out_channels, self._groups
        return convolve(checked_features(features, map), self.kernel, bias, map, "kio", *sizes)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


@named
class MinkowskiConvolution(_Convolution):
    """Outputs at the input's sites, rounded down to multiples of the new tensor stride."""


@named
class MinkowskiConvolutionTranspose(_Convolution):
    """Outputs at the manager's sites of the finer stride, or if it has none at those reached."""

    is_transpose = True


@named
class MinkowskiGenerativeConvolutionTranspose(_Convolution):
    """Outputs at every site of the finer stride that the kernel reaches."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: Any = None,
        dimension: int | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, dilation
        super().__init__(*sizes, bias, kernel_generator, True, dimension=dimension)


@named
class MinkowskiChannelwiseConvolution(_Convolution):
    """A depthwise convolution, whose `kernel` is [K, C]."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        sizes = in_channels, in_channels, kernel_size, stride, dilation
        super().__init__(*sizes, bias, kernel_generator, dimension=dimension)
        self._groups = in_channels

    def _shape(self) -> tuple[int, ...]:
        return self.kernel_generator.kernel_volume, self.in_channels
