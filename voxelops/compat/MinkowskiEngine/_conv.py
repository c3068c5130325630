"""MinkowskiEngine's convolutions. `kernel` is [K, Cin, Cout], with x as the fastest offset."""

from typing import Any

from voxelops._ops.conv import matmul_tf32
from voxelops._ops.maps import Sizes, identity_map
from voxelops.compat.MinkowskiEngine._enums import ConvolutionMode
from voxelops.compat.MinkowskiEngine._kernel import KernelGenerator
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.compat.MinkowskiEngine._window import Targets, WindowLayer
from voxelops.sparse.conv import Convolve, SparseConvBase


class _Convolution(WindowLayer, SparseConvBase):
    weight_name, layout = "kernel", "kio"
    convolution_mode = ConvolutionMode.DEFAULT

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
        sizes = kernel_size, stride, dilation
        self._configure(sizes, kernel_generator, expand_coordinates, dimension)
        self.in_channels, self.out_channels = in_channels, out_channels
        generator = self.kernel_generator
        self.use_mm = max(generator.kernel_volume, *generator.kernel_stride) == 1
        bias_shape = (1, out_channels) if bias else None
        self.make_parameters(in_channels, out_channels, self._shape(), bias_shape)
        if self.is_transpose:
            self.reset_parameters(True)

    def _shape(self) -> tuple[int, ...]:
        matrix = self.in_channels, self.out_channels
        return matrix if self.use_mm else (self.kernel_generator.kernel_volume, *matrix)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        self._initialize(self.in_channels if is_transpose else self.out_channels)

    def wants_tf32(self) -> bool:
        return matmul_tf32()

    def forward(self, input: SparseTensor, coordinates: Targets = None) -> SparseTensor:
        """`coordinates` gives the output sites: as rows, or by a key or a tensor that has it."""
        return self.run(input, self.convolve, coordinates)

    def _example(self, features: Any, coords: Any) -> SparseTensor:
        return SparseTensor(features, coords[:, : 1 + self.dimension], batch_size=1)

    def run(self, x: SparseTensor, convolve: Convolve, targets: Targets = None) -> SparseTensor:
        if self.use_mm:
            sites = self._checked(x)._sites
            return x._like(convolve(x._features, identity_map(sites.cells, sites.shape)))
        map, key = self._mapped(x, targets)
        return x._like(convolve(x._features, map), key)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class MinkowskiConvolution(_Convolution):
    """Outputs at the input's sites, rounded down to multiples of the new tensor stride."""


class MinkowskiConvolutionTranspose(_Convolution):
    """Outputs at the manager's sites of the finer stride, or if it has none at those reached."""

    is_transpose = True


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

    @property
    def groups(self) -> int:  # type: ignore[override]
        return self.in_channels

    def reset_parameters(self, is_transpose: bool = False) -> None:
        self._initialize(1)

    def _shape(self) -> tuple[int, ...]:
        return self.kernel_generator.kernel_volume, self.in_channels
