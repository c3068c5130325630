"""Helpers for writing torchsparse layers."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import Sizes, geometry
from voxelops.compat.torchsparse.tensor import SparseTensor


def fapply(
    input: SparseTensor, fn: Callable[..., Tensor], *args: Any, **kwargs: Any
) -> SparseTensor:
    """A function of the features, on the same sites."""
    return input.with_features(fn(input.feats, *args, **kwargs))


def get_kernel_offsets(
    size: Sizes, stride: Sizes = 1, dilation: Sizes = 1, device: Any = "cpu"
) -> Tensor:
    """int32 [K, 3]. x runs fastest if K is odd, and otherwise z."""
    _, size, stride, _, dilation, _ = geometry(3, "regular", size, stride, 0, dilation)
    x, y, z = (
        (torch.arange(k) - (k - 1) // 2) * s * d
        for k, s, d in zip(size, stride, dilation, strict=True)
    )
    odd = math.prod(size) % 2
    offsets = torch.cartesian_prod(z, y, x).flip(1) if odd else torch.cartesian_prod(x, y, z)
    return offsets.to(device, torch.int32)
