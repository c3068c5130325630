"""The one sparse convolution."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from voxelops._ops.conv import convolve, cudnn_tf32
from voxelops._ops.maps import KernelMap
from voxelops._runtime import checks
from voxelops.sparse.modules import SparseModule

Convolve = Callable[[Tensor, KernelMap], Tensor]
_LAYOUTS = ["".join(order) for order in itertools.permutations("oik")]
# The permutations between layouts, in which "k" stands for all but two axes.
AXES = {
    (a, b, ndim): [i for c in b for i, d in enumerate(a.replace("k", "k" * (ndim - 2))) if c == d]
    for a, b, ndim in itertools.product(_LAYOUTS, _LAYOUTS, range(3, 7))
}


class SparseConvBase(SparseModule):
    """What the native convolutions, the drop-ins' and your own subclass.

    A subclass gives its weight's `layout`, calls `make_parameters`, and defines `run`, which is its
    rule for output sites. `quantize` then knows it.

    ```py
    class Pointwise(SparseConvBase):
        layout = "kio"

        def __init__(self, in_channels, out_channels):
            super().__init__()
            self.make_parameters(in_channels, out_channels, (in_channels, out_channels))

        def run(self, x, convolve):
            map = voxelops.kernel_map(x.coords, x.spatial_shape, 1, kind="submanifold")
            return x.with_features(convolve(x.features, map))
    ```
    """

    weight_name: ClassVar[str] = "weight"
    takes_sites: ClassVar[bool] = True
    """Whether a second argument of `forward` gives the output sites."""
    layout = "oik"
    """The order of the weight's axes: output channels, input channels and kernel offsets, as
    "oik", "iok", "oki" or "kio". Only the first of the channels counts all groups."""
    in_channels: int
    out_channels: int
    groups = 1
    bias: Tensor | None

    def make_parameters(
        self,
        in_channels: int,
        out_channels: int,
        weight_shape: Sequence[int],
        bias_shape: Sequence[int] | None = None,
        **factory: Any,
    ) -> None:
        """Registers and resets the weight and any bias. `factory` is `device` and `dtype`."""
        check_channels(in_channels, out_channels, self.groups)
        self.in_channels, self.out_channels = in_channels, out_channels
        for name, shape in ((self.weight_name, weight_shape), ("bias", bias_shape)):
            values = None if shape is None else torch.empty(shape, **factory)
            self.register_parameter(name, None if values is None else torch.nn.Parameter(values))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As torch's convolutions do."""
        self._initialize(self.out_channels)

    def _initialize(self, channels: int) -> None:
        """Uniform, by the number of weights for each of so many channels."""
        bound = math.sqrt(channels / self.weight_and_bias()[0].numel())
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        """The weight in its own shape, and the bias as [Cout]."""
        parameters: Any = self._parameters
        try:  # as attributes, parameters are only found after a failed lookup
            weight, bias = parameters[self.weight_name], parameters["bias"]
        except KeyError:  # pruned, parametrized or replicated
            weight, bias = getattr(self, self.weight_name), self.bias
        return weight, bias if bias is None or bias.ndim == 1 else bias.view(-1)

    def _as_stored(self, weight: Tensor, target: str = "") -> tuple[Tensor, str]:
        """The weight with its axes in the order of its memory or of `target`, and that layout."""
        layout = self.layout
        if (target or not weight.is_contiguous()) and self.groups == 1 and 3 <= weight.ndim <= 6:
            k, *_, i, o = AXES[layout, "kio", weight.ndim]
            # Some libraries' pointwise weights have a shape that does not follow their layout.
            if weight.shape[i] == self.in_channels and weight.shape[o] == self.out_channels:
                strides = {"o": weight.stride(o), "i": weight.stride(i), "k": weight.stride(k)}
                target = target or "".join(sorted(strides, key=lambda axis: -strides[axis]))
                return weight.permute(AXES[layout, target, weight.ndim]), target
        return weight, layout

    def wants_tf32(self) -> bool:
        """Whether float32 on CUDA may be multiplied as TF32."""
        return cudnn_tf32()

    def convolve(self, features: Tensor, map: KernelMap) -> Tensor:
        """[N, Cin] features at the map's inputs become [M, Cout] at its outputs."""
        weight, bias = self.weight_and_bias()
        weight, layout = self._as_stored(weight)
        sizes = self.in_channels, self.out_channels, self.groups
        return convolve(features, weight, bias, map, layout, *sizes, self.wants_tf32)

    def run(self, x: Any, convolve: Convolve, /) -> Any:
        """Finds the map, calls `convolve(features, map)`, and returns the output tensor."""
        raise NotImplementedError

    def _example(self, features: Tensor, coords: Tensor) -> Any:
        """An input with which `freeze` checks a trace. `coords` are below 32, and may lose axes."""

    def forward(self, x: Any, *args: Any) -> Any:
        return self.run(x, self.convolve, *args)


def check_channels(in_channels: int, out_channels: int, groups: int) -> None:
    checks.integer("groups", groups, 1)
    for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
        if checks.integer(name, channels, 1) % groups:
            raise ValueError(f"groups must divide {name} {channels}, got {groups}")
