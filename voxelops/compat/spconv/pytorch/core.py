"""spconv's sparse tensor, as a `SparseTensor` with its attributes and its tolerance."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import SparseTensor, gather, scatter, unique_coords
from voxelops.compat._core import (
    DuplicateCoordinatesError,
    Geometry,
    Sites,
    Step,
    cacheable_copy,
    checks,
    geometry,
)


class IndiceData(NamedTuple):
    """What a layer with an `indice_key` leaves in `indice_dict` for its inverse."""

    step: Step
    window: Geometry
    given: Sites
    """The layer's input rows, which differ from `step.before` if some were duplicates."""

    @property
    def indices(self) -> Tensor:
        return self.given.coords.clone()

    @property
    def out_indices(self) -> Tensor:
        return (self.given if self.is_subm else self.step.after).coords.clone()

    @property
    def spatial_shape(self) -> list[int]:
        return list(self.given.shape)

    @property
    def out_spatial_shape(self) -> list[int]:
        return list(self.step.after.shape)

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
        axes = zip(self.ksize, self.dilation, strict=True)
        return [k // 2 * d for k, d in axes] if self.is_subm else list(self.window.padding)

    @property
    def dilation(self) -> list[int]:
        return list(self.window.dilation)

    @property
    def pair_fwd(self) -> Tensor:
        """[K, M]: the input row that each offset brings to each output row, or -1."""
        return self.step.map.inverse().reverse.contiguous()

    @property
    def pair_bwd(self) -> Tensor:
        """[K, N]: the output row to which each offset takes each input row, or -1."""
        return self.step.map.reverse.contiguous()

    @property
    def indice_pairs(self) -> Tensor:
        return self.step.map.pairs()[0]

    @property
    def indice_pair_num(self) -> Tensor:
        return self.step.map.pairs()[1]


ImplicitGemmIndiceData = IndiceData


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """A `SparseTensor` is a dataclass, and `dataclasses.replace` needs spconv's names."""

    features: Tensor
    indices: Tensor
    spatial_shape: Sequence[int]
    batch_size: int
    indice_dict: dict[str, IndiceData]


class SparseConvTensor(_Fields, SparseTensor):
    """Rows and indices are compared when a layer runs, since callers replace them one by one."""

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
    ) -> None:
        self.features, self._coords, self._sites, self._steps = features, indices, None, ()
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num = grid, voxel_num
        self.benchmark, self.force_algo = benchmark, force_algo
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator = self._timer = self.int8_scale = None

    indices = SparseTensor.coords
    is_quantized = False

    @property
    def _features(self) -> Tensor:
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> "SparseConvTensor":
        twin = object.__new__(type(self))
        if not torch.compiler.is_compiling():
            twin.__dict__ = self.__dict__.copy()
            return twin
        for name, value in vars(self).items():
            setattr(twin, name, value)
        return twin

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        twin = self.shadow_copy()
        twin.features = feature
        return twin

    def with_features(self, features: Tensor) -> "SparseConvTensor":
        return self.replace_feature(features)

    def _moved(self, features: Tensor, sites: Sites, steps: Any = ()) -> "SparseConvTensor":
        twin = self.replace_feature(features)
        twin._coords, twin._sites, twin.spatial_shape = None, sites, list(sites.shape)
        return twin

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        twin = self.replace_feature(self.features[valid_indices])
        twin.indices, twin.indice_dict = self.indices[valid_indices], {}
        return twin

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """From a tensor with its channels last."""
        sparse = SparseTensor.from_dense(x.movedim(-1, 1))
        return cls(sparse.features, sparse.coords, sparse.spatial_shape, sparse.batch_size)

    def dense(self, channels_first: bool = True) -> Tensor:
        dense = SparseTensor.dense(distinct(self))
        return dense if channels_first else dense.movedim(1, -1).contiguous()

    def __add__(self, other: SparseTensor | Tensor | float) -> "SparseConvTensor":
        """Row by row. `functional.sparse_add` adds tensors on different sites."""
        return self.replace_feature(self.features + _features_of(other))

    __radd__ = __add__

    def __iadd__(self, other: SparseTensor | Tensor | float) -> "SparseConvTensor":
        self.features += _features_of(other)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_coords": self.indices, "_sites": None, "_stamp": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _features_of(value: SparseTensor | Tensor | float) -> Tensor | float:
    return value.features if isinstance(value, SparseTensor) else value


def distinct(
    x: SparseConvTensor, window: Geometry | None = None, reduce: str = "sum"
) -> SparseConvTensor:
    """x on distinct sites. Building the map of `window`, which is needed anyway, is the check."""
    sites = x._current_sites()
    checks.same_rows("features", x.features, sites.coords.shape[0], "indices")
    if not sites.checked and sites.merged is None:
        try:
            sites.mapped(window or geometry(len(sites.shape), "submanifold", 1))
        except DuplicateCoordinatesError:
            warnings.warn("the indices hold duplicates, whose features are summed", stacklevel=1)
            coords, inverse, _ = unique_coords(sites.coords)
            merged = Sites(cacheable_copy(coords), sites.shape, sites.batch_size, checked=True)
            sites.merged = merged, cacheable_copy(inverse)
    if sites.merged is None:
        return x._moved(x.features, sites)
    merged, inverse = sites.merged
    return x._moved(
        scatter(x.features, inverse, merged.coords.shape[0], reduce, check=False), merged
    )


def spread(x: SparseConvTensor, features: Tensor, given: Sites) -> SparseConvTensor:
    """The reverse of `distinct`: each of the given rows gets its site's features."""
    if given.merged is not None:
        features = gather(features, given.merged[1], check=False)
    return x._moved(features, given)


def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `updates` at the positions in the last axis of `indices`."""
    return updates.new_zeros(tuple(shape)).index_put_(indices.long().unbind(-1), updates)


def expand_nd(ndim: int, val: int | Sequence[int]) -> list[int]:
    """One integer for each of `ndim` axes."""
    return list(checks.integers("val", val, ndim))
