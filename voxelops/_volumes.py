"""Points and their features spread into dense volumes."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from voxelops import _checks, _items
from voxelops._library import operator
from voxelops._native import native
from voxelops._scatter import check_out

# Each of a point's eight corners is numbered like a row.
MAX_POINTS = _checks.MAX_ROWS // 8
# The CPU numbers a plane's voxels, and a border round them, in 32 bits.
MAX_PLANE = 2**29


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
    """Spread `features` [B, P, C] at `points` [B, P, 3] (x, y, z in [-1, 1]) over (D, H, W) voxels.

    Returns features [B, C, D, H, W] and densities [B, 1, D, H, W], the sums of the weights. A point
    is skipped if it is not finite or its `mask` [B, P] is zero. `grid_sizes` [B, 3] confines each
    cloud to a corner of the volume. `normalize` divides the features by the density, but by no less
    than `min_weight`, or than 1 with `mode="nearest"`. `out` is a pair that the sums are added to;
    it is never divided, so normalized features are a new tensor.
    """
    points = _checks.tensor("points", points, _checks.FLOATS, "B, P, 3")
    features = _checks.tensor("features", features, _checks.FLOATS, "B, P, C")
    shape = _checks.integers("shape", shape, 3)
    _checks.choice("mode", mode, ("trilinear", "nearest"))
    clouds, n, channels = *points.shape[:2], features.shape[2]
    _check_shape("points", points, (clouds, n, 3))
    _check_shape("features", features, (clouds, n, channels))
    if mask is not None:
        mask = _checks.tensor("mask", mask, _items.MOVABLE)
        _check_shape("mask", mask, (clouds, n))
        mask = mask if mask.dtype == torch.bool else mask != 0
    if grid_sizes is not None:
        grid_sizes = _checks.tensor("grid_sizes", grid_sizes, _checks.INTEGERS)
        _check_shape("grid_sizes", grid_sizes, (clouds, 3))
    _checks.same_device(points=points, features=features, mask=mask, grid_sizes=grid_sizes)
    if out is not None:
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            raise TypeError(f"out must be a pair of tensors, got {type(out).__name__}")
        check_out("out[0]", out[0], (clouds, channels, *shape), features.dtype)
        check_out("out[1]", out[1], (clouds, 1, *shape), features.dtype)
        _checks.same_device(**{"points": points, "out[0]": out[0], "out[1]": out[1]})

    wide = torch.float64 if torch.float64 in (points.dtype, features.dtype) else torch.float32
    floor = _floor(min_weight, mode, wide) if normalize else 0.0
    volumes, densities = _splat(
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


def _check_shape(name: str, value: Tensor, shape: tuple[int, ...]) -> None:
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(value.shape)}")


def _floor(min_weight: Any, mode: str, dtype: torch.dtype) -> float:
    """The least divisor. It is never zero, so an empty voxel's features are 0."""
    if not isinstance(min_weight, numbers.Real):
        raise TypeError(f"min_weight must be a number, got {min_weight!r}")
    limits, weight = torch.finfo(dtype), float(min_weight)
    if not 0 <= weight <= limits.max:
        raise ValueError(f"min_weight must be finite and not negative, got {min_weight}")
    return 1.0 if mode == "nearest" else max(weight, limits.tiny)


def _inputs(
    points: Tensor, features: Tensor, mask: Tensor | None, grid_sizes: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    return (
        points.contiguous(),
        features.contiguous(),
        None if mask is None else mask.contiguous().view(torch.uint8),
        None if grid_sizes is None else grid_sizes.int().contiguous(),
    )


def _splat_fake(points: Tensor, features: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    (clouds, _, channels), shape = features.shape, args[2]
    return features.new_empty((clouds, channels, *shape)), features.new_empty((clouds, 1, *shape))


def _splat_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.nearest, ctx.align_corners, ctx.floor = inputs[5:]
    ctx.save_for_backward(*inputs[:4], *(output if ctx.floor else ()))


def _splat_backward(ctx: Any, volumes: Tensor, densities: Tensor) -> tuple[Tensor | None, ...]:
    points, features, mask, grid_sizes, *results = ctx.saved_tensors
    if ctx.floor:
        quotients, weights = results
        volumes = volumes / weights.clamp(min=ctx.floor)
        through = (volumes * quotients).sum(1, keepdim=True)
        densities = densities - torch.where(weights >= ctx.floor, through, 0)
    grads = _splat_gradients(
        points, features, mask, grid_sizes, ctx.nearest, ctx.align_corners, volumes, densities
    )
    return *grads, *[None] * 6


@operator(_splat_fake, backward=_splat_backward, setup=_splat_setup)
def _splat(
    points: Tensor,
    features: Tensor,
    mask: Tensor | None,
    grid_sizes: Tensor | None,
    shape: Sequence[int],
    nearest: bool,
    align_corners: bool,
    floor: float,
) -> tuple[Tensor, Tensor]:
    clouds, n, _ = points.shape
    if clouds * n > MAX_POINTS:
        raise ValueError(f"points may hold at most {MAX_POINTS:,} in all, got {clouds * n:,}")
    voxels = math.prod(max(extent, 1) for extent in (clouds, *shape))
    if voxels > _checks.MAX_ROWS or shape[1] * shape[2] > MAX_PLANE:
        raise ValueError(
            f"shape may give at most {_checks.MAX_ROWS:,} voxels in all and {MAX_PLANE:,} in a "
            f"plane, got {clouds} volumes of {tuple(shape)}"
        )
    if grid_sizes is not None:
        for sizes in grid_sizes.tolist():
            if not all(0 <= size <= most for size, most in zip(sizes, shape, strict=True)):
                raise ValueError(f"grid_sizes must be from 0 to shape {tuple(shape)}, got {sizes}")
    volumes, densities = _splat_fake(points, features, mask, grid_sizes, shape)
    if densities.numel():
        inputs = _inputs(points, features, mask, grid_sizes)
        native.splat_points(*inputs, nearest, align_corners, floor, volumes, densities)
    return volumes, densities


def _splat_gradients_fake(points: Tensor, features: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return points.new_empty(points.shape), features.new_empty(features.shape)


def _refuse_second_order(*_: Any) -> NoReturn:
    raise NotImplementedError("points_to_volumes has first derivatives only")


@operator(_splat_gradients_fake, backward=_refuse_second_order)
def _splat_gradients(
    points: Tensor,
    features: Tensor,
    mask: Tensor | None,
    grid_sizes: Tensor | None,
    nearest: bool,
    align_corners: bool,
    volumes: Tensor,
    densities: Tensor,
) -> tuple[Tensor, Tensor]:
    grads = _splat_gradients_fake(points, features)
    inputs = _inputs(points, features, mask, grid_sizes)
    native.splat_gradients(
        *inputs, nearest, align_corners, volumes.contiguous(), densities.contiguous(), *grads
    )
    return grads
