"""How layers are handed a sparse tensor: whole, or as its features."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module, SyncBatchNorm

from voxelops._runtime.promises import promise_batch
from voxelops.sparse.features import SparseFeatures
from voxelops.sparse.padded import padded, plain

X = TypeVar("X", bound=SparseFeatures)
ROW_NORMS = (BatchNorm1d, SyncBatchNorm)


class SparseModule(Module):
    """Subclass this for a layer that `SparseSequential` should hand the whole `SparseTensor`."""


class OnFeatures(SparseModule):
    """Mixed in before a torch layer, which then takes sparse tensors too."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseFeatures):
            return _on_features(self, super().forward, input)
        return super().forward(input)


class OnChild(SparseModule):
    """Runs the torch layer that it keeps under `child_name` on the features."""

    child_name: ClassVar[str]

    def forward(self, input: Any) -> Any:
        if not isinstance(input, SparseFeatures):
            raise TypeError(f"input must be a SparseTensor, got {type(input).__name__}")
        child = getattr(self, self.child_name)
        return _on_features(child, child, input)


def takes_sparse(layer: Module) -> bool:
    """Whether this is a sparse layer, or a block that holds one."""
    if not layer._modules:
        return isinstance(layer, SparseModule)
    return any(isinstance(module, SparseModule) for module in layer.modules())


def run_layer(layer: Module, input: Any) -> Any:
    """`layer(input)`, but a plain torch layer sees just the features of a sparse tensor."""
    if isinstance(input, SparseFeatures) and not takes_sparse(layer):
        return _on_features(layer, layer, input)
    return layer(input)


def run_layers(layers: Iterable[Any], input: Any, in_place: bool = False) -> Any:
    """`run_layer` for each in turn. `in_place` gives plain layers' results to their input."""
    features, in_graph = None, torch.compiler.is_compiling()
    for layer in layers:
        if takes_sparse(layer) or not isinstance(input, SparseFeatures):
            input, features = (
                layer(input if features is None else input.with_features(features)),
                None,
            )
            continue
        # Plain layers in a row hand on the features alone.
        if features is None:
            features, is_padded = input._features, input.status is not None
        features = (
            _guarded(layer, layer, features, is_padded)
            if in_graph or is_padded
            else layer(features)
        )
        if in_place:
            input._features, features = features, None
    return input if features is None else input.with_features(features)


def _on_features(layer: Module, forward: Callable[[Tensor], Tensor], x: X) -> X:
    return x.with_features(_guarded(layer, forward, x._features, x.status is not None))


def _guarded(
    layer: Any, forward: Callable[[Tensor], Tensor], features: Tensor, is_padded: bool
) -> Tensor:
    """`forward(features)`, with what layers need on padded rows and in a graph."""
    if is_padded:
        refuse_training(layer)
        out: Tensor = plain(forward(padded(features)))
        return out
    if layer.training:
        promise_batch(features)
    return forward(features)


def refuse_training(layer: Module) -> None:
    """For a layer that was given a tensor with a capacity."""
    if layer.training:
        raise ValueError(
            "a tensor with a capacity is for inference, since its padding would enter the batch "
            f"statistics, but this {type(layer).__name__} is in training mode; call eval()"
        )


def checked_input(x: Any, kind: type[X], layer: Module) -> X:
    if not isinstance(x, kind):
        raise TypeError(f"the input must be a {kind.__name__}, got {type(x).__name__}")
    if layer.training and x.status is not None:
        refuse_training(layer)
    return x
