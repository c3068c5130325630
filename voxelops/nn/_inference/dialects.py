"""What freezing has to know about each library's sparse tensors and layers."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Module

from voxelops._ops.maps import KernelMap
from voxelops._sparse import SparseTensor
from voxelops.nn._base import SparseSequential, run_layer, takes_sparse


class Dialect:
    """A library's convolutions name theirs as `_dialect`.

    Their `_through(x, convolve)` runs any `_convolve(features, map)` in place of their own.
    """

    tensor: ClassVar[type]
    weight: ClassVar[str] = "weight"
    features: ClassVar[tuple[str, ...]] = ("features",)
    """The attributes that hold a tensor's features."""
    replacers: ClassVar[tuple[str, ...]] = ()
    """The methods that give a tensor with other features."""
    sequence: ClassVar[Any] = None
    """The `forward` of a container that hands plain layers the features."""
    writes_features: ClassVar[bool] = False
    """Whether that container stores their results in the tensor that it was given."""

    def members(self, original: type[Module]) -> dict[str, Any]:
        """What a convolution's class lacks for freezing."""
        return {}

    def layout(self, conv: Any) -> str:
        return "kio"

    def groups(self, conv: Any) -> int:
        return 1

    def features_of(self, x: Any) -> Tensor:
        features: Tensor = getattr(x, self.features[0])
        return features

    def live_features(self, x: Any) -> Tensor:
        return self.features_of(x)

    def with_features(self, x: Any, features: Tensor) -> Any:
        return x._like(features)

    def takes_sparse(self, layer: Module) -> bool:
        return hasattr(layer, "_only_unwraps")

    def run_layer(self, layer: Module, x: Any) -> Any:
        if isinstance(x, self.tensor) and not self.takes_sparse(layer):
            return self.with_features(x, layer(self.features_of(x)))
        return layer(x)

    def sums_rows(self, x: Any) -> bool:
        """Whether a convolution first adds up the rows of duplicate sites."""
        return False

    def lines_up(self, other: Any, map: KernelMap, sparse: bool) -> bool:
        """Whether its rows are those of the map's outputs, in a sum of tensors or of features."""
        same = self.features_of(other).shape[0] == map._table.shape[0]
        if not torch.compiler.is_compiling():
            return same
        return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(same))

    def summed(self, total: Any, second: Any) -> Any:
        """Completes a sum of tensors, which is so far the first one with other features."""
        return total


class Native(Dialect):
    """For spconv's drop-in too."""

    tensor = SparseTensor
    replacers = ("with_features", "replace_feature")
    sequence = staticmethod(SparseSequential.forward)

    def layout(self, conv: Any) -> str:
        return str(conv._layout)

    def groups(self, conv: Any) -> int:
        return int(conv.groups)

    def live_features(self, x: Any) -> Tensor:
        live: Tensor = x.features if x._padding is None else x.features[x.coords[:, 0] >= 0]
        return live

    def with_features(self, x: Any, features: Tensor) -> Any:
        return x.with_features(features)

    def takes_sparse(self, layer: Module) -> bool:
        return takes_sparse(layer)

    def run_layer(self, layer: Module, x: Any) -> Any:
        return run_layer(layer, x)

    def sums_rows(self, x: Any) -> bool:
        return x._current_sites().merged is not None

    def lines_up(self, other: Any, map: KernelMap, sparse: bool) -> bool:
        if sparse and type(other).__add__ is SparseTensor.__add__:
            return other._current_sites().coords is map.out_coords
        # Rows that the drop-in merged are spread out again afterwards.
        return not self.sums_rows(other) and super().lines_up(other, map, sparse)

    def summed(self, total: Any, second: Any) -> Any:
        if total._padding is not None:
            total._padding = total._padding.including(*second._reports)
        return total


_NATIVE = Native()
FOREIGN: dict[str, Callable[[], Dialect]] = {}
"""For convolutions that a peer defines, by the module and name of their `forward`."""


def dialect_of(cls: type[Module]) -> Dialect | None:
    """None unless it is a convolution whose way of running is known."""
    forward = cls.forward
    if found := FOREIGN.get(f"{forward.__module__}.{getattr(forward, '__qualname__', '')}"):
        return found()
    methods = [forward, getattr(cls, "_through", None), getattr(cls, "_convolve", None)]
    if all(str(getattr(method, "__module__", "")).startswith("voxelops.") for method in methods):
        return getattr(cls, "_dialect", _NATIVE)
    return None
