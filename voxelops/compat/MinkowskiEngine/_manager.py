"""The coordinate manager: the sets of sites that tensors name by key."""

import enum
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, Sizes, geometry
from voxelops._runtime import checks
from voxelops._runtime.operators import untraced
from voxelops.compat.MinkowskiEngine._kernel import KernelGenerator, RegionType
from voxelops.sparse import Coordinates, grids
from voxelops.sparse.coordinates import MapOwner
from voxelops.sparse.grids import Frame, Ints
from voxelops.sparse.scaled import flip_axes, from_scaled, scaled_rows
from voxelops.sparse.status import Status, initial_status

T = TypeVar("T")


class MinkowskiAlgorithm(enum.Enum):
    """Accepted, and without effect."""

    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class SparseTensorOperationMode(enum.Enum):
    """Whether new tensors each get a manager, or share a global one."""

    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class MismatchError(ValueError, AssertionError):
    """Tensors that do not fit together. MinkowskiEngine asserts, and programs catch that."""


class CoordinateMapKey:
    """Names a set of sites within its manager. Given only its number of columns, it is unset."""

    _is_set = True

    def __init__(self, tensor_stride: int | Sequence[int], string_id: str = "") -> None:
        if isinstance(tensor_stride, int):
            self._is_set, tensor_stride, string_id = False, [0] * (tensor_stride - 1), "unset"
        self._key = checks.integers("tensor_stride", tensor_stride, None), string_id

    def set_key(self, tensor_stride: Sequence[int], string_id: str = "") -> None:
        self._is_set = True
        self._key = checks.integers("tensor_stride", tensor_stride, None), string_id

    def get_key(self) -> tuple[list[int], str]:
        return self.get_tensor_stride(), self._key[1]

    def get_tensor_stride(self) -> list[int]:
        return list(self._key[0])

    def get_coordinate_size(self) -> int:
        return len(self._key[0]) + 1

    def is_key_set(self) -> bool:
        return self._is_set

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"CoordinateMapKey{self.get_key()}"


class CoordinateManager:
    """The sites of a network's tensors, and the kernel maps between them.

    Its sites have their axes reversed, since MinkowskiEngine's kernels run along x first.
    What stores a key is `untraced`: torch.compile would hash the key before setting its fields.
    """

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        self.D = checks.integer("D", D, 1, 4)
        self._levels: dict[CoordinateMapKey, Coordinates] = {}
        self._fields: dict[CoordinateMapKey, Tensor] = {}
        # With a capacity, the layers on all of this manager's tensors draw on one status.
        self._status: Status | None = None
        self._given_batch_size: int | None = None
        self._owner: Callable[[], MapOwner | None] = type(None)

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: int | Sequence[int] = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """A key for the distinct rows, the first row of each, and each row's place among them."""
        key, given = self._insert(coordinates, tensor_stride, string_id)
        return key, first_and_inverse(given)

    @untraced
    def insert_field(
        self, coordinates: Tensor, tensor_stride: int | Sequence[int] = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        stride = checks.integers("tensor_stride", tensor_stride, self.D, 1)
        key = _unused(self._fields, stride, string_id)
        self._fields[key] = self._checked(coordinates).clone()
        return key

    @untraced
    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: int | Sequence[int], string_id: str = ""
    ) -> CoordinateMapKey:
        """The sites rounded down to a coarser stride. Those that have that key already serve."""
        self._sites(coordinate_map_key)
        factor = checks.integers("stride", stride, self.D, 1)
        steps, name = coordinate_map_key.get_key()
        key = CoordinateMapKey(
            [a * b for a, b in zip(steps, factor, strict=True)], string_id or name
        )
        if key not in self._levels:
            window = geometry(self.D, "regular", factor[::-1], factor[::-1])
            self._levels[key] = self._slide(coordinate_map_key, window)
        return key

    @untraced
    def origin(self) -> CoordinateMapKey:
        """The key of a global pooling's result: one site for each batch index."""
        zeros, count = (0,) * self.D, self._batch_size()
        key = CoordinateMapKey(zeros)
        if key not in self._levels or torch.compiler.is_compiling() or self.size(key) != count:
            known = [*(sites.cells for sites in self._levels.values()), *self._fields.values()]
            batch = torch.arange(count, dtype=torch.int32, device=known[0].device)
            cells = torch.nn.functional.pad(batch[:, None], (0, self.D))
            box = (1,) * self.D, count, zeros
            self._levels[key] = Coordinates(cells, *box, Frame(zeros), self._status, checked=True)
        return key

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self._sites(coordinate_map_key).cells.shape[0]

    def number_of_unique_batch_indices(self) -> int:
        return self._batch_size()

    @untraced
    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        key = self._get_coordinate_map_key(coords_key_or_tensor_strides)
        return flip_axes(scaled_rows(self._sites(key)))

    def get_coordinate_field(self, coords_key_or_tensor_strides: CoordinateMapKey) -> Tensor:
        return _found(self._fields, coords_key_or_tensor_strides).clone()

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Sizes = 1,
        kernel_size: Sizes = 3,
        dilation: Sizes = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each offset that has pairs, int32 [2, P] input and output rows.

        A pooling window as large as its stride has them all under offset 0.
        """
        kernel = KernelGenerator(
            kernel_size, stride, dilation, False, region_type, dimension=self.D
        )
        inputs, outputs = (self._sites(self._get_coordinate_map_key(k)) for k in (in_key, out_key))
        pairs = {}
        for k, column in enumerate(kernel._map(inputs, outputs, is_transpose, is_pool)._table.T):
            if len(rows := (column >= 0).nonzero()[:, 0]):
                pairs[k] = torch.stack([column[rows], rows.int()])
        return {0: torch.cat([*pairs.values()], 1)} if pairs and kernel._is_cell(is_pool) else pairs

    get_kernel_map = kernel_map

    def stride_map(
        self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The rows that lie in a cell of the coarser sites, and the rows of those cells."""
        coarse, rows = self._sites(stride_key), scaled_rows(self._sites(in_key))
        found = coarse.find(rows // grids.vector(rows, [1, *coarse.frame.stride])).long()
        inputs = (found >= 0).nonzero()[:, 0]
        return inputs, found[inputs]

    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batch indices, and the rows of each, ascending."""
        return self._by_batch(self._sites(key).cells[:, 0])

    def origin_field_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """`origin_map` of a field's positions."""
        return self._by_batch(_found(self._fields, key)[:, 0])

    origin_field = origin

    def union_map(
        self, in_keys: Sequence[CoordinateMapKey], out_key: CoordinateMapKey
    ) -> list[Tensor]:
        """Sets `out_key` to all their sites, and pairs each input's rows with their places."""
        key, places = self._union(in_keys)
        out_key.set_key(*key.get_key())
        parts = places.split([self.size(key) for key in in_keys])
        return [torch.stack([torch.arange(len(rows), device=rows.device), rows]) for rows in parts]

    def interpolation_map_weight(self, key: CoordinateMapKey, samples: Tensor) -> list[Tensor]:
        """The site, the sample and the weight of each pair of a linear interpolation."""
        table, weights = self._corners(key, samples)
        live = table >= 0
        return [table[live], live.nonzero()[:, 0].int(), weights[live].to(samples)]

    def _union(self, keys: Sequence[CoordinateMapKey]) -> tuple[CoordinateMapKey, Tensor]:
        """The key of all their sites, in order of first appearance, and each row's place there."""
        if len(strides := {tuple(key.get_tensor_stride()) for key in keys}) != 1:
            raise MismatchError(f"tensors must share their tensor stride, got {sorted(strides)}")
        rows = torch.cat([self.get_coordinates(key) for key in keys])
        key, (_, places) = self.insert_and_map(rows, strides.pop(), "merge")
        return key, places

    def _corners(self, key: CoordinateMapKey, positions: Tensor) -> tuple[Tensor, Tensor]:
        sites, positions = self._sites(key), self._checked(positions).detach()
        checks.same_device(sites=sites.cells, coordinates=positions)
        return sites.corners(in_steps(positions, sites))

    def _by_batch(self, batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        batch, count = batch.long() + 1, self._batch_size()
        parts = batch.argsort(stable=True).split(batch.bincount(minlength=count + 1).tolist())
        return torch.arange(count, device=batch.device), list(parts[1:])  # without the padding

    def _get_coordinate_map_key(self, key_or_tensor_strides: Any) -> CoordinateMapKey:
        if isinstance(key_or_tensor_strides, CoordinateMapKey):
            return key_or_tensor_strides
        return CoordinateMapKey(checks.integers("tensor_stride", key_or_tensor_strides, self.D))

    def _map_owner(self) -> MapOwner | None:
        """For a result. Keys last as long as the manager, but maps go with the results."""
        if torch.compiler.is_compiling():
            return None
        if (owner := self._owner()) is None:
            self._owner = weakref.ref(owner := MapOwner(self._levels.values()))
        return owner

    def _sites(self, key: CoordinateMapKey) -> Coordinates:
        return _found(self._levels, key)

    def _slide(self, key: CoordinateMapKey, window: Geometry) -> Coordinates:
        """The sites that the window reaches."""
        outputs = self._sites(key).replace(status=self._status).slide(window)[1]
        self._status, outputs.parent = outputs.status, None
        return outputs

    @untraced
    def _add(self, sites: Coordinates, string_id: str = "") -> CoordinateMapKey:
        key = _unused(self._levels, sites.frame.stride[::-1], string_id)
        self._levels[key], sites.owns_maps = sites, True
        return key

    @untraced
    def _insert(
        self, coordinates: Tensor, tensor_stride: int | Sequence[int], string_id: str = ""
    ) -> tuple[CoordinateMapKey, Coordinates]:
        """The key of the distinct sites, and the rows as they were given."""
        stride = checks.integers("tensor_stride", tensor_stride, self.D, 1)
        coordinates = self._checked(coordinates).detach()
        if coordinates.is_floating_point():
            message = "coordinates must be finite, got NaN or infinity"
            grids.require(coordinates.isfinite(), message, self._status is not None)
            coordinates = coordinates.double().floor().clamp(-(2**32), 2**32)
        whole = coordinates if coordinates.dtype == torch.int32 else coordinates.long()
        given = from_scaled(flip_axes(whole), stride[::-1], self._given_batch_size, self._status)
        self._status = given.status
        return self._add(given.distinct(), string_id), given

    def _changed(self, change: Callable[[Coordinates], Coordinates]) -> "CoordinateManager":
        """A copy with the same keys, whose sites have all undergone a change."""
        twin = CoordinateManager(self.D)
        twin._fields, twin._given_batch_size = dict(self._fields), self._given_batch_size
        for key, sites in self._levels.items():
            twin._levels[key] = changed = change(sites.replace(status=self._status))
            twin._status, changed.owns_maps = changed.status, True
        return twin

    def _checked(self, coordinates: Tensor) -> Tensor:
        coordinates = checks.tensor("coordinates", coordinates, checks.MOVABLE, "N, 1 + D")
        if coordinates.shape[1] != 1 + self.D:
            raise ValueError(
                f"coordinates must have {1 + self.D} columns like the manager's, "
                f"got {coordinates.shape[1]}"
            )
        return coordinates

    def _batch_size(self) -> int:
        if self._given_batch_size is not None:
            return self._given_batch_size
        sizes = [sites.batch_size for sites in self._levels.values()]
        sizes += [grids.batch_size_of(field[:, 0]) for field in self._fields.values()]
        size: int = functools.reduce(torch.sym_max, sizes, 0)
        return size

    def __getstate__(self) -> dict[str, Any]:
        """The coordinates, without the kernel maps."""
        sites = {key: self.get_coordinates(key) for key in self._levels}
        padding = self._status and tuple(self._status), self._given_batch_size
        return {"D": self.D, "sites": sites, "fields": self._fields, "padding": padding}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CoordinateManager.__init__(self, state["D"])
        self._fields = state["fields"]
        status, self._given_batch_size = state.get("padding", (None, None))
        self._status = status and Status(*status)
        for key, coordinates in state["sites"].items():
            if any(key.get_tensor_stride()):
                self._insert(coordinates, *key.get_key())
            else:
                self.origin()


def in_steps(positions: Tensor, sites: Coordinates) -> Tensor:
    """Real positions in the order and the units of these sites."""
    wide = flip_axes(positions).double()
    return wide / grids.vector(wide, [1, *sites.frame.stride])


def first_and_inverse(given: Coordinates) -> tuple[Tensor, Tensor]:
    """Each site's first row, and each row's site."""
    if given.merged is not None:
        return given.merged.first, given.merged.inverse
    rows = torch.arange(given.cells.shape[0], device=given.cells.device)
    return rows, rows.clone()


def _unused(taken: dict[CoordinateMapKey, Any], stride: Ints, name: str) -> CoordinateMapKey:
    names = itertools.chain([name], (f"{name}-{i}" for i in itertools.count(len(taken))))
    return next(key for name in names if (key := CoordinateMapKey(stride, name)) not in taken)


def _found(known: dict[CoordinateMapKey, T], key: CoordinateMapKey) -> T:
    if not isinstance(key, CoordinateMapKey):
        raise TypeError(f"the key must be a CoordinateMapKey, got {type(key).__name__}")
    if key not in known:
        raise ValueError(f"the key must be one of its manager's {list(known)}, got {key}")
    return known[key]


_mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
_shared: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    """Whether the tensors made from now on share the global manager."""
    global _mode
    _mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    """The mode that was set last."""
    return _mode


def global_coordinate_manager() -> CoordinateManager | None:
    """The shared manager, if there is one yet."""
    return _shared


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    """The manager that new tensors share, in that mode."""
    global _shared
    _shared = coordinate_manager


def clear_global_coordinate_manager() -> None:
    """Forget the shared manager, and with it all of its sites."""
    set_global_coordinate_manager(None)


def manager_for(
    coordinates: Tensor, given: CoordinateManager | None, capacity: Any, batch_size: int | None
) -> CoordinateManager:
    """Of a new tensor. One with a `capacity` or a `batch_size` always gets its own."""
    if capacity is None and batch_size is None:
        shares = given is None and _mode is SparseTensorOperationMode.SHARE_COORDINATE_MANAGER
        manager = (_shared if shares else given) or CoordinateManager(coordinates.shape[1] - 1)
        if shares:
            set_global_coordinate_manager(manager)
        return manager
    if given is not None or batch_size is None:
        raise ValueError("a capacity needs a batch_size, and neither takes a coordinate_manager")
    manager = CoordinateManager(coordinates.shape[1] - 1)
    manager._given_batch_size = checks.integer("batch_size", batch_size)
    manager._status = initial_status(capacity, coordinates)
    return manager
