"""Sparse convolution layers, with the arguments, weights and initialisation of `torch.nn`."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from voxelops._ops.conv import sparse_conv
from voxelops._ops.maps import Geometry, KernelMap, Sizes, geometry, map_of
from voxelops._runtime import checks
from voxelops._sparse import SparseTensor, Step
from voxelops._sparse.sites import require_same, reversed_map
from voxelops.nn._base import SparseModule, checked_input, promise_rows, slide, weight_and_bias

Convolve = Callable[[Tensor, KernelMap], Tensor]


class _Conv(SparseModule):
    ndim: ClassVar[int]
    _kind: ClassVar[str] = "regular"
    ceil_mode = False  # for layers that were pickled without it

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        output_padding: Sizes = 0,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.ceil_mode = bool(ceil_mode)
        checks.choice("padding_mode", padding_mode, ("zeros",))
        if isinstance(padding, str):
            padding = _named_padding(
                padding, geometry(self.ndim, "regular", kernel_size, stride, 0, dilation)
            )
        window = geometry(
            self.ndim, self._kind, kernel_size, stride, padding, dilation, output_padding
        )
        _, self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding = window
        check_channels(in_channels, out_channels, groups)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        first, second = self.out_channels, self.in_channels
        if self._kind == "transposed":
            first, second = second, first
        shape, like = (
            (first, second // groups, *self.kernel_size),
            {"device": device, "dtype": dtype},
        )
        self.weight = torch.nn.Parameter(torch.empty(shape, **like))
        self.bias: Tensor | None
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(out_channels, **like)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    @property
    def _layout(self) -> str:
        return "iok" if self._kind == "transposed" else "oik"

    def _convolve(self, features: Tensor, map: KernelMap) -> Tensor:
        weight, bias = weight_and_bias(self)
        return sparse_conv(features, weight, map, bias, self.groups)

    def _window(self) -> Geometry:
        window = Geometry(
            self._kind,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.output_padding,
        )
        return window.ceiled() if self.ceil_mode else window

    def forward(self, x: SparseTensor, sites: SparseTensor | None = None) -> SparseTensor:
        """With `sites`, the outputs are that tensor's sites, in its order."""
        return self._through(x, self._convolve, sites)

    def _through(
        self, x: SparseTensor, convolve: Convolve, sites: SparseTensor | None = None
    ) -> SparseTensor:
        return slide(self, checked_input(x, self, self.ndim), self._window(), convolve, sites)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        ) + (", ceil_mode=True" if self.ceil_mode else "")


def check_channels(in_channels: int, out_channels: int, groups: int) -> None:
    checks.integer("groups", groups, 1)
    for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
        if checks.integer(name, channels, 1) % groups:
            raise ValueError(f"groups must divide {name} {channels}, got {groups}")


def _named_padding(name: str, window: Geometry) -> Sizes:
    checks.choice("padding", name, ("valid", "same"))
    if name == "valid":
        return 0
    spans = [d * (k - 1) for k, d in zip(window.kernel_size, window.dilation, strict=True)]
    if max(window.stride) > 1 or any(span % 2 for span in spans):
        raise ValueError('padding="same" needs stride 1 and a kernel that has a centre')
    return [span // 2 for span in spans]


class _SubMConv(_Conv):
    """Outputs only at the input's sites. The kernel is odd and centred; padding has no effect."""

    _kind = "submanifold"


class _ConvTranspose(_Conv):
    """Outputs at every site that an input reaches under a transposed convolution."""

    _kind = "transposed"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            *(in_channels, out_channels, kernel_size, stride, padding, dilation),
            *(groups, bias, padding_mode, device, dtype),
            output_padding=output_padding,
        )


class _InverseConv(_ConvTranspose):
    """Returns to the sites before the latest strided layer that is not yet undone.

    The kernel size must be that layer's, and the other sizes are taken from it. With `sites`, the
    layer's own sizes serve if there is no layer to undo.
    """

    def _through(
        self, x: SparseTensor, convolve: Convolve, sites: SparseTensor | None = None
    ) -> SparseTensor:
        steps = checked_input(x, self, self.ndim)._steps
        if sites is not None:
            window = self._window()
            if steps and (undone := steps[-1].window) is not None:
                _require_kernel(undone.kernel_size, self.kernel_size)
                kind = "transposed" if undone.kind == "regular" else "regular"
                window = Geometry(kind, *undone[1:5], (0,) * self.ndim)
            return slide(self, x, window, lambda f, map: convolve(f, _as_transposed(map)), sites)
        if not steps:
            raise ValueError(f"{type(self).__name__} found no strided layer left to undo")
        step = x._steps[-1]
        features = convolve(x.features, inverse_of(step, x, self.kernel_size))
        return x._moved(promise_rows(self, features), step.before, x._steps[:-1])


def _as_transposed(map: KernelMap) -> KernelMap:
    """An inverse layer's weight has that layout, even where it undoes a transposed layer."""
    ends = map.in_coords, map.in_shape, map.out_coords, map.out_shape
    return map_of(map._table, *ends, map.kernel_size, True)


def inverse_of(step: Step, x: SparseTensor, kernel_size: tuple[int, ...]) -> KernelMap:
    """The map back over a step. It has the transposed weight layout, whatever it undoes."""
    message = "an inverse layer's input must be on the sites of the layer it undoes"
    require_same(x._current_sites(), step.after, message)
    _require_kernel(step.map.kernel_size, kernel_size)
    return reversed_map(step.map)


def _require_kernel(undone: tuple[int, ...], kernel_size: tuple[int, ...]) -> None:
    if kernel_size != undone:
        raise ValueError(f"kernel_size must be {undone} like the layer to undo, got {kernel_size}")
