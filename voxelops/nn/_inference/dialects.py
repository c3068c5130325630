"""What freezing has to know about sparse tensors and layers."""

from typing import Any

from torch import Tensor
from torch.nn import Module

from voxelops._ops.maps import KernelMap
from voxelops.nn._base import SparseSequential
from voxelops.sparse import SparseConvBase, SparseFeatures, run_layer, takes_sparse


class Dialect:
    tensor = SparseFeatures
    features = ("features", "F", "feats")
    replacers = ("with_features", "replace_feature")
    sequence = staticmethod(SparseSequential.forward)
    takes_sparse = staticmethod(takes_sparse)
    run_layer = staticmethod(run_layer)

    def features_of(self, x: Any) -> Tensor:
        features: Tensor = x.features
        return features

    def with_features(self, x: Any, features: Tensor) -> Any:
        return x.with_features(features)

    def lines_up(self, other: Any, map: KernelMap, sparse: bool) -> bool:
        return bool(other.lines_up(map, sparse))


_DIALECT = Dialect()


def dialect_of(cls: type[Module]) -> Dialect | None:
    """None unless it is a convolution whose way of running is known."""
    if not issubclass(cls, SparseConvBase):
        return None
    ours = all(method.__module__.startswith("voxelops.") for method in (cls.forward, cls.convolve))
    return _DIALECT if ours else None
