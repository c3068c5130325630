"""What all sparse layers share, and the containers."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap
from voxelops._runtime import checks, promises
from voxelops._sparse import SparseTensor, Step

_warned: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


class SparseModule(torch.nn.Module):
    """Subclass this for a layer that `SparseSequential` should hand the whole `SparseTensor`."""


class SparseSequential(torch.nn.Sequential, SparseModule):
    """Runs layers in order. Plain torch layers, such as `BatchNorm1d`, see the [N, C] features."""

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = run_layer(layer, input)
        return input


class Residual(SparseModule):
    """`body(x) + shortcut(x)`, where the shortcut defaults to `x` itself.

    Both are run as by `SparseSequential`, so a plain `Linear` serves as a shortcut.
    """

    def __init__(self, body: torch.nn.Module, shortcut: torch.nn.Module | None = None) -> None:
        super().__init__()
        if not isinstance(body, torch.nn.Module):
            raise TypeError(f"body must be a Module, got {type(body).__name__}")
        if not isinstance(shortcut, torch.nn.Module | None):
            raise TypeError(f"shortcut must be a Module or None, got {type(shortcut).__name__}")
        self.body, self.shortcut = body, shortcut

    def forward(self, x: SparseTensor) -> SparseTensor:
        y: SparseTensor = run_layer(self.body, checked_input(x, self))
        skipped: SparseTensor = x if self.shortcut is None else run_layer(self.shortcut, x)
        return y + skipped


def run_layer(layer: torch.nn.Module, input: Any) -> Any:
    if isinstance(input, SparseTensor) and not takes_sparse(layer):
        return checked_input(input, layer).with_features(layer(input.features))
    return layer(input)


def takes_sparse(layer: torch.nn.Module) -> bool:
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


def weight_and_bias(layer: Any) -> tuple[Tensor, Tensor | None]:
    """As attributes, parameters are only found after a failed lookup, which costs a microsecond."""
    try:
        return layer._parameters["weight"], layer._parameters["bias"]
    except KeyError:  # pruned, parametrised or replicated
        return layer.weight, layer.bias


def promise_rows(layer: torch.nn.Module, features: Tensor) -> Tensor:
    """`BatchNorm1d` branches on having no rows, or one in training, and a graph cannot.

    So a compiled layer promises more, and the graph raises if an input breaks the promise.
    """
    if torch.compiler.is_compiling():
        promises.promise_rows(features, 1 + layer.training)
    return features


def slide(
    layer: torch.nn.Module,
    x: SparseTensor,
    window: Geometry,
    apply: Callable[[Tensor, KernelMap], Tensor],
    sites: SparseTensor | None = None,
) -> SparseTensor:
    """Run `apply` over the window's map, and note the step if an inverse layer could undo it."""
    if sites is not None:
        return _slide_onto(layer, x, window, apply, sites)
    before, padding, steps, capacity = x._current_sites(), x._padding, x._steps, None
    if padding is not None and window.kind != "submanifold":
        capacity, padding = padding.take()
    lost = before.past_the_edge(window) if window.kind == "regular" else None
    map, after = before.mapped(window, capacity)
    if lost is not None and lost and layer not in _warned:
        _warned.add(layer)
        warnings.warn(
            f"{int(lost):,} of {len(before.coords):,} sites at the edge of spatial_shape "
            f"{before.shape} reach no output of {layer}, and are lost. Give the layer "
            "ceil_mode=True, or make the grid with VoxelGrid.around",
            stacklevel=2,
        )
    if after is not before and (
        max(window.kernel_size + window.stride) > 1 or max(window.padding) > 0
    ):
        steps = (*steps, Step(map, before, after, window))
    out = x._moved(promise_rows(layer, apply(x.features, map)), after, steps)
    if padding is not None:
        out._padding = padding.including(before.report, after.report)
    return out


def _slide_onto(
    layer: torch.nn.Module,
    x: SparseTensor,
    window: Geometry,
    apply: Callable[[Tensor, KernelMap], Tensor],
    y: SparseTensor,
) -> SparseTensor:
    """The result is on `y`'s sites, and has its steps left to undo."""
    if not isinstance(y, SparseTensor):
        raise TypeError(f"sites must be a SparseTensor, got {type(y).__name__}")
    before, after = x._current_sites(), y._current_sites()
    checks.same_device(x=before.coords, sites=after.coords)
    if before.padded != after.padded:
        raise ValueError("the input and sites must both have a capacity, or neither")
    if before.batch_size != after.batch_size:
        raise ValueError(
            f"sites must have batch_size {before.batch_size} like the input, got {after.batch_size}"
        )
    _check_level(window, before.shape, after.shape)
    features = promise_rows(layer, apply(x.features, before.onto(window, after)))
    out = x._moved(features, after, y._steps)
    if out._padding is not None:
        out._padding = out._padding.including(before.report, *y._reports)
    return out


def _check_level(window: Geometry, shape: tuple[int, ...], given: tuple[int, ...]) -> None:
    """Refuse sites of another resolution. Rounding, on the way down or up, is allowed for."""
    expected = window.ceiled().out_shape(shape)
    slack = window.stride if window.kind == "transposed" else [min(s, 2) for s in window.stride]
    if len(given) != len(expected) or any(
        abs(a - b) >= room for a, b, room in zip(given, expected, slack, strict=True)
    ):
        raise ValueError(
            f"sites must have the layer's output shape {expected}, give or take the rounding of "
            f"its stride, got spatial_shape {given}"
        )
