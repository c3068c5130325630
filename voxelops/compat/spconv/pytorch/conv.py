"""spconv's convolution layers, whose weights are [Cout, *kernel, Cin]."""

from typing import Any

from voxelops._ops.conv import matmul_tf32
from voxelops._ops.maps import Sizes
from voxelops.compat.spconv import constants
from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch._window import KeyedConv, _count_is_optional
from voxelops.compat.spconv.pytorch.core import SparseConvTensor, expand_nd
from voxelops.compat.spconv.pytorch.modules import SparseModule
from voxelops.sparse.conv import check_channels


class SparseConvolution(SparseModule, KeyedConv):
    """Every kind of convolution, over any number of axes."""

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
        self.transposed, self.output_padding = transposed, expand_nd(ndim, output_padding)
        self._set_sizes(ndim, subm, kernel_size, stride, padding, dilation)
        self.inverse, self.groups = inverse, groups
        self.indice_key, self.fp32_accum = indice_key, fp32_accum
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        if self.conv1x1 and not subm and max(self.padding) > 0:
            raise ValueError(f"padding must be 0 for a kernel of size 1, got {self.padding}")
        self._configure(algo, record_voxel_count and not subm and not inverse)
        self.weight_shape = [out_channels, *self.kernel_size, in_channels // groups]
        bias_shape, factory = [out_channels] if bias else None, {"device": device, "dtype": dtype}
        self.make_parameters(in_channels, out_channels, self.weight_shape, bias_shape, **factory)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickle may be spconv's own."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if int(state.get("act_type", 0)):
            raise ValueError("this pickled layer has a fused activation, which is not supported")
        weight = self._parameters.get("weight")
        shape = [self.out_channels, *self.kernel_size, self.in_channels // self.groups]
        if weight is not None and list(weight.shape) != shape:
            raise ValueError(
                f"a pickled layer's weight must have shape {shape}, got {list(weight.shape)}"
            )

    def _load_weight_different_layout(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        """spconv's own pickles name this as a hook of `load_state_dict`."""
        if self.get_max_num_voxels() is not None:
            _count_is_optional(self, state, prefix)

    def wants_tf32(self) -> bool:
        return matmul_tf32() if self.conv1x1 else constants.SPCONV_ALLOW_TF32

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    @property
    def layout(self) -> str:  # type: ignore[override]
        # Checkpoints depend on it: a kernel of size 1 is read as [Cin, Cout], not transposed.
        return "kio" if self.conv1x1 else "oki"

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        out = self.run(input, self.convolve)
        return out if add_input is None else out + add_input


class _Conv(SparseConvolution):
    """A convolution with outputs at every site that an input reaches."""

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
        sizes = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(
            *sizes,
            bias,
            subm=self._subm,
            transposed=self._transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _SubMConv(_Conv):
    """A submanifold convolution: it has outputs only at the input's sites."""

    _subm = True


class _ConvTranspose(_Conv):
    """A transposed convolution, with outputs wherever an input reaches."""

    _transposed = True


class _InverseConv(SparseConvolution):
    """A convolution back to the sites before the strided layer with its `indice_key`."""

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
        sizes = self.ndim, in_channels, out_channels, kernel_size
        options: dict[str, Any] = {"algo": algo, "fp32_accum": fp32_accum, "name": name}
        super().__init__(*sizes, bias=bias, inverse=True, indice_key=indice_key, **options)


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
