"""spconv's convolution layers, whose weights are [Cout, *kernel, Cin]."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops import KernelMap
from voxelops.compat._core import (
    Sizes,
    check_channels,
    checked_features,
    checked_input,
    convolve,
    identity_map,
    inverse_of,
)
from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch._window import WindowLayer, spconv_geometry
from voxelops.compat.spconv.pytorch.core import SparseConvTensor, expand_nd, spread


class SparseConvolution(WindowLayer):
    """Every kind of convolution, over any number of axes."""

    _convolves = True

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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name)
        check_channels(in_channels, out_channels, groups)
        sizes = kernel_size, stride, padding, dilation, output_padding
        self._window = spconv_geometry(ndim, subm, transposed, *sizes)
        self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding = (
            expand_nd(ndim, size) for size in sizes
        )
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.subm, self.transposed, self.inverse, self.groups = subm, transposed, inverse, groups
        self.indice_key, self.fp32_accum = indice_key, fp32_accum
        self.conv1x1 = max(self._window.kernel_size + self._window.stride) == 1
        if self.conv1x1 and max(self._window.padding) > 0:
            raise ValueError(f"padding must be 0 for a kernel of size 1, got {self.padding}")
        self._configure(algo, record_voxel_count and not subm and not inverse)

        self.weight_shape = [out_channels, *self.kernel_size, in_channels // groups]
        like = {"device": device, "dtype": dtype}
        self.weight = torch.nn.Parameter(torch.empty(self.weight_shape, **like))
        self.bias: Tensor | None
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(out_channels, **like)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight_shape[1:]))
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    @property
    def _layout(self) -> str:
        # Checkpoints depend on it: a kernel of size 1 is read as [Cin, Cout], not transposed.
        return "kio" if self.conv1x1 else "oki"

    def _convolve(self, features: Tensor, map: KernelMap) -> Tensor:
        sizes = self.in_channels, self.out_channels, self.groups
        return convolve(
            checked_features(features, map), self.weight, self.bias, map, self._layout, *sizes
        )

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        out = self._through(input, self._convolve)
        return out if add_input is None else out + add_input

    def _through(
        self, input: SparseConvTensor, apply: Callable[[Tensor, KernelMap], Tensor]
    ) -> SparseConvTensor:
        checked_input(input, self, self.ndim)
        if self.conv1x1:
            sites = input._current_sites()
            map = identity_map(sites.coords, sites.shape)
            return input._moved(apply(input.features, map), sites)
        if self.inverse:
            data = input.find_indice_pair(self.indice_key)
            if data is None or data.is_subm:
                raise ValueError(
                    f"no strided layer with indice_key {self.indice_key!r} came before"
                )
            map = inverse_of(data.step, input, self._window.kernel_size)
            return spread(input, apply(input.features, map), data.given)
        return self._slide(input, apply)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"bias={self.bias is not None}, indice_key={self.indice_key!r}"
        )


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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            *(self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups),
            *(bias, self._subm, 0, self._transposed, False),
            *(indice_key, algo, fp32_accum, record_voxel_count),
            name=name,
        )


class _SubMConv(_Conv):
    _subm = True


class _ConvTranspose(_Conv):
    _transposed = True


class _InverseConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            *(self.ndim, in_channels, out_channels, kernel_size),
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SubMConv1d(_SubMConv):
    """A submanifold convolution over one axis: it has outputs only at the input's sites."""

    ndim = 1


class SubMConv2d(_SubMConv):
    """A submanifold convolution over two axes: it has outputs only at the input's sites."""

    ndim = 2


class SubMConv3d(_SubMConv):
    """A submanifold convolution over three axes: it has outputs only at the input's sites."""

    ndim = 3


class SubMConv4d(_SubMConv):
    """A submanifold convolution over four axes: it has outputs only at the input's sites."""

    ndim = 4


class SparseConv1d(_Conv):
    """A convolution over one axis, with outputs at every site that an input reaches."""

    ndim = 1


class SparseConv2d(_Conv):
    """A convolution over two axes, with outputs at every site that an input reaches."""

    ndim = 2


class SparseConv3d(_Conv):
    """A convolution over three axes, with outputs at every site that an input reaches."""

    ndim = 3


class SparseConv4d(_Conv):
    """A convolution over four axes, with outputs at every site that an input reaches."""

    ndim = 4


class SparseConvTranspose1d(_ConvTranspose):
    """A transposed convolution over one axis, with outputs wherever an input reaches."""

    ndim = 1


class SparseConvTranspose2d(_ConvTranspose):
    """A transposed convolution over two axes, with outputs wherever an input reaches."""

    ndim = 2


class SparseConvTranspose3d(_ConvTranspose):
    """A transposed convolution over three axes, with outputs wherever an input reaches."""

    ndim = 3


class SparseConvTranspose4d(_ConvTranspose):
    """A transposed convolution over four axes, with outputs wherever an input reaches."""

    ndim = 4


class SparseInverseConv1d(_InverseConv):
    """A convolution over one axis back to the sites before a strided layer."""

    ndim = 1


class SparseInverseConv2d(_InverseConv):
    """A convolution over two axes back to the sites before a strided layer."""

    ndim = 2


class SparseInverseConv3d(_InverseConv):
    """A convolution over three axes back to the sites before a strided layer."""

    ndim = 3


class SparseInverseConv4d(_InverseConv):
    """A convolution over four axes back to the sites before a strided layer."""

    ndim = 4
