"""torchsparse's two containers."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from voxelops.compat._core import Sizes, checks


class SparseTensor:
    """`feats` at int32 `coords` of (x, y, z, batch), which are multiples of `stride`.

    `cmaps` holds the coordinates of each stride so far, and `kmaps` is the layers' cache.
    """

    def __init__(self, feats: Any, coords: Any, stride: Sizes = 1) -> None:
        self.feats: Tensor = feats
        self.coords: Tensor = coords
        self.stride = checks.integers("stride", stride, 3, 1)
        self.cmaps: dict[tuple[int, ...], Tensor] = {}
        self.kmaps: dict[Any, Any] = {}

    def _like(self, feats: Tensor) -> "SparseTensor":
        out = object.__new__(SparseTensor)
        out.feats, out.coords, out.stride = feats, self.coords, self.stride
        out.cmaps, out.kmaps = self.cmaps, self.kmaps
        return out

    @property
    def F(self) -> Tensor:
        return self.feats

    @F.setter
    def F(self, feats: Tensor) -> None:
        self.feats = feats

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
        """In place, like `cuda`, `cpu` and `detach`. A copy to the host always waits."""
        _change(self, _mover(device, non_blocking))
        return self

    def cuda(self) -> "SparseTensor":
        return self.to("cuda")

    def cpu(self) -> "SparseTensor":
        return self.to("cpu")

    def detach(self) -> "SparseTensor":
        _change(self, Tensor.detach)
        return self

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        """Row by row."""
        return self._like(self.feats + other.feats)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "kmaps": {}}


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
        _change(self, _mover(device, non_blocking))
        return self

    def cuda(self) -> "PointTensor":
        return self.to("cuda")

    def detach(self) -> "PointTensor":
        _change(self, Tensor.detach)
        return self

    def __add__(self, other: "PointTensor") -> "PointTensor":
        out = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        out.additional_features = self.additional_features
        return out


def _change(x: SparseTensor | PointTensor, change: Callable[[Tensor], Tensor]) -> None:
    x.F, x.C = change(x.F), change(x.C)


def _mover(device: Any, non_blocking: bool) -> Callable[[Tensor], Tensor]:
    return lambda values: values.to(device, non_blocking=non_blocking and values.is_cpu)
