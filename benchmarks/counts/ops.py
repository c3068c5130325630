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


def _training(container: Callable[..., torch.nn.Module]) -> partial[Any]:
    """Forward and backward, on a map that has its plans. torch's container does not fuse."""
    layers = voxelops.nn.SubMConv3d(64, 64, 3, bias=False).half(), torch.nn.BatchNorm1d(64)
    model = container(*layers, torch.nn.ReLU(inplace=True)).cuda()
    coords = WORKLOADS["kitti"].voxels().coords
    features, grad = torch.randn(2, len(coords), 64).half().cuda()
    x = voxelops.SparseTensor(features.requires_grad_(), coords.cuda(), backbone.SHAPE, 1)

    def step(x: voxelops.SparseTensor, features: Tensor, grad: Tensor) -> Any:
        y = model(x.with_features(features))
        return y, y.features, torch.autograd.grad(y.features, [features, *model.parameters()], grad)

    return partial(step, step(x, features, grad)[0], features, grad)


def _point_calls() -> dict[str, partial[Any]]:
    torch.manual_seed(0)
    points, voxels = WORKLOADS["kitti"].points[:, :3].contiguous(), WORKLOADS["kitti"].voxels()
    rows = torch.randn(len(points), 64), voxels.point_voxel, len(voxels.coords)
    angles, ranges = torch.rand(2000, 1) * 2 * torch.pi, torch.linspace(1, 63, 50)
    rays = torch.stack([0 * angles, angles.sin(), angles.cos()], 2) * ranges[:, None]
    cells, depth = (rays + torch.tensor([0, 64, 64])).int(), torch.rand(2000, 50).cuda()
    cars = torch.rand(4096, 5) * torch.tensor([70, 70, 1.5, 0.5, 2 * torch.pi])
    cars += torch.tensor([0, 0, 3.5, 1.5, -torch.pi])

    def call(op: Callable[..., object], *args: object, **options: object) -> partial[Any]:
        return partial(op, *(a.cuda() if isinstance(a, Tensor) else a for a in args), **options)

    return {
        "farthest_points": call(voxelops.farthest_points, points, 1024),
        "knn": call(voxelops.knn, points, points[::8].contiguous(), 16),
        "scatter": call(voxelops.scatter, *rows, reduce="max"),
        "bev_pool": call(
            voxelops.bev_pool, torch.randn(2000, 80), cells, (128, 128), 1, depth=depth
        ),
        "nms_rotated": call(voxelops.nms_rotated, cars, torch.rand(4096), 0.1),
    }


def _point_call(op: str) -> partial[Any]:
    return _point_calls()[op]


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
    for name in (
        "farthest_points, 1,024 of kitti",
        "knn, 16 for every eighth point of kitti",
        "scatter, maximum of 64 channels by kitti's voxels",
        "bev_pool, 2,000 rays of 50 depths and 80 channels",
        "nms_rotated, 4,096 cars",
    ):
        yield name, partial(_cells, partial(_point_call, name.partition(",")[0]))
    steps = [partial(_training, of) for of in (voxelops.nn.SparseSequential, torch.nn.Sequential)]
    yield "64→64, BatchNorm and ReLU in training, float16, kitti", partial(_cells, *steps)
    yield "frozen backbone, float16, kitti", partial(_cells, _backbone)
