"""What all sparse layers share, and the containers."""

from typing import Any

import torch
from torch import Tensor

from voxelops._geometry import Geometry
from voxelops._maps import KernelMap
from voxelops._sparse import Sites, SparseTensor, Step


class SparseModule(torch.nn.Module):
    """Subclass this for a layer that `SparseSequential` should hand the whole `SparseTensor`."""


class SparseSequential(torch.nn.Sequential, SparseModule):
    """Runs layers in order. Plain torch layers, such as `BatchNorm1d`, see the [N, C] features."""

    def forward(self, input: Any) -> Any:
        for layer in self:
            if isinstance(input, SparseTensor) and not _takes_sparse(layer):
                input = input.with_features(layer(input.features))
            else:
                input = layer(input)
        return input


def _takes_sparse(layer: torch.nn.Module) -> bool:
    """A sparse layer, or a block that holds one."""
    return any(isinstance(module, SparseModule) for module in layer.modules())


class ToDense(SparseModule):
    """`SparseTensor.dense` as a layer."""

    def forward(self, x: SparseTensor) -> Tensor:
        return checked_input(x).dense()


def checked_input(x: SparseTensor, ndim: int | None = None) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"the input must be a SparseTensor, got {type(x).__name__}")
    if ndim is not None and len(x.spatial_shape) != ndim:
        raise ValueError(f"the input must have {ndim} spatial axes, got shape {x.spatial_shape}")
    return x


def promise_rows(layer: torch.nn.Module, features: Tensor) -> Tensor:
    """`BatchNorm1d` branches on having no rows, or one in training, and a graph cannot.

    So a compiled layer promises more, and the graph raises if an input breaks the promise.
    """
    if torch.compiler.is_compiling():
        torch._check(features.shape[0] > int(layer.training))
    return features


def follow(x: SparseTensor, window: Geometry) -> tuple[KernelMap, Sites, tuple[Step, ...]]:
    """The window's map on x, with the sites and the steps left to undo of its output."""
    before = x._current_sites()
    map, after = before.mapped(window)
    pointwise = max(window.kernel_size + window.stride) == 1 and max(window.padding) == 0
    if after is before or pointwise:
        return map, after, x._steps
    return map, after, (*x._steps, Step(map, before, after))
