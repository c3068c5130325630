"""The standard workloads: real scans from `VOXELOPS_DATA`, or simulated ones where it is unset."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import voxelops
from examples.files import read_scan
from voxelops.scans import simulate_scan

DATA = os.environ.get("VOXELOPS_DATA")


@functools.cache
def scan(name: str) -> Tensor:
    """`kitti.bin`, `nuscenes.pcd.bin` or `street.npy`. Callers must not change it."""
    if DATA:
        return read_scan(Path(DATA, name))
    steps, columns = {"kitti.bin": (560, 4), "nuscenes.pcd.bin": (560, 5)}.get(name, (3200, 3))
    points = torch.from_numpy(simulate_scan(steps=steps)[0])
    return torch.nn.functional.pad(points, (0, columns - 4)).contiguous()


@dataclass(frozen=True)
class Workload:
    file: str
    grid: voxelops.VoxelGrid
    max_points: int
    max_voxels: int

    @property
    def points(self) -> Tensor:
        return scan(self.file)

    def voxels(self, device: torch.device | str = "cpu") -> voxelops.Voxels:
        """With each voxel's mean as its features."""
        points = self.points.to(device)
        return voxelops.voxelize(points, self.grid, self.max_points, self.max_voxels, reduce="mean")


WORKLOADS = {
    "kitti": Workload(
        "kitti.bin", voxelops.VoxelGrid((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)), 5, 40_000
    ),
    "pillars": Workload(
        "kitti.bin",
        voxelops.VoxelGrid((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1)),
        32,
        40_000,
    ),
    "street": Workload(
        "street.npy",
        voxelops.VoxelGrid((0.1, 0.1, 0.15), (-75.2, -75.2, -2, 75.2, 75.2, 4)),
        5,
        150_000,
    ),
}
