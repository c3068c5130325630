"""`SparseTensor`, on distinct integer sites, and `TensorField`, on any real positions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops import gather, scatter
from voxelops.compat._core import blend_rows, checks, spread_rows
from voxelops.compat._lattice import Lattice, Merged, flip_axes
from voxelops.compat.MinkowskiEngine._manager import CoordinateManager, CoordinateMapKey, named
from voxelops.compat.MinkowskiEngine._rows import Combine, Rows, checked_rows, quantized
from voxelops.compat.MinkowskiEngine._rows import SparseTensorQuantizationMode as Mode


@named
class SparseTensor(Rows):
    """Features at rows of batch index and position, which may be negative.

    Rows keep their order. Duplicates merge into the first of them, as `quantization_mode` says.
    """

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: int | Sequence[int] = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        place = coordinates, coordinate_map_key, coordinate_manager
        coordinates = self._set(features, *place, quantization_mode, device)
        if coordinates is not None:
            self._key, merged = self._manager._insert(coordinates, tensor_stride)
            self._F = quantized(self._F, merged, self.quantization_mode)
            rows = torch.arange(coordinates.shape[0], device=coordinates.device)
            self.unique_index, self.inverse_mapping = merged or (rows, rows)
        checks.same_rows("features", self._F, self._lattice.count, "the key's sites")
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def _lattice(self) -> Lattice:
        return self._manager._lattice(self._key)

    def _batch(self) -> Tensor:
        return self._lattice.sites.coords[:, 0]

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return self._key

    @property
    def coordinates(self) -> Tensor:
        return self._manager.get_coordinates(self._key)

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Linear interpolation between the sites of this stride. Missing ones count as zeros."""
        return blend_rows(self._F, *self._corners(query_coordinates))

    def _corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        positions = self._manager._checked(positions).detach()
        checks.same_device(features=self._F, coordinates=positions)
        return self._lattice.corners(flip_axes(positions))

    def interpolate(self, X: "TensorField") -> "TensorField":
        """This tensor interpolated at the field's positions."""
        return checked_rows(X, TensorField, "X")._like(self.features_at_coordinates(X.C))

    def slice(self, X: Rows) -> "TensorField":
        """For each of the rows that `X` was made of, the features of its site here."""
        if isinstance(X, SparseTensor):
            self._aligned(X)
            rows = X.inverse_mapping
            return TensorField(
                gather(self._F, rows), self.C[rows], coordinate_manager=self._manager
            )
        field = checked_rows(X, TensorField, "X")
        return field._like(gather(self._F, field._rows_in(self._lattice), check=False))

    def cat_slice(self, X: "TensorField") -> "TensorField":
        """`slice`, followed by the field's own channels."""
        field = checked_rows(X, TensorField, "X")
        return field._like(torch.cat([self.slice(field).F, field.F], 1))

    def dense(
        self,
        shape: Sequence[int] | None = None,
        min_coordinate: Tensor | int | None = None,
        contract_stride: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[B, C, *extent] from `min_coordinate` or 0 on, the least coordinates, and the stride."""
        batch, cells = self.C[:, 0].long(), self.C[:, 1:].long()
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32, device="cpu")
        if min_coordinate is None:
            least = cells.amin(0, keepdim=True) if len(cells) else cells.new_zeros(1, self.D)
        else:
            least = torch.as_tensor(min_coordinate).to(cells).expand(1, self.D)
            cells = cells - least
        if contract_stride:
            cells = cells // stride.to(cells).clamp(min=1)
        index = torch.cat([batch[:, None], cells], 1)
        if (index < 0).any():
            raise ValueError(
                f"min_coordinate must be given, and at most {self.C[:, 1:].amin(0).tolist()}, "
                "since a dense tensor has no negative coordinates"
            )
        needed = (index.amax(0) + 1).tolist() if len(index) else [0] * (1 + self.D)
        sizes = needed if shape is None else [*shape[:1], *shape[2:]]
        if len(sizes) != len(needed) or any(a < b for a, b in zip(sizes, needed, strict=True)):
            whole = [needed[0], self.shape[1], *needed[1:]]
            raise ValueError(f"shape must be at least {whole}, got {list(shape or ())}")
        out = self._F.new_zeros(sizes[0], self.shape[1], *sizes[1:])
        out.movedim(1, -1)[index.unbind(1)] = self._F
        return out, least.int(), stride

    def _combined(self, combine: Combine, other: Any) -> "SparseTensor":
        """On the union of the sites. As in MinkowskiEngine, those that `other` lacks stay."""
        if not isinstance(other, SparseTensor) or other._key == self._key:
            return super()._combined(combine, other)
        key, rows = union_of([self, other])
        theirs, count = rows[self.shape[0] :], self._manager.size(key)
        ours = torch.nn.functional.pad(self._F, (0, 0, 0, count - self.shape[0]))
        both = combine(gather(ours, theirs, check=False), other._F)
        return self._like(ours.to(both.dtype).index_copy(0, theirs, both), key)


def union_of(tensors: Sequence[SparseTensor]) -> tuple[CoordinateMapKey, Tensor]:
    """The key of all their sites, in order of first appearance, and each row's place there."""
    manager, stride = tensors[0]._manager, tensors[0].tensor_stride
    if any(x._manager is not manager or x.tensor_stride != stride for x in tensors):
        raise ValueError("tensors must share their coordinate_manager and their tensor stride")
    key, (_, rows) = manager.insert_and_map(torch.cat([x.C for x in tensors]), stride, "merge")
    return key, rows


@named
class TensorField(Rows):
    """Features at real positions, which `sparse` gathers into sites and `slice` returns to."""

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: int | Sequence[int] = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        place = coordinates, coordinate_field_map_key, coordinate_manager
        coordinates = self._set(features, *place, quantization_mode, device)
        if coordinates is not None:
            self._key = self._manager.insert_field(coordinates, tensor_stride)
        checks.same_rows("features", self._F, self.C.shape[0], "the key's positions")
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return self._key

    @property
    def coordinates(self) -> Tensor:
        return self._manager.get_coordinate_field(self._key)

    def _rows_in(self, lattice: Lattice) -> Tensor:
        return lattice.rows_under(flip_axes(self.C.detach())).long()

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """Each position's row in the tensors of that key, or -1."""
        return self._rows_in(self._manager._lattice(sparse_tensor_map_key))

    def sparse(
        self,
        tensor_stride: int | Sequence[int] = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """The features merged in each cell of the stride, or at the sites of a given key."""
        manager, key = self._manager, coordinate_map_key
        if key is None:
            stride = checks.integers("tensor_stride", tensor_stride, self.D, 1)
            cells = self.C.detach()
            if max(stride) > 1:
                steps = cells.new_tensor([1, *stride])
                cells = cells // steps * steps
            key, merged = manager._insert(cells, stride)
        else:
            inverse = self.inverse_mapping(key)
            rows = torch.arange(self.shape[0], dtype=torch.float64, device=self.device)
            first = scatter(rows + 1, inverse, manager.size(key), "min", check=False).long() - 1
            merged = Merged(first, inverse)
        features = quantized(self._F, merged, Mode(quantization_mode or self.quantization_mode))
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)

    def splat(self) -> SparseTensor:
        """Each position's features shared among the sites around it, by linear weights."""
        positions = self.C.detach()
        steps = torch.cartesian_prod(*[torch.arange(2)] * self.D).view(-1, self.D)
        around = positions[:, None] + torch.nn.functional.pad(steps, (1, 0)).to(positions)
        key, _ = self._manager._insert(around.flatten(0, 1), 1)
        lattice = self._manager._lattice(key)
        features = spread_rows(self._F, *lattice.corners(flip_axes(positions)), lattice.count)
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=self._manager)
