"""Clouds of points and their offsets, checked and shaped as the native ops take them."""

import math
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import checks

Batch = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
"""As native searches take them: [B, N, D] and [B, M, E] of one real dtype, and their offsets."""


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


def batched(rows: Tensor) -> Tensor:
    """[..., N, C] as [B, N, C]."""
    if rows.ndim == 2:
        return rows[None]  # to reshape a strided cloud, a graph would assume several points
    return rows if rows.ndim == 3 else rows.reshape(math.prod(rows.shape[:-2]), *rows.shape[-2:])


def paired_offsets(tensors: dict[str, Tensor], offsets: dict[str, Any]) -> list[Tensor | None]:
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
    """In which an op on both is computed."""
    return torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32


def checked_batch(tensors: dict[str, Tensor], offsets: dict[str, Any]) -> Batch:
    """Of two checked clouds and their two offsets, each under its name."""
    own, other = paired_offsets(tensors, offsets)
    a, b = tensors.values()
    return batched(a.to(real_dtype(a, b))), batched(b.to(real_dtype(a, b))), own, other
