"""The nodes that a block's `forward` comes down to. Each makes one value from earlier ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from voxelops.inference.layers import Activation
from voxelops.sparse import run_layer

ACTIVATIONS = (torch.nn.ReLU, torch.nn.LeakyReLU, torch.nn.Hardtanh)


class Node(NamedTuple):
    run: Callable[..., Any]
    inputs: tuple[int, ...]
    """Value 0 is the block's input, and value i + 1 the result of node i."""


@dataclass(eq=False)
class Layer:
    """A layer, run as `SparseSequential` would."""

    module: Module

    def __call__(self, x: Any) -> Any:
        return run_layer(self.module, x)


@dataclass(eq=False)
class Whole:
    """A layer that is handed its input as it is, and perhaps the tensor whose sites it takes."""

    module: Module

    def __call__(self, x: Any, sites: Any = None) -> Any:
        return self.module(x) if sites is None else self.module(x, sites=sites)


@dataclass(eq=False)
class Add:
    """The sum of two `whole` tensors, or of their features on the sites of the first."""

    whole: bool
    inplace: bool

    def __call__(self, x: Any, y: Any) -> Any:
        a, b = (x, y) if self.whole else (x._features, y._features)
        if self.inplace:
            a += b
        else:
            a = a + b
        return a if self.whole else x.with_features(a)


def replace(x: Any, y: Any) -> Any:
    """One value's sites with another's features."""
    return x.with_features(y._features)


def features(x: Any) -> Any:
    return x._features


def activation_of(module: Any) -> Activation:
    """Of a layer among `ACTIVATIONS`, by its present settings."""
    if isinstance(module, torch.nn.ReLU):
        return 1.0, 0.0, math.inf
    if isinstance(module, torch.nn.Hardtanh):
        return 1.0, float(module.min_val), float(module.max_val)
    return float(module.negative_slope), -math.inf, math.inf
