"""torchsparse's two containers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from voxelops._ops.maps import Sizes
from voxelops._runtime import checks
from voxelops.compat.torchsparse import _versions
from voxelops.sparse import SparseFeatures, grids, pytree
from voxelops.sparse import SparseTensor as Native
from voxelops.sparse.padded import plain
from voxelops.sparse.status import Status, initial_status, joined, raise_report

_allows_negative = False


def get_allow_negative_coordinates() -> bool:
    """Whether 2.1's strided layers keep outputs below zero."""
    return _allows_negative


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    """Whether 2.1's strided layers keep outputs below zero."""
    global _allows_negative
    _allows_negative = allow_negative_coordinates


class _Caches(NamedTuple):
    cmaps: dict[tuple[int, ...], Tensor]
    kmaps: dict[Any, Any]
    windows: dict[Any, Any]


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """DDP and FSDP look for a model's inputs and outputs in dataclasses, and copy those."""

    feats: Tensor
    coords: Tensor
    stride: tuple[int, ...]
    spatial_range: tuple[int, ...] | None
    version: str | None
    batch_size: int | None
    status: Status | None
    cmaps: dict[tuple[int, ...], Tensor]
    kmaps: dict[Any, Any]
    windows: dict[Any, Any]


class SparseTensor(_Fields, SparseFeatures):
    """`feats` at int32 `coords`, which each `version` writes in its own way.

    In "1.4" they are (x, y, z, batch), and multiples of `stride`. In "2.1" they are (batch, x, y,
    z), divided by `stride`, and may lie within a `spatial_range` of those four axes.
    For each stride on the way here, `cmaps` holds the coordinates, `kmaps` the kernel maps and
    `windows` the strided layers.
    `capacity` and `batch_size` are those of `voxelops.SparseTensor`.
    """

    feature_names = ("feats", "F")
    batch_size: int | None = None
    status: Status | None = None

    def __init__(
        self,
        feats: Any,
        coords: Any,
        stride: Sizes = 1,
        spatial_range: Sequence[int] | None = None,
        *,
        version: str | None = None,
        capacity: int | Sequence[int] | None = None,
        batch_size: int | None = None,
        status: Status | None = None,
        cmaps: dict[tuple[int, ...], Tensor] | None = None,
        kmaps: dict[Any, Any] | None = None,
        windows: dict[Any, Any] | None = None,
    ) -> None:
        if capacity is not None and batch_size is None:
            raise ValueError("batch_size must be given with a capacity, got None")
        self._features, self.coords = feats, coords
        self.stride = checks.integers("stride", stride, 3, 1)
        self.batch_size, self.status = batch_size, status or initial_status(capacity, coords)
        self.cmaps, self.kmaps, self.windows = cmaps or {}, kmaps or {}, windows or {}
        self.version, self.spatial_range = version or _versions.chosen(), None
        if version is not None:
            checks.choice("version", version, _versions.VERSIONS)
        if spatial_range is not None:
            self._settled("2.1")
            self.spatial_range = checks.integers("spatial_range", spatial_range, 4, 1)

    def _settled(self, used: str | None = None) -> str:
        """The version. `used` is that of the code that asks, if it is known."""
        version = self.version or used or _versions.chosen() or self._fitting()
        if used not in (None, version):
            raise ValueError(f"code for torchsparse {used} got a tensor of torchsparse {version}")
        self.version = _versions.required(version)
        return self.version

    def _fitting(self) -> str | None:
        return _versions.fitting(self.coords, self.batch_size, self.status is not None)

    @property
    def _caches(self) -> _Caches:
        """2.1's programs hand these on to a tensor that they make."""
        return _Caches(self.cmaps, self.kmaps, self.windows)

    @_caches.setter
    def _caches(self, caches: _Caches) -> None:
        self._settled("2.1")
        self.cmaps, self.kmaps, self.windows = caches

    def with_features(self, features: Tensor) -> "SparseTensor":
        out = object.__new__(SparseTensor)
        out._features, out.coords, out.stride = plain(features), self.coords, self.stride
        out.batch_size, out.status = self.batch_size, self.status
        out.cmaps, out.kmaps, out.windows = self.cmaps, self.kmaps, self.windows
        out.version, out.spatial_range = self.version, self.spatial_range
        return out

    def joined(self, other: "SparseTensor") -> "SparseTensor":
        out = self.with_features(self._features)
        out.status = joined(self.status, other._status_now())
        return out

    def _status_now(self) -> Any:
        return self.status and self.status.reading(self.coords[:, self._batch_column()])

    def batch_indices(self) -> Tensor:
        batch = self.coords[:, self._batch_column()]
        return batch if self.status is None else batch.clamp(min=-1)

    def _batch_column(self) -> int:
        return 3 if self._settled() == "1.4" else 0

    def dense(self) -> Tensor:
        """[*spatial_range, C]."""
        if self.spatial_range is None:
            raise ValueError("dense needs a tensor with a spatial_range")
        (batch_size, *shape), x = self.spatial_range, self.trimmed()
        return Native(x.feats, x.coords, shape, batch_size).dense().movedim(1, -1).contiguous()

    def _batch_size(self) -> int:
        known = self.batch_size
        return grids.batch_size_of(self.batch_indices()) if known is None else known

    def trimmed(self) -> "SparseTensor":
        """Without a capacity's padding. Raises for an overflow."""
        if self.status is None:
            return self
        raise_report(*self._status_now().report(self.coords.device).tolist())
        live, column = self.batch_indices() >= 0, self._batch_column()
        out = self.with_features(self._features[live])
        out.coords, out.status, out.kmaps = self.coords[live], None, {}
        out.cmaps = {stride: rows[rows[:, column] >= 0] for stride, rows in self.cmaps.items()}
        return out

    feats = F = SparseFeatures.features

    @property
    def C(self) -> Tensor:
        return self.coords

    @C.setter
    def C(self, coords: Tensor) -> None:
        self.coords = coords

    @property
    def s(self) -> tuple[int, ...]:
        return self.stride

    @s.setter
    def s(self, stride: Sizes) -> None:
        self.stride = checks.integers("stride", stride, 3, 1)

    def to(self, device: Any, non_blocking: bool = True) -> "SparseTensor":
        """In place, like `cuda`, `cpu` and `detach`. A copy to the host always syncs."""
        before = self.coords
        self.F, self.C = _moved(self.F, device, non_blocking), _moved(self.C, device, non_blocking)
        if self.coords is not before:
            self.cmaps = {key: _moved(C, device, non_blocking) for key, C in self.cmaps.items()}
            self.kmaps, self.status = {}, self.status and self.status.to(self.coords.device)
        return self

    def cuda(self) -> "SparseTensor":
        return self.to("cuda")

    def cpu(self) -> "SparseTensor":
        return self.to("cpu")

    def half(self) -> "SparseTensor":
        self.F = self.F.half()
        return self

    def detach(self) -> "SparseTensor":
        self.F, self.C = self.F.detach(), self.C.detach() if self.C.requires_grad else self.C
        return self

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        """Row by row."""
        return self.with_features(self.feats + other.feats).joined(other)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "kmaps": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        older: dict[str, Any] = {"version": "1.4", "spatial_range": None, "windows": {}}
        for name, value in {**older, **state}.items():
            setattr(self, name, value)


class PointTensor:
    """Features `F` at real positions `C`, with the lookups that SPVCNN keeps for each stride."""

    def __init__(
        self,
        feats: Tensor,
        coords: Tensor,
        idx_query: dict[Any, Tensor] | None = None,
        weights: dict[Any, Tensor] | None = None,
    ) -> None:
        self.F, self.C = feats, coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def to(self, device: Any, non_blocking: bool = True) -> "PointTensor":
        """In place, like `cuda` and `detach`."""
        self.F, self.C = _moved(self.F, device, non_blocking), _moved(self.C, device, non_blocking)
        return self

    def cuda(self) -> "PointTensor":
        return self.to("cuda")

    def detach(self) -> "PointTensor":
        self.F, self.C = self.F.detach(), self.C.detach()
        return self

    def __add__(self, other: "PointTensor") -> "PointTensor":
        out = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        out.additional_features = self.additional_features
        return out


def _moved(values: Tensor, device: Any, non_blocking: bool) -> Tensor:
    return values.to(device, non_blocking=non_blocking and values.is_cpu)


def _flatten(x: SparseTensor) -> tuple[list[Any], list[Any]]:
    """Stored programs that know only the stride are for 1.4, so 2.1's values start otherwise."""
    version = x.version or _versions.chosen() or x._fitting()
    values: list[Any] = [*x.stride, version] if version else [*x.stride]
    if version == "2.1":
        values = [version, *x.stride, x.spatial_range and list(x.spatial_range)]
    return [x._features, x.coords], pytree.context(values, x.coords, x.with_features(x.coords))


def _unflatten(leaves: Iterable[Any], values: list[Any]) -> SparseTensor:
    feats, coords = leaves
    x: SparseTensor | None = pytree.rest_of(values, coords)
    if x is None and values[0] == "2.1":
        x = SparseTensor(feats, coords, values[1:4], values[4], version="2.1")
    elif x is None:
        x = SparseTensor(feats, coords, values[:3], version="1.4" if values[3:] else None)
    x = x.with_features(feats)
    x.coords = coords
    return x


pytree.register(SparseTensor, "torchsparse.SparseTensor", ["feats", "coords"], _flatten, _unflatten)
