"""Sparse convolution layers, with the arguments, weights and initialisation of `torch.nn`."""

from typing import Any, ClassVar

from voxelops._ops.maps import Geometry, Sizes, geometry
from voxelops._runtime import checks
from voxelops.nn._window import input_sites, output, slide
from voxelops.sparse import SparseConvBase, SparseTensor
from voxelops.sparse.conv import Convolve, check_channels


class _Conv(SparseConvBase):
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
        self.groups = groups
        first, second = out_channels, in_channels
        if self.layout == "iok":
            first, second = second, first
        shape = (first, second // groups, *self.kernel_size)
        bias_shape, factory = [out_channels] if bias else None, {"device": device, "dtype": dtype}
        self.make_parameters(in_channels, out_channels, shape, bias_shape, **factory)

    def reset_parameters(self) -> None:
        self._initialize(self.weight_and_bias()[0].shape[0])

    def _example(self, features: Any, coords: Any) -> SparseTensor:
        return SparseTensor(features, coords[:, : 1 + self.ndim], (32,) * self.ndim, 1)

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
        return self.run(x, self.convolve, sites)

    def run(
        self, x: SparseTensor, convolve: Convolve, sites: SparseTensor | None = None
    ) -> SparseTensor:
        return slide(self, x, input_sites(self, x, self.ndim), self._window(), convolve, sites)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        ) + (", ceil_mode=True" if self.ceil_mode else "")


def _named_padding(name: str, window: Geometry) -> Sizes:
    checks.choice("padding", name, ("valid", "same"))
    if name == "valid":
        return 0
    spans = [span - 1 for span in window.spans()]
    if max(window.stride) > 1 or any(span % 2 for span in spans):
        raise ValueError('padding="same" needs stride 1 and a kernel that has a centre')
    return [span // 2 for span in spans]


class _SubMConv(_Conv):
    """Outputs only at the input's sites. The kernel is odd and centred; padding has no effect."""

    _kind = "submanifold"


class _ConvTranspose(_Conv):
    """Outputs at every site that an input reaches under a transposed convolution."""

    _kind = "transposed"
    layout = "iok"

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
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
            output_padding=output_padding,
        )


class _InverseConv(_ConvTranspose):
    """Returns to the sites before the latest strided layer that is not yet undone.

    The kernel size must be that layer's, and the other sizes are taken from it. With `sites`, the
    layer's own sizes serve if there is no layer to undo.
    """

    def run(
        self, x: SparseTensor, convolve: Convolve, sites: SparseTensor | None = None
    ) -> SparseTensor:
        inputs = input_sites(self, x, self.ndim)
        if inputs.parent is None:
            if sites is None:
                raise ValueError(f"{type(self).__name__} found no strided layer left to undo")
            return slide(self, x, inputs, self._window(), convolve, sites)
        outputs, undone = inputs.parent
        if self.kernel_size != undone.kernel_size:
            raise ValueError(
                f"kernel_size must be {undone.kernel_size} like the layer to undo, "
                f"got {self.kernel_size}"
            )
        if sites is not None:
            return slide(self, x, inputs, undone.opposite(), convolve, sites)
        features = convolve(x._features, inputs.onto(undone.opposite(), outputs))
        return output(self, x, features, outputs.following(inputs))
