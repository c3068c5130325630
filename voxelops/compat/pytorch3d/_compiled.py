"""`pytorch3d._C`, for a checkout that was not built. Of its functions, it has those on points."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops._ops.scatter import ordered_sum
from voxelops.compat import pytorch3d
from voxelops.compat._extension import gradients
from voxelops.compat._unsupported import other_function


@torch.no_grad()
def knn_points_idx(*arguments: Any) -> tuple[Tensor, Tensor]:
    dists, idx, _ = pytorch3d.knn_points(*arguments)
    return idx, dists


@torch.no_grad()
def ball_query(*arguments: Any) -> tuple[Tensor, Tensor]:
    dists, idx, _ = pytorch3d.ball_query(*arguments[:6])
    return idx, dists


def knn_points_backward(
    p1: Tensor, p2: Tensor, lengths1: Tensor, lengths2: Tensor, idx: Tensor, norm: int, grad: Tensor
) -> tuple[Tensor, ...]:
    queries, places = (torch.arange(n, device=idx.device) for n in idx.shape[1:])
    found = (queries[:, None] < lengths1[:, None, None]) & (places < lengths2[:, None, None])
    rows = idx.masked_fill(~found, -1)

    def distances(p1: Tensor, p2: Tensor) -> Tensor:
        steps = voxelops.group_points(p2, rows) - p1[:, :, None]
        return ordered_sum(steps.masked_fill(rows[..., None] < 0, 0).abs() ** norm, 3)

    return gradients(distances, grad, p1, p2)


def sample_farthest_points(
    points: Tensor, lengths: Tensor, K: Tensor, start: Tensor, _most: int = -1
) -> Tensor:
    return pytorch3d.farthest_rows(points, lengths, K, start)


def _splat(
    points: Tensor, features: Tensor, shape: torch.Size, *settings: Any
) -> tuple[Tensor, Tensor]:
    """The densities and the features that the points add."""
    grid_sizes, mask, weight, align_corners, splat = settings
    volumes, densities = voxelops.points_to_volumes(
        points,
        features,
        shape[2:],
        mode="trilinear" if splat else "nearest",
        mask=mask,
        grid_sizes=grid_sizes,
        align_corners=align_corners,
        normalize=False,
    )
    return densities * weight, volumes * weight


@torch.no_grad()
def points_to_volumes_forward(
    points: Tensor, features: Tensor, densities: Tensor, volumes: Tensor, *settings: Any
) -> None:
    added = _splat(points, features, volumes.shape, *settings)
    densities += added[0]
    volumes += added[1]


def points_to_volumes_backward(points: Tensor, features: Tensor, *arguments: Any) -> None:
    *settings, by_density, by_volume, to_points, to_features = arguments
    shape, grads = by_volume.shape, (by_density, by_volume)
    if settings[-1]:
        found = gradients(lambda *at: _splat(*at, shape, *settings), grads, points, features)
        to_points += found[0]
    else:
        found = gradients(lambda x: _splat(points.detach(), x, shape, *settings), grads, features)
    to_features += found[-1]


__getattr__ = partial(other_function, None, "a compiled pytorch3d._C")
