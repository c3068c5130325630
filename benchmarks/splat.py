"""points_to_volumes, beside one torch `scatter_add_` pass for each corner."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import voxelops
from benchmarks.harness import Case, copy_floor
from benchmarks.tables import on_device

Shape = tuple[int, int, int]
SMALL, LARGE = (25, 25, 25), (101, 111, 121)
TARGETS = [
    ("trilinear", SMALL, 12.0),
    ("trilinear", LARGE, 4.0),
    ("nearest", SMALL, 2.0),
    ("nearest", LARGE, 2.0),
]


def torch_splat(points: Tensor, features: Tensor, shape: Shape, mode: str) -> tuple[Tensor, Tensor]:
    batch, _, channels = features.shape
    values = torch.nn.functional.pad(features, (0, 1), value=1).mT.contiguous()
    # For each axis from z to x: the cells' offsets, and their weights, which are zero outside.
    axes = []
    for axis, cells in enumerate(shape):
        position = (points[..., 2 - axis] + 1) / 2 * (cells - 1)
        low = position.floor()
        share = position - low
        sides = [(low, 1 - share), (low + 1, share)]
        if mode == "nearest":
            sides = [(low + (share >= 0.5), share.new_ones(()))]
        step = math.prod(shape[axis + 1 :])
        axes.append(
            [
                (cell.long().clamp_(0, cells - 1) * step, weight * ((cell >= 0) & (cell < cells)))
                for cell, weight in sides
            ]
        )
    sums = features.new_zeros(batch, channels + 1, math.prod(shape))
    for (z, wz), (y, wy), (x, wx) in itertools.product(*axes):
        index = (z + y + x)[:, None].expand_as(values)
        sums.scatter_add_(2, index, values * (wz * wy * wx)[:, None])
    volumes, densities = sums.unflatten(2, shape).split([channels, 1], 1)
    return volumes.div_(densities.clamp(min=1 if mode == "nearest" else 1e-4)), densities


def splat_case(
    device: torch.device, mode: str, shape: Shape, batch: int, n: int, target: float | None = None
) -> Case:
    points = torch.rand(batch, n, 3, device=device) * 2 - 1
    features = torch.randn(batch, n, 3, device=device)
    torch.testing.assert_close(
        voxelops.points_to_volumes(points[:2], features[:2], shape, mode=mode),
        torch_splat(points[:2], features[:2], shape, mode),
        rtol=1e-4,
        atol=1e-4,
    )
    ours = partial(voxelops.points_to_volumes, points, features, shape, mode=mode)
    peer = partial(torch_splat, points, features, shape, mode)
    name = f"splat {mode}, {batch} × {n:,} into {'×'.join(map(str, shape))}"
    return Case(name, ours, "torch", peer, copy_floor(points, features, *ours()), target)


def cases(device: torch.device) -> Iterator[Case]:
    for mode, shape, target in TARGETS:
        yield from on_device(splat_case(device, mode, shape, 10, 100_000, target), device)
