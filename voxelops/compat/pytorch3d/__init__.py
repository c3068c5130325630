"""pytorch3d's neighbours, sampling and splatting.

`_python`, `version`, `return_sorted` and `skip_points_outside_cube` change nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import voxelops
from voxelops._ops.scatter import checked_index, ordered_sum
from voxelops._runtime import checks
from voxelops.compat._extension import Applied

__all__ = [
    "add_pointclouds_to_volumes",
    "add_points_features_to_volume_densities_features",
    "ball_query",
    "knn_gather",
    "knn_points",
    "masked_gather",
    "sample_farthest_points",
]


class _KNN(NamedTuple):
    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def _past(name: str, lengths: Tensor, like: Tensor, size: int) -> Tensor:
    """[B, size]: whether each place lies beyond its cloud's length."""
    lengths = checks.tensor(name, lengths, checks.INTEGERS, "B")
    checks.same_rows(name, lengths, like.shape[0], "the batch")
    return torch.arange(size, device=like.device) >= lengths.to(like.device)[:, None]


def _cloud(name: str, points: Tensor, lengths_name: str, lengths: Tensor | None) -> Tensor:
    """With NaN for its padding, which no search finds."""
    points = checks.tensor(name, points, checks.FLOATS, "B, P, D")
    if lengths is None:
        return points
    padding = _past(lengths_name, lengths, points, points.shape[1])
    return points.masked_fill(padding[..., None], torch.nan)


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> _KNN:
    """The `K` nearest of `p2` for each of `p1`, padded with zeros. 2-norms are squared."""
    checks.integer("norm", norm, 1, 2)
    queries, points = _cloud("p1", p1, "lengths1", lengths1), _cloud("p2", p2, "lengths2", lengths2)
    dists, idx = voxelops.knn(points, queries, K, p=norm, squared=True)
    dists, idx = dists.masked_fill(idx < 0, 0), idx.clamp(min=0)
    return _KNN(dists, idx, knn_gather(p2, idx, lengths2) if return_nn else None)


_knn_points = Applied(
    lambda p1, p2, lengths1, lengths2, K, _version, norm=2, _sorted=True: knn_points(
        p1, p2, lengths1, lengths2, norm, K
    )[:2]
)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """`x` [B, P, C] at `idx` [B, M, K], with zeros where a cloud has too few points to fill K."""
    x = checks.tensor("x", x, axes="B, P, C")
    idx = checks.tensor("idx", idx, checks.INTEGERS, "B, M, K")
    if lengths is None and idx.shape[2] > x.shape[1]:
        lengths = idx.new_full(idx.shape[:1], x.shape[1])
    if lengths is not None:
        idx = idx.masked_fill(_past("lengths", lengths, idx, idx.shape[2])[:, None], -1)
    return voxelops.group_points(x, checked_index(idx, x.shape[1]), check=False)


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> _KNN:
    """The first `K` of `p2` within `radius` of each of `p1`, then -1. Distances are squared."""
    queries, points = _cloud("p1", p1, "lengths1", lengths1), _cloud("p2", p2, "lengths2", lengths2)
    idx = voxelops.ball_query(points, queries, radius, K)
    near = voxelops.group_points(p2, idx, check=False)
    dists = ordered_sum((near - p1[:, :, None]).masked_fill(idx[..., None] < 0, 0).square(), 3)
    return _KNN(dists, idx, near if return_nn else None)


def farthest_rows(points: Tensor, lengths: Tensor | None, K: Any, start: Tensor) -> Tensor:
    cloud = _cloud("points", points, "lengths", lengths)
    counts = checks.integers("K", K, cloud.shape[0])
    idx = voxelops.farthest_points(cloud, max(counts, default=0), start=start)
    if isinstance(K, (int, torch.SymInt)):
        return idx
    return idx.masked_fill(
        _past("K", torch.tensor(counts, dtype=torch.int64), idx, idx.shape[1]), -1
    )


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """The samples [B, max K, D] and their indices, padded with zeros and with -1."""
    points = checks.tensor("points", points, checks.FLOATS, "B, P, D")
    clouds, size, _ = points.shape
    start = points.new_zeros(clouds, dtype=torch.int64)
    if random_start_point:
        sizes = size if lengths is None else lengths.to(points.device)
        start = (torch.rand(clouds, dtype=torch.float64, device=points.device) * sizes).long()
    idx = farthest_rows(points, lengths, K, start)
    return voxelops.group_points(points, idx, check=False), idx


def masked_gather(points: Tensor, idx: Tensor) -> Tensor:
    """`points` [B, P, C] at `idx` [B, M] or [B, M, K], with zeros for -1."""
    return voxelops.group_points(points, checked_index(idx, points.shape[1]), check=False)


def add_points_features_to_volume_densities_features(
    points_3d: Tensor,
    points_features: Tensor,
    volume_densities: Tensor,
    volume_features: Tensor | None,
    mode: str = "trilinear",
    min_weight: float = 1e-4,
    mask: Tensor | None = None,
    grid_sizes: Tensor | None = None,
    rescale_features: bool = True,
    _python: bool = False,
    align_corners: bool = True,
) -> tuple[Tensor, Tensor]:
    """Adds to both volumes in place and returns (features, densities); see `points_to_volumes`."""
    densities = checks.tensor("volume_densities", volume_densities, axes="B, 1, D, H, W")
    features = checks.tensor("points_features", points_features, axes="B, P, C")
    shape = densities.shape[2:]
    if volume_features is None:
        volume_features = densities.new_zeros(densities.shape[0], features.shape[2], *shape)
    return voxelops.points_to_volumes(
        points_3d,
        features,
        shape,
        mode=mode,
        mask=mask,
        grid_sizes=grid_sizes,
        align_corners=align_corners,
        normalize=rescale_features,
        min_weight=min_weight,
        out=(volume_features, densities),
    )


def add_pointclouds_to_volumes(
    pointclouds: Any,
    initial_volumes: Any,
    mode: str = "trilinear",
    min_weight: float = 1e-4,
    rescale_features: bool = True,
    _python: bool = False,
) -> Any:
    """The same for pytorch3d's `Pointclouds` and `Volumes`; returns new `Volumes`."""
    if len(pointclouds) != len(initial_volumes):
        raise ValueError(
            f"initial_volumes must hold {len(pointclouds)} volumes like pointclouds, "
            f"got {len(initial_volumes)}"
        )
    features = pointclouds.features_padded()
    if features is None:
        raise ValueError("pointclouds must have features, got None")
    places = torch.arange(features.shape[1], device=features.device)
    features, densities = add_points_features_to_volume_densities_features(
        initial_volumes.world_to_local_coords(pointclouds.points_padded()),
        features,
        initial_volumes.densities(),
        initial_volumes.features(),
        mode,
        min_weight,
        places < pointclouds.num_points_per_cloud()[:, None],
        initial_volumes.get_grid_sizes(),
        rescale_features,
        # Older releases have no such setting.
        align_corners=getattr(initial_volumes, "get_align_corners", lambda: True)(),
    )
    return initial_volumes.update_padded(new_densities=densities, new_features=features)
