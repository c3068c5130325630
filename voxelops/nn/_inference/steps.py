"""The steps that a block's `forward` comes down to. Each makes one value from earlier ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn import Module, functional

from voxelops.nn._inference.classes import is_plain, original_class
from voxelops.nn._inference.dialects import Dialect
from voxelops.nn._inference.layers import Activation
from voxelops.sparse import OnFeatures

RELU: Activation = (1.0, 0.0, math.inf)


class Step(NamedTuple):
    run: Callable[..., Any]
    inputs: tuple[int, ...]
    """Value 0 is the block's input, and value i + 1 the result of step i."""


@dataclass(eq=False)
class Layer:
    """A layer, run as `SparseSequential` would."""

    dialect: Dialect
    module: Module

    def __call__(self, x: Any) -> Any:
        return self.dialect.run_layer(self.module, x)


@dataclass(eq=False)
class Whole:
    """A layer that is handed its input as it is, and perhaps the tensor whose sites it takes."""

    module: Module

    def __call__(self, x: Any, sites: Any = None) -> Any:
        return self.module(x) if sites is None else self.module(x, sites=sites)


@dataclass(eq=False)
class Rectify:
    """A call of `relu` or `leaky_relu` on the features."""

    dialect: Dialect
    slope: float | None
    inplace: bool

    def __call__(self, x: Any) -> Any:
        features = self.dialect.features_of(x)
        if self.slope is None:
            return self.dialect.with_features(x, functional.relu(features, self.inplace))
        return self.dialect.with_features(
            x, functional.leaky_relu(features, self.slope, self.inplace)
        )


@dataclass(eq=False)
class Add:
    """The sum of two sparse tensors, or of their features on the sites of the first."""

    dialect: Dialect
    sparse: bool
    inplace: bool

    def __call__(self, x: Any, y: Any) -> Any:
        a, b = (x, y) if self.sparse else (self.dialect.features_of(x), self.dialect.features_of(y))
        if self.inplace:
            a += b
        else:
            a = a + b
        return a if self.sparse else self.dialect.with_features(x, a)


@dataclass(eq=False)
class Replace:
    """One value's sites with another's features."""

    dialect: Dialect

    def __call__(self, x: Any, y: Any) -> Any:
        return self.dialect.with_features(x, self.dialect.features_of(y))


@dataclass(eq=False)
class Concatenate:
    """A library's `cat`, which takes a list or several arguments."""

    cat: Callable[..., Any]
    listed: bool

    def __call__(self, *tensors: Any) -> Any:
        return self.cat(list(tensors)) if self.listed else self.cat(*tensors)


def torch_class(module: Module) -> type[Module] | None:
    """The layer of torch's that this one runs on features, if it does nothing else."""
    for cls in original_class(module).__mro__ if is_plain(module) else ():
        if "forward" in vars(cls) and cls is not OnFeatures:
            return cls if cls.__module__.startswith("torch.nn.modules.") else None
    return None


def is_norm(module: Any, channels: int) -> bool:
    """Whether it is a batch normalisation with constant statistics."""
    return (
        isinstance(module, (torch.nn.BatchNorm1d, torch.nn.SyncBatchNorm))
        and torch_class(module) is not None
        and not module.training
        and module.running_var is not None
        and module.running_var.shape == (channels,)
    )


def activation_of(run: Any) -> Activation | None:
    if isinstance(run, Rectify):
        return RELU if run.slope is None else (float(run.slope), -math.inf, math.inf)
    cls = torch_class(run.module) if type(run) is Layer else None
    module: Any = getattr(run, "module", None)
    if cls is torch.nn.LeakyReLU:
        return float(module.negative_slope), -math.inf, math.inf
    if cls is torch.nn.Hardtanh:
        return 1.0, float(module.min_val), float(module.max_val)
    return RELU if cls is torch.nn.ReLU else None
