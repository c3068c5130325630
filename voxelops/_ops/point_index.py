"""Points that are searched many times for the price of one tree."""

import math
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.clouds import checked_cloud, real_dtype
from voxelops._ops.points import Search
from voxelops._runtime import cache, checks, readback, torch_private

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class PointIndex(Search):
    """A copy of some points, and the tree that `knn` and `ball_query` would build in each call.

    Its methods are those functions without `points` and `offsets`, and give the same results and
    gradients. Later changes to `points` do not reach the copy. If they require grad, a search
    after such a change raises instead.

    Args:
        points: [..., N, D].
        offsets: [B + 1], which cuts [N, D] points into B clouds. Searches then take
            `query_offsets`.

    ```python
    index = voxelops.PointIndex(torch.rand(1000, 3))
    distances, indices = index.knn(torch.rand(50, 3), 8)
    index.ball_query(torch.rand(50, 3), radius=0.2, k=16)  # [50, 16]
    ```
    """

    def __init__(self, points: Tensor, offsets: Tensor | None = None) -> None:
        points = checked_cloud("points", points, offsets)
        offsets = None if offsets is None else checks.offsets("offsets", offsets)
        checks.same_device(points=points, offsets=offsets)
        checks.rows("points", math.prod(points.shape[:-1]))
        if torch.compiler.is_compiling():
            self._own(_copy(points), _copy(offsets), None)
            return
        # The mode of each search decides whether it has gradients, not the mode that built this.
        with torch.inference_mode(False), torch.enable_grad():
            copy = _copy(points)
            self._own(copy, _copy(offsets), (points, copy) if points.requires_grad else None)
        with torch.no_grad():
            first = None if self._offsets is None else self._offsets.clamp(max=1)
            self.ball_query(copy[..., :1, :], 0, 1, query_offsets=first)

    def _own(
        self, points: Tensor, offsets: Tensor | None, learned: tuple[Tensor, Tensor] | None
    ) -> None:
        """Take tensors that nobody else holds. Native ops keep a tree beside each of `_kept`."""
        super().__init__(points, offsets)
        self._learned = learned  # the caller's tensor if it requires grad, and what it held
        self._kept: dict[torch.dtype, Tensor] = {}
        self._stream = cache.stream_key(points) if readback.has_values(points) else None

    @property
    def points(self) -> Tensor:
        """A copy of the points, [..., N, D]."""
        return self._points.clone()

    @property
    def offsets(self) -> Tensor | None:
        """A copy of the offsets, [B + 1]."""
        return None if self._offsets is None else self._offsets.clone()

    @property
    def device(self) -> torch.device:
        return self._points.device

    def to(self, device: torch.device | str | int) -> "PointIndex":
        """An index of the same points on that device. It is this one if it is there already."""
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(f"device must be a device, got {device!r}")
        with torch.inference_mode(False), torch.enable_grad():
            points = self._points.to(device)
        if points is self._points:
            return self
        moved = PointIndex(points, None if self._offsets is None else self._offsets.to(device))
        moved._learned = self._learned
        return moved

    def _rows(self, dtype: torch.dtype) -> Tensor:
        if self._learned is not None:
            now, then = (t.detach().resolve_neg().view(_BITS[t.itemsize]) for t in self._learned)
            checks.holds(
                now == then,
                "points require grad and have changed since their PointIndex was built; "
                "build another, or build it from points.detach()",
            )
        if (rows := self._kept.get(dtype)) is not None:
            return rows
        if not readback.has_values(self._points) or torch_private.is_transforming():
            return super()._rows(dtype)
        with torch.inference_mode(False), torch.enable_grad():
            rows = super()._rows(dtype)
            rows = rows.clone() if rows.is_inference() else rows
        if cache.stream_key(rows) == self._stream:  # others could read it before it is written
            cache.mark_cacheable(rows)
            self._kept = {**self._kept, dtype: rows}
        return rows

    def __repr__(self) -> str:
        clouds = "" if self._offsets is None else f" in {len(self._offsets) - 1} clouds"
        return f"PointIndex({list(self._points.shape)}{clouds} on {self.device})"

    def __getstate__(self) -> dict[str, Any]:
        # A parameter is stored itself, so that in a copy of its model it still gets the gradients.
        learned = self._learned[0] if self._learned and self._learned[0].is_leaf else None
        return {"points": self._points.detach().clone(), "offsets": self.offsets, "leaf": learned}

    def __setstate__(self, state: dict[str, Any]) -> None:
        points, offsets, leaf = state["points"], state["offsets"], state["leaf"]
        if leaf is not None:
            with torch.inference_mode(False), torch.enable_grad():
                PointIndex.__init__(self, leaf.to(points.device), offsets)
            self._learned = leaf, points.to(leaf.device)
            return
        # torch's older format fills its tensors after this, so the first search builds the tree.
        self._own(points, offsets, None)
        if points.dtype == real_dtype(points, points) and not points.is_inference():
            self._rows(points.dtype)


def _copy(tensor: Any) -> Any:
    return None if tensor is None else tensor.clone(memory_format=torch.contiguous_format)
