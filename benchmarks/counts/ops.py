"""Whole ops, and the backbone."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import voxelops
from benchmarks import backbone, conv
from benchmarks.counts import peer
from benchmarks.counts.tally import count
from benchmarks.workloads import WORKLOADS

HEADER = (
    "| Work | M instructions | Peer's | Launches | Peer's | Syncs | MB allocated | Fewest blocks "
    "| Real pairs | H100 bound on paper, µs |\n|---|" + "--:|" * 9
)


def _voxelize(scan: str) -> partial[Any]:
    work = WORKLOADS[scan]
    limits = work.max_points, work.max_voxels
    return partial(voxelops.voxelize, work.points.cuda(), work.grid, *limits)


def _map(scan: str, stride: int) -> partial[Any]:
    coords, shape = WORKLOADS[scan].voxels().coords.cuda(), WORKLOADS[scan].grid.shape
    kind = "submanifold" if stride == 1 else "regular"
    return partial(voxelops.kernel_map, coords, shape, 3, stride, 1, kind=kind, batch_size=1)


def _first_layer(scan: str) -> partial[Any]:
    """On a map that has no plan yet."""
    mapped = _map(scan, 1)()
    x, weight = torch.ones(len(mapped.out_coords), 16), torch.ones(16, 16, 3, 3, 3)
    return partial(voxelops.sparse_conv, x.half().cuda(), weight.half().cuda(), mapped)


def _backbone() -> partial[Any]:
    model = backbone.second_backbone(voxelops.nn).half().cuda().eval().requires_grad_(False)
    voxels = WORKLOADS["kitti"].voxels()
    x = voxelops.SparseTensor(voxels.features.half(), voxels.coords, backbone.SHAPE, 1).to("cuda")
    return partial(voxelops.freeze(model), x)


def _tensors(values: object) -> Iterator[Tensor]:
    for leaf in tree_leaves(values):
        if isinstance(leaf, voxelops.KernelMap):
            yield leaf._table
        elif isinstance(leaf, Tensor):
            yield leaf


def _cells(
    ours: Callable[[], partial[Any]], theirs: Callable[[], Callable[[], object]] | None = None
) -> list[str]:
    call, results = ours(), []
    tally = count(lambda: results.append(call()))
    other = count(theirs()) if theirs else None
    useful = ""
    if ours is _backbone:
        flops = conv.backbone_flops(
            backbone.second_backbone(voxelops.nn), WORKLOADS["kitti"].voxels(), 1
        )
        useful = f"{flops / 2 / tally.totals.tensor_products:.0%}"
    return [
        f"{tally['instructions'] / 1e6:.2f}",
        f"{other['instructions'] / 1e6:.2f}" if other else "",
        f"{len(tally.launches)}",
        f"{len(other.launches)}" if other else "",
        f"{tally.totals.syncs}",
        f"{tally.totals.allocated_bytes / 1e6:.1f}",
        f"{tally.fewest_blocks}",
        useful,
        f"{tally.bound(_tensors([call.args, results])):.1f}",
    ]


def rows() -> Iterator[tuple[str, Callable[[], list[str]]]]:
    """Each with a function that counts it."""
    for scan in WORKLOADS:
        yield (
            f"voxelize, {scan}",
            partial(_cells, partial(_voxelize, scan), partial(peer.voxelize, scan)),
        )
    for scan in ("kitti", "street"):
        for name, stride in (("submanifold", 1), ("stride-2", 2)):
            both = partial(_map, scan, stride), partial(peer.kernel_map, scan, stride)
            yield f"{name} map, {scan}", partial(_cells, *both)
        yield f"plan and 16→16, {scan}", partial(_cells, partial(_first_layer, scan))
    yield "frozen backbone, float16, kitti", partial(_cells, _backbone)
