"""torchsparse's two containers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from voxelops._ops.maps import Sizes
from voxelops._runtime import checks
from voxelops.sparse import SparseFeatures, grids, pytree
from voxelops.sparse.status import Status, initial_status, joined, raise_report


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """DDP and FSDP look for a model's inputs and outputs in dataclasses, and copy those."""

    feats: Tensor
    coords: Tensor
    stride: tuple[int, ...]
    batch_size: int | None
    status: Status | None
    cmaps: dict[tuple[int, ...], Tensor]
    kmaps: dict[Any, Any]


class SparseTensor(_Fields, SparseFeatures):
    """`feats` at int32 `coords` of (x, y, z, batch), which are multiples of `stride`.

    For each stride on the way here, `cmaps` holds the coordinates and `kmaps` the kernel maps.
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
        *,
        capacity: int | Sequence[int] | None = None,
        batch_size: int | None = None,
        status: Status | None = None,
        cmaps: dict[tuple[int, ...], Tensor] | None = None,
        kmaps: dict[Any, Any] | None = None,
    ) -> None:
        if capacity is not None and batch_size is None:
            raise ValueError("batch_size must be given with a capacity, got None")
        self._features, self.coords = feats, coords
        self.stride = checks.integers("stride", stride, 3, 1)
        self.batch_size, self.status = batch_size, status or initial_status(capacity, coords)
        self.cmaps, self.kmaps = cmaps or {}, kmaps or {}

    def with_features(self, features: Tensor) -> "SparseTensor":
        out = object.__new__(SparseTensor)
        out._features, out.coords, out.stride = features, self.coords, self.stride
        out.batch_size, out.status = self.batch_size, self.status
        out.cmaps, out.kmaps = self.cmaps, self.kmaps
        return out

    def joined(self, other: "SparseTensor") -> "SparseTensor":
        out = self.with_features(self._features)
        out.status = joined(self.status, other.status)
        return out

    def batch_indices(self) -> Tensor:
        return self.coords[:, 3]

    def _batch_size(self) -> int:
        known = self.batch_size
        return grids.batch_size_of(self.batch_indices()) if known is None else known

    def trimmed(self) -> "SparseTensor":
        """Without a capacity's padding. Raises for an overflow."""
        if self.status is None:
            return self
        raise_report(*self.status.report(self.coords.device).tolist())
        live = self.batch_indices() >= 0
        cmaps = {stride: rows[rows[:, 3] >= 0] for stride, rows in self.cmaps.items()}
        parts = self._features[live], self.coords[live], self.stride
        return SparseTensor(*parts, batch_size=self.batch_size, cmaps=cmaps)

    @property
    def feats(self) -> Tensor:
        return self._features

    @feats.setter
    def feats(self, feats: Tensor) -> None:
        self._features = feats

    F = feats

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

    def detach(self) -> "SparseTensor":
        self.F, self.C = self.F.detach(), self.C.detach() if self.C.requires_grad else self.C
        return self

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        """Row by row."""
        return self.with_features(self.feats + other.feats).joined(other)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "kmaps": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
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
    return [x.feats, x.coords], pytree.context(list(x.stride), x.coords, x.with_features(x.coords))


def _unflatten(leaves: Iterable[Any], stride: list[Any]) -> SparseTensor:
    feats, coords = leaves
    x: SparseTensor = pytree.rest_of(stride, coords) or SparseTensor(feats, coords, stride)
    x = x.with_features(feats)
    x.coords = coords
    return x


pytree.register(SparseTensor, "torchsparse.SparseTensor", ["feats", "coords"], _flatten, _unflatten)
