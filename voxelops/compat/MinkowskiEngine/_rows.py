"""What a sparse tensor and a tensor field share: rows of features, each in a batch element."""

import builtins
import enum
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxelops._runtime import checks
from voxelops.compat.MinkowskiEngine._manager import (
    CoordinateManager,
    CoordinateMapKey,
    MismatchError,
    manager_for,
)
from voxelops.sparse import SparseFeatures, grids
from voxelops.sparse.coordinates import Merged
from voxelops.sparse.padded import plain
from voxelops.sparse.status import Status

Self = TypeVar("Self", bound="Rows")
Combine = Callable[[Any, Any], Any]


class SparseTensorQuantizationMode(enum.Enum):
    """How the rows that share a site become one. The "random" one is the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


_REDUCTIONS = {
    "RANDOM_SUBSAMPLE": "first",
    "UNWEIGHTED_AVERAGE": "mean",
    "UNWEIGHTED_SUM": "sum",
    "MAX_POOL": "max",
}


def quantized(
    features: Tensor, merged: Merged | None, mode: SparseTensorQuantizationMode
) -> Tensor:
    if merged is None:
        return features
    if mode.name not in _REDUCTIONS:
        sites, _, inverse = merged
        kept = (inverse == torch.arange(inverse.shape[0], device=inverse.device)) | (inverse < 0)
        message = f"quantization_mode must be able to merge duplicates, got {mode.name}"
        grids.require(kept, message, sites.status is not None)
    return merged.reduced(features, _REDUCTIONS.get(mode.name, "first"))


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """DDP and FSDP look for a model's inputs and outputs in dataclasses, and copy those."""

    features: Tensor
    coordinate_map_key: CoordinateMapKey
    coordinate_manager: CoordinateManager
    quantization_mode: SparseTensorQuantizationMode


class Rows(SparseFeatures, _Fields):
    feature_names = ("F", "features")
    _key: CoordinateMapKey
    _manager: CoordinateManager
    _C: Tensor | None = None
    _owner: Any = None

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: int | Sequence[int] = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode | None = None,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
        *,
        capacity: int | Sequence[int] | None = None,
        batch_size: int | None = None,
    ) -> None:
        self._features = checks.tensor("features", features, None, "N, C").to(device)
        key, manager = coordinate_map_key, coordinate_manager
        if quantization_mode is not None:
            self.quantization_mode = SparseTensorQuantizationMode(quantization_mode)
        if not isinstance(manager, CoordinateManager | None):
            raise TypeError(
                f"coordinate_manager must be a CoordinateManager, got {type(manager).__name__}"
            )
        if coordinates is None and key is not None and manager is not None:
            self._key, self._manager = key, manager
            self._owner = None if torch.compiler.is_compiling() else manager._owner()
            count = self.batch_indices().shape[0]
            checks.same_rows("features", self._features, count, "the key's coordinates")
        elif coordinates is None or key is not None:
            raise ValueError("give either coordinates, or a key with its coordinate_manager")
        else:
            coordinates = checks.tensor("coordinates", coordinates, None, "N, 1 + D").to(device)
            checks.same_rows("features", self._features, coordinates.shape[0], "coordinates")
            checks.same_device(features=self._features, coordinates=coordinates)
            self._manager = manager_for(coordinates, manager, capacity, batch_size)
            self._insert(coordinates, tensor_stride)
        if requires_grad is not None:
            self._features.requires_grad_(requires_grad)

    def _insert(self, coordinates: Tensor, tensor_stride: int | Sequence[int]) -> None:
        raise NotImplementedError

    def _like(self: Self, features: Tensor, key: CoordinateMapKey | None = None) -> Self:
        """A layer's result."""
        out = object.__new__(type(self))
        out._features, out._key, out._manager = plain(features), key or self._key, self._manager
        out.quantization_mode = self.quantization_mode
        out._owner = self._owner if key is None else self._manager._map_owner()
        return out

    def with_features(self: Self, features: Tensor) -> Self:
        return self._like(features)

    @property
    def status(self) -> Status | None:
        return self._manager._status

    def _stored_coordinates(self) -> Tensor:
        raise NotImplementedError

    @property
    def coordinates(self) -> Tensor:
        """This tensor's own copy."""
        if self._C is None:
            self._C = self._stored_coordinates()
        return self._C

    C = coordinates

    F = _F = SparseFeatures.features

    @property
    def coordinate_manager(self) -> CoordinateManager:  # type: ignore[override]
        return self._manager

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:  # type: ignore[override]
        return self._key

    coordinate_key = coordinate_map_key

    @property
    def tensor_stride(self) -> list[int]:
        return self._key.get_tensor_stride()

    @property
    def D(self) -> int:
        return self._manager.D

    dimension = _D = D

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each batch element, ascending."""
        return self._manager._by_batch(self.batch_indices())[1]

    _batchwise_row_indices = _sorted_batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._features[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.C[self.decomposition_permutations[batch_index], 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._features[self.decomposition_permutations[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    @property
    def shape(self) -> torch.Size:
        return self._features.shape

    @property
    def requires_grad(self) -> bool:
        return self._features.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self._features.requires_grad_(requires_grad)

    def get_device(self) -> int:
        return self._features.get_device()

    def __len__(self) -> int:
        return len(self._features)

    def _holding(self: Self, features: Tensor) -> Self:
        self._features = features
        return self

    def float(self: Self) -> Self:
        """In place, like `double` and `detach`."""
        return self._holding(self._features.float())

    def double(self: Self) -> Self:
        return self._holding(self._features.double())

    def detach(self: Self) -> Self:
        return self._holding(self._features.detach())

    def _shared_key(self, other: "Rows") -> CoordinateMapKey:
        """The key of another tensor, which must mean something to this one's manager."""
        if other._manager is not self._manager:
            raise MismatchError("tensors must share their coordinate_manager")
        return other._key

    def _aligned(self, other: Any) -> Any:
        """The features of an operand whose rows are these."""
        if not isinstance(other, Rows):
            return other
        if self._shared_key(other) != self._key or type(other) is not type(self):
            raise MismatchError(
                f"tensors must be of one kind with the same coordinate_map_key, got {self}, {other}"
            )
        return other._features

    def _combined(self: Self, combine: Combine, other: Any) -> Self:
        return self._like(combine(self._features, self._aligned(other)))

    def __add__(self: Self, other: Any) -> Self:
        return self._combined(operator.add, other)

    def __sub__(self: Self, other: Any) -> Self:
        return self._combined(operator.sub, other)

    def __mul__(self: Self, other: Any) -> Self:
        return self._combined(operator.mul, other)

    def __truediv__(self: Self, other: Any) -> Self:
        return self._combined(operator.truediv, other)

    def __pow__(self: Self, power: builtins.float) -> Self:
        return self._like(self._features**power)

    def __iadd__(self: Self, other: Any) -> Self:
        return self._holding(self._features.add_(self._aligned(other)))

    def __isub__(self: Self, other: Any) -> Self:
        return self._holding(self._features.sub_(self._aligned(other)))

    def __imul__(self: Self, other: Any) -> Self:
        return self._holding(self._features.mul_(self._aligned(other)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(features={list(self.shape)}, {self.dtype}, {self._key})"


def checked_rows(input: Any, kind: type[Self], name: str = "input") -> Self:
    if not isinstance(input, kind):
        expected = "SparseTensor or TensorField" if kind is Rows else kind.__name__
        raise TypeError(f"{name} must be a {expected}, got {type(input).__name__}")
    return input
