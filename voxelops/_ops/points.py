"""Finding neighbours in clouds of points, and what is computed from them."""

import math
from typing import Any

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.clouds import (
    Batch,
    batched,
    checked_cloud,
    checked_features,
    paired_offsets,
    real_dtype,
)
from voxelops._ops.grouping import as_rows, group_points
from voxelops._ops.scatter import ordered_sum, widened
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient, tangent

_NORMS = {1: 1, 2: 2, math.inf: 0}


class Search:
    """The searches in a checked cloud, for the functions below and for `PointIndex`."""

    def __init__(self, points: Tensor, offsets: Tensor | None) -> None:
        self._points, self._offsets = points, offsets

    def knn(
        self,
        queries: Tensor,
        k: int,
        *,
        query_offsets: Tensor | None = None,
        p: float = 2,
        squared: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """`voxelops.knn` among these points: distances and indices, each [..., M, k]."""
        queries = checked_cloud("queries", queries, query_offsets)
        batch, k, norm = self._arguments(queries, k, query_offsets, p)
        distances, indices = _kernels.knn(*batch, k, norm, bool(squared))
        if self._points.dtype == queries.dtype != distances.dtype:
            distances = distances.to(queries.dtype)
        shape = (*queries.shape[:-1], k)
        return distances.view(*shape), indices.view(*shape)

    def ball_query(
        self,
        queries: Tensor,
        radius: float,
        k: int,
        *,
        query_offsets: Tensor | None = None,
        min_radius: float = 0,
        order: str = "index",
        p: float = 2,
        inclusive: bool = False,
        include_center: bool = False,
    ) -> Tensor:
        """`voxelops.ball_query` among these points: indices [..., M, k]."""
        queries = checked_cloud("queries", queries, query_offsets).detach()
        batch, k, norm = self._arguments(queries, k, query_offsets, p)
        checks.choice("order", order, ("index", "nearest"))
        radii = checks.number("radius", radius, 0), checks.number("min_radius", min_radius, 0)
        rules = order == "index", bool(inclusive), bool(include_center)
        return _kernels.ball_query(*batch, k, norm, *radii, *rules).view(*queries.shape[:-1], k)

    def _rows(self, dtype: torch.dtype) -> Tensor:
        """The points as [B, N, D]."""
        return batched(self._points.to(dtype))

    def _arguments(
        self, queries: Tensor, k: int, query_offsets: Any, p: Any
    ) -> tuple[Batch, int, int]:
        """The first arguments of a native search."""
        points = self._points
        if points.shape[-1] != queries.shape[-1]:
            raise ValueError(
                f"queries must have {points.shape[-1]} columns like points, got {queries.shape[-1]}"
            )
        if not isinstance(p, (int, float)) or p not in _NORMS:
            raise ValueError(f"p must be 1, 2 or inf, got {p!r}")
        own, other = paired_offsets(
            {"points": points, "queries": queries},
            {"offsets": self._offsets, "query_offsets": query_offsets},
        )
        rows = self._rows(dtype := real_dtype(points, queries))
        asked = rows if queries is points else batched(queries.to(dtype=dtype))
        return (rows, asked, own, other), checks.integer("k", k, 0, checks.MAX_ROWS), _NORMS[p]


def knn(
    points: Tensor,
    queries: Tensor,
    k: int,
    *,
    offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    p: float = 2,
    squared: bool = False,
) -> tuple[Tensor, Tensor]:
    """The distances and indices [..., M, k] of the points nearest to each query, nearest first.

    Ties go to the lower index, and missing ones are inf and -1. Distances have gradients.

    Args:
        points: [..., N, D].
        queries: [..., M, D].
        k: The neighbours of each query.
        offsets: [B + 1], which cuts [N, D] points into B clouds.
        query_offsets: The same for the queries.
        p: The norm: 1, 2 or inf.
        squared: Leaves out the root of the 2-norm.

    ```python
    distances, indices = voxelops.knn(torch.rand(1000, 3), torch.rand(50, 3), 8)
    ```
    """
    search = Search(checked_cloud("points", points, offsets), offsets)
    return search.knn(queries, k, query_offsets=query_offsets, p=p, squared=squared)


def ball_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    k: int,
    *,
    offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    min_radius: float = 0,
    order: str = "index",
    p: float = 2,
    inclusive: bool = False,
    include_center: bool = False,
) -> Tensor:
    """Indices [..., M, k] of points with `min_radius <= distance < radius`, and then -1.

    Args:
        points: [..., N, D].
        queries: [..., M, D].
        offsets: [B + 1], which cuts [N, D] points into B clouds.
        query_offsets: The same for the queries.
        order: Keeps the first k by "index", or the "nearest".
        p: The norm: 1, 2 or inf, which makes a cube.
        inclusive: Admits a distance of `radius`.
        include_center: Admits a distance of 0, whatever `min_radius` is.

    ```python
    voxelops.ball_query(torch.rand(1000, 3), torch.rand(50, 3), radius=0.2, k=16)  # [50, 16]
    ```
    """
    return Search(checked_cloud("points", points, offsets).detach(), offsets).ball_query(
        queries,
        radius,
        k,
        query_offsets=query_offsets,
        min_radius=min_radius,
        order=order,
        p=p,
        inclusive=inclusive,
        include_center=include_center,
    )


def interpolate(
    features: Tensor,
    points: Tensor,
    queries: Tensor,
    k: int = 3,
    *,
    offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    eps: float = 1e-8,
) -> Tensor:
    """[..., M, C]: for each query a weighted mean of the k nearest points, or 0 if there are none.

    Args:
        features: [..., N, C].
        points: [..., N, D].
        queries: [..., M, D].
        offsets: [B + 1], which cuts [N, D] points into B clouds.
        query_offsets: The same for the queries.
        eps: A weight is `1 / (distance + eps)`.

    ```python
    voxelops.interpolate(torch.rand(50, 32), torch.rand(50, 3), torch.rand(900, 3))  # [900, 32]
    ```
    """
    points = widened(checked_cloud("points", points, offsets))
    features = checked_features(features, points)
    eps = checks.number("eps", eps, 1e-30)
    distances, indices = Search(points, offsets).knn(queries, k, query_offsets=query_offsets)
    weights = (distances + eps).reciprocal()
    totals = ordered_sum(weights, -1)[..., None]
    weights = weights / torch.where(totals > 0, totals, 1)
    return group_points(features, indices, weights=weights, check=False)


def chamfer_distance(
    a: Tensor,
    b: Tensor,
    *,
    offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    p: float = 2,
    squared: bool = False,
) -> tuple[Tensor, Tensor]:
    """How far each point is from the nearest of the other cloud: [..., N] and [..., M].

    Args:
        a: [..., N, D], which `offsets` belong to.
        b: [..., M, D], which `query_offsets` belong to.
        p: As for `knn`, like `squared`.

    ```python
    from_a, from_b = voxelops.chamfer_distance(torch.rand(100, 3), torch.rand(80, 3))
    ```
    """
    a, b = checked_cloud("a", a, offsets), checked_cloud("b", b, query_offsets)
    if (*a.shape[:-2], a.shape[-1]) != (*b.shape[:-2], b.shape[-1]):
        raise ValueError(
            f"a and b may differ only in their numbers of points, got shapes {list(a.shape)} "
            f"and {list(b.shape)}"
        )
    checks.same_device(a=a, b=b)
    back, _ = Search(a, offsets).knn(b, 1, query_offsets=query_offsets, p=p, squared=squared)
    there, _ = Search(b, query_offsets).knn(a, 1, query_offsets=offsets, p=p, squared=squared)
    return there.squeeze(-1), back.squeeze(-1)


def _slopes(call: Call) -> Tensor:
    """The derivative of each distance by its query, [B, M, k, D]. It is 0 where there is none."""
    near = group_points(call.points, call.rows, check=False)
    deltas = torch.where(call.rows[..., None] < 0, 0, call.queries[:, :, None] - near)
    if call.norm == 2 and call.squared:
        return 2 * deltas
    if call.norm == 2:
        return deltas / torch.where(call.distances > 0, call.distances, 1)[..., None]
    if call.norm == 1:
        return deltas.sign()
    axes = torch.arange(deltas.shape[-1], device=deltas.device)
    return deltas.sign() * (axes == deltas.abs().argmax(-1, keepdim=True))


@gradient(_kernels.knn, ("points", "queries", "distances", "rows"))
def _(call: Call, grad: Tensor, _rows: None) -> Tensors:
    pulls = _slopes(call) * torch.where(call.rows < 0, 0, grad)[..., None]
    found: dict[str, Tensor] = {"queries": ordered_sum(pulls, 2)}
    if call.needs["points"]:
        clouds, size, _ = shape = call.points.shape
        rows = as_rows(call.rows, (clouds,), size, False).flatten()
        sums = _kernels.scatter(pulls.flatten(0, 2), rows, clouds * size, "sum", False, False)[0]
        found["points"] = -sums.view(shape)
    return found


@tangent(_kernels.knn)
def _(call: Call, tangents: Any) -> Tensor:
    moves = 0 if tangents["queries"] is None else tangents["queries"][:, :, None]
    if tangents["points"] is not None:
        moves = moves - group_points(tangents["points"], call.rows, check=False)
    return ordered_sum(_slopes(call) * moves, -1)
