"""`SparseTensor`, on distinct integer sites, and `TensorField`, on any real positions."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops import gather, scatter
from voxelops._ops.lookup import blend_rows, spread_rows
from voxelops._ops.maps import KernelMap
from voxelops._runtime import checks
from voxelops.compat.MinkowskiEngine._manager import CoordinateMapKey, first_and_inverse, in_steps
from voxelops.compat.MinkowskiEngine._rows import Combine, Rows, checked_rows, quantized
from voxelops.compat.MinkowskiEngine._rows import SparseTensorQuantizationMode as Mode
from voxelops.sparse import Coordinates, grids, pytree
from voxelops.sparse.coordinates import Merged
from voxelops.sparse.status import nan_after_fault


class SparseTensor(Rows):
    """Features at rows of batch index and position, which may be negative.

    Rows keep their order. Duplicates merge into the first of them, as `quantization_mode` says.
    `capacity` and `batch_size` are those of `voxelops.SparseTensor`.
    """

    quantization_mode = Mode.RANDOM_SUBSAMPLE

    def _insert(self, coordinates: Tensor, tensor_stride: int | Sequence[int]) -> None:
        self._key, given = self._manager._insert(coordinates, tensor_stride)
        self._features = quantized(self._features, given.merged, self.quantization_mode)
        self.unique_index, self.inverse_mapping = first_and_inverse(given)

    @property
    def _sites(self) -> Coordinates:
        return self._manager._sites(self._key)

    def batch_indices(self) -> Tensor:
        return self._sites.cells[:, 0]

    def lines_up(self, map: KernelMap, whole: bool) -> bool:
        return self._sites.cells is map.out_coords if whole else super().lines_up(map, whole)

    def trimmed(self) -> "SparseTensor":
        """Without a capacity's padding. Raises for an overflow."""
        if self.status is None:
            return self
        out = self._like(self._features)
        out._manager = self._manager._changed(Coordinates.trimmed)
        return out._holding(self._features[: out._sites.cells.shape[0]].clone())

    def _stored_coordinates(self) -> Tensor:
        return self._manager.get_coordinates(self._key)

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Linear interpolation between the sites of this stride. Missing ones count as zeros."""
        corners = self._manager._corners(self._key, query_coordinates)
        return nan_after_fault(blend_rows(self._features, *corners), self.status)

    def interpolate(self, X: "TensorField") -> "TensorField":
        """This tensor interpolated at the field's positions."""
        return checked_rows(X, TensorField, "X")._like(self.features_at_coordinates(X.C))

    def slice(self, X: Rows) -> "TensorField":
        """For each of the rows that `X` was made of, the features of its site here."""
        if isinstance(X, SparseTensor):
            self._aligned(X)
            rows = X.inverse_mapping
            features, positions = gather(self._features, rows), gather(self.C, rows, -1)
            return TensorField(features, positions, coordinate_manager=self._manager)
        field = checked_rows(X, TensorField, "X")
        return field._like(gather(self._features, field._rows_in(self._sites), check=False))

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
        if self.status is not None:
            return self.trimmed().dense(shape, min_coordinate, contract_stride)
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
        out = self._features.new_zeros(sizes[0], self.shape[1], *sizes[1:])
        out.movedim(1, -1)[index.unbind(1)] = self._features
        return out, least.int(), stride

    def _combined(self, combine: Combine, other: Any) -> "SparseTensor":
        """On the union of the sites. As in MinkowskiEngine, those that `other` lacks stay."""
        if not isinstance(other, SparseTensor) or other._key == self._key:
            return super()._combined(combine, other)
        key, rows = self._manager._union([self._key, self._shared_key(other)])
        theirs, count = rows[self.shape[0] :], self._manager.size(key)
        ours = scatter(self._features, rows[: self.shape[0]], count, check=False)
        both = combine(gather(ours, theirs, check=False), other._features)
        # Padding goes to a spare row.
        whole = torch.nn.functional.pad(ours.to(both.dtype), (0, 0, 0, 1))
        return self._like(whole.index_copy(0, theirs.where(theirs >= 0, count), both)[:-1], key)


class TensorField(Rows):
    """Features at real positions, which `sparse` gathers into sites and `slice` returns to."""

    quantization_mode = Mode.UNWEIGHTED_AVERAGE
    coordinate_field_map_key = Rows.coordinate_map_key

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """The arguments are those of `SparseTensor`. The key is also `coordinate_field_map_key`."""
        if "coordinate_field_map_key" in kwargs:
            kwargs["coordinate_map_key"] = kwargs.pop("coordinate_field_map_key")
        super().__init__(*args, **kwargs)

    def _insert(self, coordinates: Tensor, tensor_stride: int | Sequence[int]) -> None:
        self._key = self._manager.insert_field(coordinates, tensor_stride)

    def _stored_coordinates(self) -> Tensor:
        return self._manager.get_coordinate_field(self._key)

    def batch_indices(self) -> Tensor:
        return self.C[:, 0].long()

    def _rows_in(self, sites: Coordinates) -> Tensor:
        return sites.find(in_steps(self.C.detach(), sites).floor().long()).long()

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """Each position's row in the tensors of that key, or -1."""
        return self._rows_in(self._manager._sites(sparse_tensor_map_key))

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
                steps = grids.vector(cells, [1, *stride])
                cells = cells // steps * steps
            key, given = manager._insert(cells, stride)
            merged = given.merged
        else:
            inverse = self.inverse_mapping(key)
            rows = torch.arange(self.shape[0], dtype=torch.float64, device=self.device)
            first = scatter(rows + 1, inverse, manager.size(key), "min", check=False).long() - 1
            merged = Merged(manager._sites(key), first, inverse)
        mode = Mode(quantization_mode or self.quantization_mode)
        features = quantized(self._features, merged, mode)
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)

    def splat(self) -> SparseTensor:
        """Each position's features shared among the sites around it, by linear weights."""
        manager, positions = self._manager, self.C.detach()
        steps = torch.cartesian_prod(*[torch.arange(2)] * self.D).view(-1, self.D)
        around = positions[:, None] + torch.nn.functional.pad(steps, (1, 0)).to(positions)
        key, _ = manager._insert(around.flatten(0, 1), 1)
        features = spread_rows(self._features, *manager._corners(key, positions), manager.size(key))
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def _flatten(x: Rows) -> tuple[list[Any], list[Any]]:
    return [x._features], [type(x), x._key, x._manager, x.quantization_mode]


def _unflatten(leaves: Iterable[Any], values: list[Any]) -> Rows:
    """The sites follow the features to their device."""
    x: Rows = object.__new__(values[0])
    (x._features,), (x._key, x._manager, x.quantization_mode) = leaves, values[1:]
    is_real = isinstance(x, SparseTensor) and type(x._features) is Tensor
    if is_real and x.device != x._manager._sites(x._key).cells.device:
        x._manager = x._manager._changed(lambda sites: sites.to(x.device))
    return x


for _class in (SparseTensor, TensorField):
    pytree.register(_class, f"MinkowskiEngine.{_class.__name__}", ["F"], _flatten, _unflatten)
