"""Voxelizing, beside spconv and small_gicp on the CPU and deterministic plain torch on a GPU."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import voxelops
from benchmarks.harness import Call, Case, copy_floor
from benchmarks.workloads import WORKLOADS, Workload

CPU_TARGETS = [("kitti", 1, 4.0), ("pillars", 1, 5.0), ("street", 1, 5.0), ("street", 2, 6.0)]


def torch_voxelize(points: Tensor, work: Workload) -> tuple[Tensor, Tensor, Tensor]:
    grid = work.grid
    low, size = points.new_tensor(grid.point_range[:3]), points.new_tensor(grid.voxel_size)
    cells = ((points[:, :3] - low) / size).floor().long().flip(1)
    inside = ((cells >= 0) & (cells < cells.new_tensor(grid.shape))).all(1)
    points, cells = points[inside], cells[inside]
    keys = (cells[:, 0] * grid.shape[1] + cells[:, 1]) * grid.shape[2] + cells[:, 2]
    keys, order = keys.sort(stable=True)
    _, group, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    starts = counts.cumsum(0) - counts
    first, by_appearance = order[starts].sort()
    voxel = by_appearance.argsort()[group]
    slot = torch.arange(len(keys), device=keys.device) - starts[group]
    kept = slot < work.max_points
    features = points.new_zeros(len(counts), work.max_points, points.shape[1])
    features[voxel[kept], slot[kept]] = points[order[kept]]
    counts = counts[by_appearance].clamp(max=work.max_points).int()
    limit = work.max_voxels
    return features[:limit], cells[first].int()[:limit], counts[:limit]


def spconv_voxelize(points: Tensor, work: Workload) -> Call:
    from spconv.pytorch.utils import PointToVoxel

    grid = list(work.grid.voxel_size), list(work.grid.point_range)
    return partial(PointToVoxel(*grid, points.shape[1], work.max_voxels, work.max_points), points)


def downsample(points: Tensor, size: float) -> voxelops.Voxels:
    return voxelops.voxelize(points, voxelops.VoxelGrid.around(points, size), None, reduce="mean")


def _downsampling_case(name: str, size: float) -> Case:
    """The peer gets its own kind of cloud ready-made, and we find our grid in each call."""
    import small_gicp

    points = WORKLOADS[name].points[:, :3].contiguous()
    ours = partial(downsample, points, size)
    peer = partial(small_gicp.voxelgrid_sampling, small_gicp.PointCloud(points.numpy()), size)
    voxels, theirs = ours(), torch.from_numpy(peer().points()[:, :3])
    # The peer sorts its voxels by z, then y, then x.
    order = np.lexsort(voxels.coords.numpy().T[::-1])
    torch.testing.assert_close(voxels.features[order], theirs.float())
    floor = copy_floor(points, *voxels)
    return Case(f"mean downsampling {name} at {size}", ours, "small_gicp", peer, floor, 2.0)


def cases(device: torch.device) -> Iterator[Case]:
    on_cpu = device.type == "cpu"
    for name, threads, target in CPU_TARGETS if on_cpu else [("street", 1, 3.0)]:
        work = WORKLOADS[name]
        points = work.points.to(device)
        ours = partial(voxelops.voxelize, points, work.grid, work.max_points, work.max_voxels)
        peer = spconv_voxelize(points, work) if on_cpu else partial(torch_voxelize, points, work)
        voxels = ours()
        torch.testing.assert_close(
            (voxels.features, voxels.coords[:, 1:], voxels.counts), peer(), rtol=0, atol=0
        )
        floor = copy_floor(points, *voxels)
        peer_name = "spconv" if on_cpu else "torch"
        yield Case(f"voxelize {name}", ours, peer_name, peer, floor, target, threads)
    if on_cpu:
        yield _downsampling_case("kitti", 0.1)
