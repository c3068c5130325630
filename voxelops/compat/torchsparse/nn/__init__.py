"""torchsparse's layers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import Sizes, geometry
from voxelops.compat.torchsparse import _versions
from voxelops.compat.torchsparse.nn import _conv
from voxelops.compat.torchsparse.nn import functional as functional
from voxelops.compat.torchsparse.nn import utils as utils
from voxelops.compat.torchsparse.tensor import SparseTensor
from voxelops.nn._norm import group_norm
from voxelops.sparse import OnFeatures, SparseConvBase, SparseModule
from voxelops.sparse.conv import Convolve


class Conv3d(SparseConvBase):
    """A convolution whose `kernel` is [K, Cin, Cout], or [Cin, Cout] for one offset.

    After the stride, 1.4 takes `dilation`, `bias` and `transposed`. 2.1 takes `padding` before
    those, and `generative` and `config` after them. A `transposed` layer returns to the sites of
    the earlier tensor with the finer stride.
    """

    weight_name, layout, takes_sites = "kernel", "kio", False
    # Layers that were pickled without these are 1.4's.
    version: str | None = "1.4"
    padding: tuple[int, ...] = (0, 0, 0)
    generative = False
    _config: Any = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        given = _conv.options(args, kwargs, _conv.Options._fields[1:])
        window = geometry(3, "regular", kernel_size, stride, given.padding, given.dilation)
        self.kernel_size, self.stride = window.kernel_size, window.stride
        self.version, _, self.dilation, bias, self.transposed, self.generative, self._config = given
        if self.generative and not self.transposed:
            raise ValueError("a generative layer must be transposed")
        axes = zip(self.kernel_size, self.stride, window.padding, strict=True)
        self.padding = tuple(k // 2 if k % 2 and step == 1 else pad for k, step, pad in axes)
        self.kernel_volume = math.prod(self.kernel_size)
        stacked = self.kernel_volume > 1 or (self.version == "2.1" and max(self.stride) > 1)
        offsets = [self.kernel_volume] if stacked else []
        shape, bias_shape = (*offsets, in_channels, out_channels), [out_channels] if bias else None
        self.make_parameters(in_channels, out_channels, shape, bias_shape)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """Only 2.1 gives a strided kernel of one offset three axes."""
        stored = state.get(prefix + "kernel")
        if self.version is None and self.kernel_volume == 1 and stored is not None:
            state[prefix + "kernel"] = stored[0] if stored.shape[:-2] == (1,) else stored
        super()._load_from_state_dict(state, prefix, *args)

    def reset_parameters(self) -> None:
        self._initialize(self.in_channels if self.transposed else self.out_channels)

    def wants_tf32(self) -> bool:
        return _conv.wants_tf32(self.version)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self.run(input, self.convolve)

    def _example(self, features: Any, coords: Any) -> SparseTensor:
        version = self.version or _versions.chosen() or "2.1"
        return SparseTensor(features, coords[:, :4].roll(-(version == "1.4"), 1), version=version)

    def run(self, x: SparseTensor, convolve: Convolve) -> SparseTensor:
        kinds = self.transposed, self.generative
        given = _conv.Options(self.version, self.padding, 1, False, *kinds, self._config)
        return _conv.run(x, convolve, tuple(self.kernel_size), tuple(self.stride), given)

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


class SiLU(OnFeatures, torch.nn.SiLU):
    """`torch.nn.SiLU` on the features."""


class InstanceNorm(OnFeatures, torch.nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d` on the features, which normalizes each row by itself."""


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
