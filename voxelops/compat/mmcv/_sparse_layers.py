"""The sparse layers of spconv 1, which mmcv copied: weights are [*kernel, Cin, Cout]."""

import math
from types import ModuleType
from typing import Any

import torch

import voxelops
from voxelops._ops.conv import matmul_tf32
from voxelops._ops.maps import Geometry, KernelMap, Sizes, map_of
from voxelops.compat.spconv.pytorch._window import (
    KeyedConv,
    KeywordSequential,
    WindowLayer,
    max_from_zero,
)
from voxelops.compat.spconv.pytorch.core import IndiceData, expand_nd
from voxelops.compat.spconv.pytorch.core import SparseConvTensor as SparseConvTensor
from voxelops.compat.spconv.pytorch.modules import RemoveGrid as RemoveGrid
from voxelops.compat.spconv.pytorch.modules import ToDense as ToDense
from voxelops.compat.spconv.pytorch.modules import is_sparse_conv as is_sparse_conv
from voxelops.compat.spconv.pytorch.modules import is_spconv_module as is_spconv_module
from voxelops.sparse import SparseModule as SparseModule
from voxelops.sparse.conv import Convolve
from voxelops.sparse.coordinates import MapOwner


class SparseSequential(KeywordSequential):
    """As in mmcv, a plain layer's result replaces the features of the tensor that it got."""

    writes_features = True

    def fused(self) -> torch.nn.Module:
        """A copy for inference, with each batch norm folded into the convolution before it."""
        return voxelops.freeze(self)


def _owning(out: SparseConvTensor, x: SparseConvTensor) -> SparseConvTensor:
    """The input shares the `indice_dict`, which leads to all levels."""
    if not torch.compiler.is_compiling() and out._sites is not x._sites:
        out._owners = (*x._owners, MapOwner([out.sites.distinct()]))
    return out


class SparseConvolution(KeyedConv):
    """Layers with one `indice_key` all use the first one's window, whatever their own is.

    The weights past that window's offsets go unused. Cylinder3D's checkpoints depend on both.
    """

    layout = "kio"

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        fused_bn: bool = False,
        use_hash: bool = False,
        algo: Any = None,
    ) -> None:
        super().__init__()
        if groups != 1:
            raise ValueError(f"groups must be 1, got {groups}")
        self.transposed, self.output_padding = transposed, expand_nd(ndim, output_padding)
        self._set_sizes(ndim, subm, kernel_size, stride, padding, dilation)
        self.inverse, self.indice_key, self.fused_bn = inverse, indice_key, fused_bn
        self.conv1x1 = max(self.kernel_size) == 1
        shape, bias_shape = [*self.kernel_size, in_channels, out_channels], [out_channels]
        self.make_parameters(in_channels, out_channels, shape, bias_shape if bias else None)

    def reset_parameters(self) -> None:
        """As in mmcv, torch reads the weight's fan-in as if it had torch's layout."""
        weight, bias = self.weight_and_bias()
        torch.nn.init.kaiming_uniform_(weight, a=math.sqrt(5))
        if bias is not None:
            bound = math.prod(weight.shape[:-1]) ** -0.5
            torch.nn.init.uniform_(bias, -bound, bound)

    def wants_tf32(self) -> bool:
        return matmul_tf32()

    def _geometry(self, known: IndiceData | None) -> Geometry:
        return super()._geometry(None) if known is None else known.window

    def _keyed(self, indice_dict: dict[Any, IndiceData], data: IndiceData) -> dict[Any, IndiceData]:
        """In place, so that it holds for other layers on the same input too."""
        indice_dict[self.indice_key] = data
        return indice_dict

    def _slide(self, x: SparseConvTensor, apply: Convolve, merge: str = "sum") -> SparseConvTensor:
        out = super()._slide(x, lambda features, map: apply(features, self._widened(map)), merge)
        return _owning(out, x)

    def _widened(self, map: KernelMap) -> KernelMap:
        """With an offset for each of the weight's."""
        spare = math.prod(self.kernel_size) - map._table.shape[1]
        if spare < 0:
            raise ValueError(
                f"indice_key {self.indice_key!r} stands for a kernel of {map.kernel_size}, which "
                f"has more offsets than kernel_size {self.kernel_size}"
            )
        if not spare:
            return map
        table = torch.nn.functional.pad(map._table, (0, spare), value=-1)
        ends = map.in_coords, map.in_shape, map.out_coords, map.out_shape
        return map_of(table, *ends, tuple(self.kernel_size), False)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self.run(input, self.convolve)


class _Conv(SparseConvolution):
    _subm = _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        use_hash: bool = False,
        algo: Any = None,
    ) -> None:
        sizes = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(*sizes, bias, self._subm, 0, self._transposed, indice_key=indice_key)


class _SubMConv(_Conv):
    _subm = True


class _Transpose(_Conv):
    _transposed = True


class _InverseConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str | None = None,
        bias: bool = True,
        algo: Any = None,
    ) -> None:
        sizes = self.ndim, in_channels, out_channels, kernel_size
        super().__init__(*sizes, bias=bias, inverse=True, indice_key=indice_key)


class SparseMaxPool(WindowLayer):
    """The maximum starts from zero, and ties all get the gradient."""

    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        subm: bool = False,
    ) -> None:
        super().__init__()
        self._set_sizes(ndim, subm, kernel_size, stride, padding, dilation)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return _owning(self._slide(input, max_from_zero, "max"), input)


class _MaxPool(SparseMaxPool):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1
    ) -> None:
        super().__init__(self.ndim, kernel_size, stride, padding, dilation)


def _ranks(name: str, *bases: type) -> list[Any]:
    """The layer's classes for 1 to 4 axes, such as `SubMConv3d`, in the module of its bases."""
    members = {"__module__": bases[0].__module__, "__doc__": bases[-1].__doc__}
    return [type(f"{name}{ndim}d", bases, {**members, "ndim": ndim}) for ndim in range(1, 5)]


SparseConv2d, SparseConv3d, SparseConv4d = _regular = _ranks("SparseConv", _Conv)[1:]
SubMConv2d, SubMConv3d, SubMConv4d = _submanifold = _ranks("SubMConv", _SubMConv)[1:]
SparseConvTranspose2d, SparseConvTranspose3d = _up = _ranks("SparseConvTranspose", _Transpose)[1:3]
SparseInverseConv2d, SparseInverseConv3d = _back = _ranks("SparseInverseConv", _InverseConv)[1:3]
SparseMaxPool2d, SparseMaxPool3d = _ranks("SparseMaxPool", _MaxPool)[1:3]


def register(module: ModuleType) -> None:
    """Configs name the convolutions in a registry, which mmcv 1 calls `CONV_LAYERS`."""
    registry = module.MODELS if hasattr(module, "MODELS") else module.CONV_LAYERS
    for layer in (*_regular, *_submanifold, *_up, *_back):
        registry.register_module(module=layer, force=True)
