"""What a sparse tensor and a tensor field share: rows of features, each in a batch element."""

import builtins
import enum
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxelops import gather, scatter
from voxelops.compat._core import checks
from voxelops.compat._lattice import Merged, require
from voxelops.compat.MinkowskiEngine._manager import (
    CoordinateManager,
    CoordinateMapKey,
    named,
    new_manager,
)

Self = TypeVar("Self", bound="Rows")
Combine = Callable[[Any, Any], Any]


@named
class SparseTensorQuantizationMode(enum.Enum):
    """How the rows that share a site become one. The "random" one is the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


_REDUCTIONS = {"UNWEIGHTED_AVERAGE": "mean", "UNWEIGHTED_SUM": "sum", "MAX_POOL": "max"}


def quantized(
    features: Tensor, merged: Merged | None, mode: SparseTensorQuantizationMode
) -> Tensor:
    if merged is None:
        return features
    first, inverse = merged
    if mode.name in _REDUCTIONS:
        return scatter(features, inverse, first.shape[0], _REDUCTIONS[mode.name], check=False)
    if mode is not SparseTensorQuantizationMode.RANDOM_SUBSAMPLE:
        require(
            inverse == torch.arange(inverse.shape[0], device=inverse.device),
            f"quantization_mode must be able to merge duplicates, got {mode.name}",
        )
    return gather(features, first, check=False)


class Rows:
    _F: Tensor
    _key: CoordinateMapKey
    _manager: CoordinateManager
    quantization_mode: SparseTensorQuantizationMode

    def _set(
        self,
        features: Tensor,
        coordinates: Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        mode: SparseTensorQuantizationMode,
        device: Any,
    ) -> Tensor | None:
        """Takes what both constructors take, and returns the coordinates to insert, if any."""
        self._F = checks.tensor("features", features, None, "N, C").to(device)
        self.quantization_mode = SparseTensorQuantizationMode(mode)
        if not isinstance(manager, CoordinateManager | None):
            raise TypeError(
                f"coordinate_manager must be a CoordinateManager, got {type(manager).__name__}"
            )
        if coordinates is None and key is not None and manager is not None:
            self._key, self._manager = key, manager
            return None
        if coordinates is None or key is not None:
            raise ValueError("give either coordinates, or a key with its coordinate_manager")
        coordinates = checks.tensor("coordinates", coordinates, None, "N, 1 + D").to(device)
        checks.same_rows("features", self._F, coordinates.shape[0], "coordinates")
        checks.same_device(features=self._F, coordinates=coordinates)
        self._manager = manager or new_manager(coordinates.shape[1] - 1)
        return coordinates

    def _like(self: Self, features: Tensor, key: CoordinateMapKey | None = None) -> Self:
        """A layer's result."""
        out = object.__new__(type(self))
        out._F, out._key, out._manager = features, key or self._key, self._manager
        out.quantization_mode = self.quantization_mode
        return out

    @property
    def coordinates(self) -> Tensor:
        raise NotImplementedError

    def _batch(self) -> Tensor:
        return self.coordinates[:, 0].long()

    @property
    def C(self) -> Tensor:
        return self.coordinates

    @property
    def F(self) -> Tensor:
        return self._F

    features = F

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self._key

    @property
    def tensor_stride(self) -> list[int]:
        return self._key.get_tensor_stride()

    @property
    def D(self) -> int:
        return self._manager.D

    dimension = D

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each batch element, ascending."""
        batch, count = self._batch().long(), self._manager._batch_size()
        return list(batch.argsort(stable=True).split(batch.bincount(minlength=count).tolist()))

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.C[self.decomposition_permutations[batch_index], 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self.decomposition_permutations[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    @property
    def shape(self) -> torch.Size:
        return self._F.shape

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self._F.requires_grad_(requires_grad)

    def size(self) -> torch.Size:
        return self._F.shape

    def get_device(self) -> int:
        return self._F.get_device()

    def __len__(self) -> int:
        return len(self._F)

    def _holding(self: Self, features: Tensor) -> Self:
        self._F = features
        return self

    def float(self: Self) -> Self:
        """In place, like `double` and `detach`."""
        return self._holding(self._F.float())

    def double(self: Self) -> Self:
        return self._holding(self._F.double())

    def detach(self: Self) -> Self:
        return self._holding(self._F.detach())

    def _aligned(self, other: Any) -> Any:
        """The features of an operand whose rows are these."""
        if not isinstance(other, Rows):
            return other
        if type(other) is not type(self) or other._manager is not self._manager:
            raise ValueError("tensors must be of one kind and share their coordinate_manager")
        if other._key != self._key:
            raise ValueError(
                f"tensors must have the same coordinate_map_key, got {self._key} and {other._key}"
            )
        return other._F

    def _combined(self: Self, combine: Combine, other: Any) -> Self:
        return self._like(combine(self._F, self._aligned(other)))

    def __add__(self: Self, other: Any) -> Self:
        return self._combined(operator.add, other)

    def __sub__(self: Self, other: Any) -> Self:
        return self._combined(operator.sub, other)

    def __mul__(self: Self, other: Any) -> Self:
        return self._combined(operator.mul, other)

    def __truediv__(self: Self, other: Any) -> Self:
        return self._combined(operator.truediv, other)

    def __pow__(self: Self, power: builtins.float) -> Self:
        return self._like(self._F**power)

    def __iadd__(self: Self, other: Any) -> Self:
        return self._holding(self._F.add_(self._aligned(other)))

    def __isub__(self: Self, other: Any) -> Self:
        return self._holding(self._F.sub_(self._aligned(other)))

    def __imul__(self: Self, other: Any) -> Self:
        return self._holding(self._F.mul_(self._aligned(other)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(features={list(self.shape)}, {self.dtype}, {self._key})"


def checked_rows(input: Any, kind: type[Self], name: str = "input") -> Self:
    if not isinstance(input, kind):
        expected = "SparseTensor or TensorField" if kind is Rows else kind.__name__
        raise TypeError(f"{name} must be a {expected}, got {type(input).__name__}")
    return input
