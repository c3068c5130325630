"""Sampling clouds of points, finding neighbours in them, and gathering the neighbours' features."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.scatter import gather, ordered_sum, widened
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient, tangent

Counts = int | Sequence[int] | Tensor
_NORMS = {1: 1, 2: 2, math.inf: 0}


class Batch(NamedTuple):
    """Two sets of rows as native searches take them: [B, N, D] and [B, M, E], of one real dtype."""

    points: Tensor
    others: Tensor
    offsets: Tensor | None
    other_offsets: Tensor | None


def checked_cloud(name: str, value: Any, offsets: Any = None) -> Tensor:
    cloud = checks.tensor(name, value, checks.FLOATS)
    if cloud.ndim < 2 or (cloud.ndim > 2 and offsets is not None):
        axes = "[..., N, D]" if offsets is None else "[N, D] to go with offsets"
        raise ValueError(f"{name} must have shape {axes}, got {list(cloud.shape)}")
    return cloud


def checked_features(value: Any, points: Tensor) -> Tensor:
    features = checks.tensor("features", value, checks.FLOATS)
    checks.same_device(points=points, features=features)
    if features.shape[:-1] != points.shape[:-1]:
        raise ValueError(
            f"features must have a row for each of {list(points.shape[:-1])} points, "
            f"got shape {list(features.shape)}"
        )
    return features


def _batched(rows: Tensor) -> Tensor:
    """[..., N, C] as [B, N, C]."""
    if rows.ndim == 2:
        return rows[None]  # to reshape a strided cloud, a graph would assume several points
    return rows if rows.ndim == 3 else rows.reshape(math.prod(rows.shape[:-2]), *rows.shape[-2:])


def _paired_offsets(tensors: dict[str, Tensor], offsets: dict[str, Any]) -> list[Tensor | None]:
    """The two offsets of two checked clouds that belong together, each under its name."""
    (first, a), (second, b) = tensors.items()
    if a.shape[:-2] != b.shape[:-2]:
        raise ValueError(
            f"{second} must have the leading dimensions of {first}, {list(a.shape[:-2])}, "
            f"got shape {list(b.shape)}"
        )
    given = {name: checks.offsets(name, at) for name, at in offsets.items() if at is not None}
    if len(given) == 1:
        raise ValueError(f"{' and '.join(offsets)} must go together, got only {next(iter(given))}")
    return [given.get(name) for name in offsets]


def real_dtype(a: Tensor, b: Tensor) -> torch.dtype:
    """In which the distances between two clouds are computed."""
    return torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32


def checked_batch(tensors: dict[str, Tensor], offsets: dict[str, Any]) -> Batch:
    """Of two checked clouds and their two offsets, each under its name."""
    own, other = _paired_offsets(tensors, offsets)
    a, b = tensors.values()
    return Batch(_batched(a.to(real_dtype(a, b))), _batched(b.to(real_dtype(a, b))), own, other)


@overload
def farthest_points(
    points: Tensor,
    count: Counts,
    *,
    offsets: Tensor | None = None,
    start: int | Tensor = 0,
    ranks: Tensor | None = None,
    precomputed: bool = False,
    return_distances: Literal[False] = False,
) -> Tensor: ...
@overload
def farthest_points(
    points: Tensor,
    count: Counts,
    *,
    offsets: Tensor | None = None,
    start: int | Tensor = 0,
    ranks: Tensor | None = None,
    precomputed: bool = False,
    return_distances: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def farthest_points(
    points: Tensor,
    count: Counts,
    *,
    offsets: Tensor | None = None,
    start: int | Tensor = 0,
    ranks: Tensor | None = None,
    precomputed: bool = False,
    return_distances: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Indices [..., count] of points, each the farthest from those before it, and then -1.

    Args:
        points: [..., N, D].
        count: With `offsets`, it may be one for each cloud.
        offsets: [B + 1], which cuts [N, D] points into B clouds. The result is then flat.
        start: The first sample, counted within a cloud, or one for each cloud. If that point is
            missing or not finite, the first is chosen as if all were equally far.
        ranks: int32 [..., N]. Ties go to the lowest rank, and then to the lowest index.
        precomputed: `points` is a matrix [..., N, N], whose row i is measured from point i.
        return_distances: Also gives how far each sample was from those before it: infinite for the
            first, and 0 for -1. They have no gradient.

    ```python
    voxelops.farthest_points(torch.rand(2, 1000, 3), 64)  # [2, 64]
    ```
    """
    points = checked_cloud("points", points, offsets)
    rows = _batched(widened(points.detach()))
    if offsets is not None:
        offsets = checks.offsets("offsets", offsets)
    clouds = rows.shape[0] if offsets is None else offsets.shape[0] - 1
    if ranks is not None:
        ranks = checks.tensor("ranks", ranks, (torch.int32,))
        checks.shaped("ranks", ranks, points.shape[:-1])
        ranks = ranks.reshape(rows.shape[:2])
    starts = None
    if isinstance(start, (Tensor, np.ndarray)) and start.ndim:
        starts = checks.tensor("start", start, checks.INTEGERS).long().flatten()
        checks.same_rows("start", starts, clouds, "the batch")
    elif first := checks.integer("start", start):
        starts = torch.full((clouds,), first, device=rows.device)

    if offsets is not None and isinstance(count, Tensor) and count.ndim:
        count = checks.tensor("count", count, checks.WHOLE, "B")
        checks.same_rows("count", count, clouds, "the batch")
        checks.holds(count >= 0, "count must not be negative")
        places = torch.nn.functional.pad(count.cumsum(0), (1, 0))
        each, total = 0, checks.integer("count", places[-1].item(), 0, checks.MAX_ROWS)
        places = places.to(rows.device)
    elif offsets is not None and (isinstance(count, Sequence) or getattr(count, "ndim", 0) > 0):
        counts = checks.integers("count", count, clouds)
        each, total, places = 0, sum(counts), _kernels.ragged_offsets(offsets, counts)
    else:
        each = checks.integer("count", count, 0, checks.MAX_ROWS)
        total, places = clouds * each, None
    shape = (*points.shape[:-2], each) if offsets is None else (total,)
    found, gaps = _kernels.farthest_points(
        rows, bool(precomputed), offsets, total, places, starts, ranks
    )
    found = found.view(shape)
    return (found, gaps.view(shape).to(points.dtype)) if return_distances else found


class Search:
    """The searches among some points, for the functions below and for `PointIndex`."""

    def __init__(self, points: Tensor, offsets: Tensor | None) -> None:
        self._points, self._offsets = checked_cloud("points", points, offsets), offsets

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
        return _batched(self._points.to(dtype))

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
        own, other = _paired_offsets(
            {"points": points, "queries": queries},
            {"offsets": self._offsets, "query_offsets": query_offsets},
        )
        rows = self._rows(dtype := real_dtype(points, queries))
        asked = rows if queries is points else _batched(queries.to(dtype=dtype))
        return Batch(rows, asked, own, other), checks.integer("k", k, 0, checks.MAX_ROWS), _NORMS[p]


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
    search = Search(points, offsets)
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


def group_points(
    features: Tensor,
    indices: Tensor,
    fill: float = 0,
    *,
    weights: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """The features of each group's points, as [..., M, k, C].

    Args:
        features: [..., N, C].
        indices: [..., M, k], or any shape after the leading dimensions.
        fill: What an index of -1 gives.
        weights: [..., M, k]. The result is then each group's weighted sum, [..., M, C], to which -1
            adds nothing.
        check: Any other index outside the cloud raises `IndexError`. Without it, that counts as -1.

    ```python
    voxelops.group_points(torch.rand(1000, 32), torch.randint(1000, (50, 16)))  # [50, 16, 32]
    ```
    """
    features = checks.tensor("features", features, checks.MOVABLE)
    indices = checks.tensor("indices", indices, checks.INTEGERS)
    leading = features.shape[:-2]
    if features.ndim < 2:
        raise ValueError(f"features must have shape [..., N, C], got {list(features.shape)}")
    if indices.ndim <= len(leading) or indices.shape[: len(leading)] != leading:
        raise ValueError(
            f"indices must have the leading dimensions of features, {list(leading)}, and more, "
            f"got shape {list(indices.shape)}"
        )
    checks.same_device(features=features, indices=indices)
    rows = features.flatten(0, -2)
    if len(leading):
        indices = _as_rows(indices, leading, features.shape[-2], bool(check))
    check = bool(check) and not len(leading)
    if weights is None:
        return gather(rows, indices, fill, check=check)
    checks.tensor("features", features, checks.FLOATS)
    weights = checks.tensor("weights", weights, checks.FLOATS)
    checks.shaped("weights", weights, indices.shape)
    rows, table = widened(rows), (math.prod(indices.shape[:-1]), indices.shape[-1])
    sums = _kernels.weighted_gather(
        rows, indices.reshape(table), weights.reshape(table).to(rows.dtype), check
    )
    return sums.view(*indices.shape[:-1], rows.shape[1]).to(features.dtype)


def _as_rows(indices: Tensor, leading: Sequence[int], size: int, check: bool) -> Tensor:
    """Indices that count within clouds of this size, as rows of the whole batch."""
    table = indices.reshape(math.prod(leading), math.prod(indices.shape[len(leading) :]))
    return _kernels.batch_rows(table, size, check).view(indices.shape)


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
    distances, indices = knn(points, queries, k, offsets=offsets, query_offsets=query_offsets)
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
    back, _ = knn(a, b, 1, offsets=offsets, query_offsets=query_offsets, p=p, squared=squared)
    there, _ = knn(b, a, 1, offsets=query_offsets, query_offsets=offsets, p=p, squared=squared)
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
        rows = _as_rows(call.rows, (clouds,), size, False).flatten()
        sums = _kernels.scatter(pulls.flatten(0, 2), rows, clouds * size, "sum", False, False)[0]
        found["points"] = -sums.view(shape)
    return found


@tangent(_kernels.knn)
def _(call: Call, tangents: Any) -> Tensor:
    moves = 0 if tangents["queries"] is None else tangents["queries"][:, :, None]
    if tangents["points"] is not None:
        moves = moves - group_points(tangents["points"], call.rows, check=False)
    return ordered_sum(_slopes(call) * moves, -1)
