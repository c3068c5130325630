"""spconv's sparse tensor, as a `SparseTensor` with its attributes and its tolerance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import KernelMap, SparseTensor
from voxelops._ops.maps import Geometry, geometry
from voxelops._runtime import checks
from voxelops.sparse import Coordinates
from voxelops.sparse.coordinates import Lineage
from voxelops.sparse.grids import Frame
from voxelops.sparse.padded import plain
from voxelops.sparse.pytree import register_tensor
from voxelops.sparse.reading import densified
from voxelops.sparse.status import initial_status


class IndiceData(NamedTuple):
    """What a layer with an `indice_key` leaves in `indice_dict` for its inverse."""

    outputs: Coordinates
    window: Geometry
    inputs: Coordinates

    def _map(self) -> KernelMap:
        """Duplicates count as one site, and the sites are then sorted."""
        inputs = self.inputs
        if inputs.merged is not None:
            inputs = inputs.merged.sites.slide(geometry(len(inputs.shape), "regular", 1))[1]
        return inputs.onto(self.window, inputs if self.is_subm else self.outputs)

    def _changed(self, change: Callable[[Coordinates], Coordinates]) -> "IndiceData":
        return IndiceData(change(self.outputs), self.window, change(self.inputs))

    @property
    def indices(self) -> Tensor:
        return self.inputs.rows().clone()

    @property
    def out_indices(self) -> Tensor:
        return self.outputs.rows().clone()

    @property
    def spatial_shape(self) -> list[int]:
        return list(self.inputs.bounds or self.inputs.shape)

    @property
    def out_spatial_shape(self) -> list[int]:
        return list(self.outputs.bounds or self.outputs.shape)

    @property
    def is_subm(self) -> bool:
        return self.window.kind == "submanifold"

    @property
    def ksize(self) -> list[int]:
        return list(self.window.kernel_size)

    @property
    def stride(self) -> list[int]:
        return list(self.window.stride)

    @property
    def padding(self) -> list[int]:
        return list((self.window.centered() if self.is_subm else self.window).padding)

    @property
    def dilation(self) -> list[int]:
        return list(self.window.dilation)

    @property
    def pair_fwd(self) -> Tensor:
        """[K, M]: the input row that each offset brings to each output row, or -1."""
        return self._map().inverse().reverse.contiguous()

    @property
    def pair_bwd(self) -> Tensor:
        """[K, N]: the output row to which each offset takes each input row, or -1."""
        return self._map().reverse.contiguous()

    @property
    def indice_pairs(self) -> Tensor:
        return self._map().pairs()[0]

    @property
    def indice_pair_num(self) -> Tensor:
        return self._map().pairs()[1]


ImplicitGemmIndiceData = IndiceData


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """A `SparseTensor` is a dataclass, and `dataclasses.replace` needs spconv's names."""

    features: Tensor
    indices: Tensor
    spatial_shape: Sequence[int]
    batch_size: int
    grid: Tensor | None
    voxel_num: Tensor | None
    indice_dict: dict[str, IndiceData]
    sites: Coordinates


class SparseConvTensor(_Fields, SparseTensor):  # type: ignore[misc]
    """Rows and indices are compared when a layer runs, since callers replace them one by one.

    `capacity` and `sites` are those of `voxelops.SparseTensor`.
    """

    feature_names = ("features", "_features")
    replacer_names = ("with_features", "replace_feature")
    indices = SparseTensor.coords
    is_quantized = False
    _owners: tuple[Any, ...] = ()

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
        *,
        capacity: int | Sequence[int] | None = None,
        sites: Coordinates | None = None,
    ) -> None:
        shape = [size if isinstance(size, torch.SymInt) else int(size) for size in spatial_shape]
        lineage = sites or Lineage(Frame((1,) * len(shape)), initial_status(capacity, indices))
        self._start(shape, batch_size, lineage)
        self._features, self._coords = features, indices
        self.grid, self.voxel_num = grid, voxel_num
        self.benchmark, self.force_algo = benchmark, force_algo
        if indice_dict is not None:
            self.indice_dict = indice_dict

    def _start(self, shape: Any, batch_size: int, sites: Coordinates | Lineage) -> None:
        super()._start(list(shape), batch_size, sites)
        self.indice_dict, self.benchmark = {}, False
        self.benchmark_record: dict[str, Any] = {}
        self.grid = self.voxel_num = self.force_algo = None
        self.thrust_allocator = self._timer = self.int8_scale = None

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def sparity(self) -> float:
        """The share of active cells, under the name that spconv 1 and mmcv give it."""
        return self._features.shape[0] / (self.spatial_size * self.batch_size)

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self._features)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        twin = object.__new__(type(self))
        if torch.compiler.is_compiling():
            for name, value in vars(self).items():
                setattr(twin, name, value)
        else:
            twin.__dict__ = self.__dict__.copy()
        twin._features = plain(feature)
        return twin

    def with_features(self, features: Tensor) -> "SparseConvTensor":
        return self.replace_feature(features)

    def _at(self, features: Tensor, sites: Coordinates) -> "SparseConvTensor":
        twin = self.replace_feature(features)
        twin._coords, twin._sites = None, sites
        twin.spatial_shape, twin.batch_size = list(sites.bounds or sites.shape), sites.batch_size
        return twin

    def _anew(self, features: Tensor, sites: Coordinates) -> "SparseConvTensor":
        twin = self._at(features, sites)
        twin.indice_dict, twin._owners = {}, ()
        return twin

    def _changed(
        self, features: Tensor, change: Callable[[Coordinates], Coordinates]
    ) -> "SparseConvTensor":
        twin = self._at(features, change(self.sites))
        twin.indice_dict = {key: data._changed(change) for key, data in self.indice_dict.items()}
        return twin

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        twin = self.replace_feature(self._features[valid_indices])
        twin.indices, twin.indice_dict = self.indices[valid_indices], {}
        return twin

    def minus(self) -> "SparseConvTensor":
        return -self

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """From a tensor with its channels last."""
        sparse = SparseTensor.from_dense(x.movedim(-1, 1))
        return cls(sparse.features, sparse.coords, x.shape[1:-1], sparse.batch_size)

    def dense(self, channels_first: bool = True) -> Tensor:  # type: ignore[override]
        features, sites = distinct(self._features, self.sites)
        if sites.shape != sites.bounds:
            raise ValueError(f"dense needs indices within spatial_shape {self.spatial_shape}")
        dense = densified(features, sites)
        return dense if channels_first else dense.movedim(1, -1).contiguous()

    def batch_indices(self) -> Tensor:
        return self.indices[:, 0] if self.status is None else self.sites.batch()

    @property
    def sums_rows(self) -> bool:
        return self.sites.merged is not None

    def lines_up(self, map: KernelMap, whole: bool) -> bool:
        return super().lines_up(map, False)

    def __add__(self, other: SparseTensor | Tensor | float) -> "SparseConvTensor":
        """Row by row. `functional.sparse_add` adds tensors on different sites."""
        if not isinstance(other, SparseTensor):
            return self.replace_feature(self._features + other)
        return self.replace_feature(self._features + other._features).joined(other)

    __radd__ = __add__

    def __iadd__(self, other: SparseTensor | Tensor | float) -> "SparseConvTensor":
        if not isinstance(other, SparseTensor):
            self._features += other
            return self
        self._features += other._features
        return self.joined(other)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_coords": self.indices, "_version": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_version" not in state:
            from voxelops._legacy import spconv_state

            spconv_state(self, state)
        else:
            vars(self).update(state)


register_tensor(SparseConvTensor, "voxelops.compat.spconv.SparseConvTensor")


def _tolerating(sites: Coordinates, use: Callable[[Coordinates], Any]) -> Any:
    """`use` of the distinct sites. Whatever it builds first is also the check of the rows."""
    if sites.merged is None:
        try:
            return use(sites)
        except ValueError as error:
            if _grown(sites):
                return _tolerating(sites, use)
            if not isinstance(error, checks.DuplicateCoordinatesError):
                raise
    return use(sites.distinct())


def _grown(sites: Coordinates) -> bool:
    """Makes room for rows just past the spatial shape, as when that is their `max()`."""
    if sites.checked or not sites.is_readable or not len(sites.cells):
        return False
    axes = list(zip(sites.cells[:, 1:].amax(0).tolist(), sites.shape, strict=True))
    if max(last - size for last, size in axes) != 0:
        return False
    sites.shape = tuple(max(last + 1, size) for last, size in axes)
    return True


def distinct(features: Tensor, sites: Coordinates) -> tuple[Tensor, Coordinates]:
    """The distinct sites, and the sums of their features."""
    checks.same_rows("features", features, sites.cells.shape[0], "indices")
    _tolerating(sites, Coordinates.valid_cells)
    return sites.merged_rows(features), sites.distinct()


def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `updates` at the positions in the last axis of `indices`."""
    return updates.new_zeros(tuple(shape)).index_put_(indices.long().unbind(-1), updates)


def expand_nd(ndim: int, val: int | Sequence[int]) -> list[int]:
    """One integer for each of `ndim` axes."""
    return list(checks.integers("val", val, ndim))
