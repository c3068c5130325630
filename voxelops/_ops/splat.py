"""Points and their features spread into dense volumes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.clouds import real_dtype
from voxelops._ops.scatter import ordered_sum
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient, no_gradient


def points_to_volumes(
    points: Tensor,
    features: Tensor,
    shape: Sequence[int],
    *,
    mode: str = "trilinear",
    mask: Tensor | None = None,
    grid_sizes: Tensor | None = None,
    align_corners: bool = True,
    normalize: bool = True,
    min_weight: float = 1e-4,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Spread points over voxels: features [B, C, D, H, W] and summed weights [B, 1, D, H, W].

    Args:
        points: [B, P, 3], as x, y, z in [-1, 1]. One that is not finite is skipped.
        features: [B, P, C].
        shape: (D, H, W).
        mode: "trilinear" or "nearest".
        mask: [B, P]; a zero skips the point.
        grid_sizes: Integer [B, 3], which confines each cloud to a corner of the volume.
        align_corners: As in `grid_sample`.
        normalize: Divides the features by the summed weights.
        min_weight: The least divisor, which is 1 for "nearest".
        out: A pair that the sums are added to. It is never divided, so normalized features are a
            new tensor.

    ```python
    points, colours = torch.rand(2, 100, 3) * 2 - 1, torch.rand(2, 100, 3)
    volumes, densities = voxelops.points_to_volumes(points, colours, (8, 16, 16))
    ```
    """
    points = checks.tensor("points", points, checks.FLOATS, "B, P, 3")
    features = checks.tensor("features", features, checks.FLOATS, "B, P, C")
    shape = checks.integers("shape", shape, 3)
    checks.choice("mode", mode, ("trilinear", "nearest"))
    if mask is not None:
        mask = checks.tensor("mask", mask, checks.MOVABLE).bool()
    if grid_sizes is not None:
        grid_sizes = checks.tensor("grid_sizes", grid_sizes, checks.INTEGERS)
    if out is not None:
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            raise TypeError(f"out must be a pair of tensors, got {type(out).__name__}")
        clouds, channels = points.shape[0], features.shape[2]
        checks.destination("out[0]", out[0], (clouds, channels, *shape), features.dtype)
        checks.destination("out[1]", out[1], (clouds, 1, *shape), features.dtype)
        checks.same_device(**{"points": points, "out[0]": out[0], "out[1]": out[1]})

    wide = real_dtype(points, features)
    floor = _floor(min_weight, mode, wide) if normalize else 0.0
    volumes, densities = _kernels.splat(
        points.to(wide),
        features.to(wide),
        mask,
        grid_sizes,
        shape,
        mode == "nearest",
        bool(align_corners),
        floor if out is None else 0.0,
    )
    if out is None:
        return volumes.to(features.dtype), densities.to(features.dtype)
    volumes, densities = out[0].add_(volumes), out[1].add_(densities)
    if normalize:
        volumes = (volumes / densities.to(wide).clamp(min=floor)).to(features.dtype)
    return volumes, densities


def _floor(min_weight: Any, mode: str, dtype: torch.dtype) -> float:
    """The least divisor. It is never zero, so an empty voxel's features are 0."""
    limits, weight = torch.finfo(dtype), checks.number("min_weight", min_weight)
    if not 0 <= weight <= limits.max:
        raise ValueError(f"min_weight must be finite and not negative, got {min_weight}")
    return 1.0 if mode == "nearest" else max(weight, limits.tiny)


def _saved(call: Call) -> Tensors:
    names = ["points", "features", "mask", "grid_sizes"]
    return {name: vars(call)[name] for name in names + ["volumes", "densities"] * bool(call.floor)}


@gradient(_kernels.splat, _saved)
def _(call: Call, volumes: Tensor | None, densities: Tensor | None) -> Tensors:
    clouds, _, channels = call.features.shape
    if volumes is None:
        volumes = call.features.new_zeros((clouds, channels, *call.shape))
    if densities is None:
        densities = call.features.new_zeros((clouds, 1, *call.shape))
    if call.floor:
        volumes = volumes / call.densities.clamp(min=call.floor)
        through = ordered_sum(volumes * call.volumes, 1)[:, None]
        densities = densities - torch.where(call.densities >= call.floor, through, 0)
    inputs = call.points, call.features, call.mask, call.grid_sizes
    points, features = _kernels.splat_gradients(
        *inputs, call.nearest, call.align_corners, volumes, densities
    )
    return {"points": points, "features": features}


no_gradient(_kernels.splat_gradients, "points_to_volumes has first derivatives only")
