"""What all sparse layers share, and the containers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap
from voxelops._sparse import SparseTensor, Step


class SparseModule(torch.nn.Module):
    """Subclass this for a layer that `SparseSequential` should hand the whole `SparseTensor`."""


class SparseSequential(torch.nn.Sequential, SparseModule):
    """Runs layers in order. Plain torch layers, such as `BatchNorm1d`, see the [N, C] features."""

    def forward(self, input: Any) -> Any:
        for layer in self:
            if isinstance(input, SparseTensor) and not _takes_sparse(layer):
                input = checked_input(input, layer).with_features(layer(input.features))
            else:
                input = layer(input)
        return input


def _takes_sparse(layer: torch.nn.Module) -> bool:
    """A sparse layer, or a block that holds one."""
    if not layer._modules:
        return isinstance(layer, SparseModule)
    return any(isinstance(module, SparseModule) for module in layer.modules())


class ToDense(SparseModule):
    """`SparseTensor.dense` as a layer."""

    def forward(self, x: SparseTensor) -> Tensor:
        return checked_input(x, self).dense()


def checked_input(x: SparseTensor, layer: torch.nn.Module, ndim: int | None = None) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"the input must be a SparseTensor, got {type(x).__name__}")
    if ndim is not None and len(x.spatial_shape) != ndim:
        raise ValueError(f"the input must have {ndim} spatial axes, got shape {x.spatial_shape}")
    if x._padding is not None and layer.training:
        raise ValueError(
            "a tensor with a capacity is for inference, since its padding would enter the batch "
            f"statistics, but this {type(layer).__name__} is in training mode; call eval()"
        )
    return x


def promise_rows(layer: torch.nn.Module, features: Tensor) -> Tensor:
    """`BatchNorm1d` branches on having no rows, or one in training, and a graph cannot.

    So a compiled layer promises more, and the graph raises if an input breaks the promise.
    """
    if torch.compiler.is_compiling():
        torch._check(features.shape[0] > int(layer.training))
    return features


def slide(
    layer: torch.nn.Module,
    x: SparseTensor,
    window: Geometry,
    apply: Callable[[Tensor, KernelMap], Tensor],
) -> SparseTensor:
    """Run `apply` over the window's map, and note the step if an inverse layer could undo it."""
    before, padding, steps, capacity = x._current_sites(), x._padding, x._steps, None
    if padding is not None and window.kind != "submanifold":
        capacity, padding = padding.take()
    map, after = before.mapped(window, capacity)
    if after is not before and (
        max(window.kernel_size + window.stride) > 1 or max(window.padding) > 0
    ):
        steps = (*steps, Step(map, before, after))
    out = x._moved(promise_rows(layer, apply(x.features, map)), after, steps)
    if padding is not None:
        out._padding = padding.including(before.report, after.report)
    return out
