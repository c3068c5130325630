"""Scans and their grids: real ones from `VOXELOPS_DATA`, or simulated ones where it is unset."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import voxelops

DATA = os.environ.get("VOXELOPS_DATA")
# Each file's columns, and the shots in one turn of the sensor that stands in for it.
FILES = {"kitti.bin": (4, 560), "nuscenes.pcd.bin": (5, 560), "street.npy": (3, 3200)}


def simulated(shots, columns=4, seed=0):
    """One turn of 64 beams over flat ground, among upright walls at random distances."""
    rng = np.random.default_rng(seed)
    slope = np.tan(np.radians(np.linspace(-24, 2, 64)))[:, None]
    yaw = np.linspace(-np.pi, np.pi, shots, endpoint=False)
    sector = np.arange(shots) * 48 // shots
    wall, top = rng.uniform(6, 45, 48)[sector], rng.choice([-0.2, 3.0], 48)[sector]
    wall = wall / np.cos(yaw + np.pi - (sector + 0.5) * np.pi / 24)
    ground = np.where(slope < 0, 1.7 / np.abs(slope), np.inf)
    reach = np.where((wall < ground) & (wall * slope < top), wall, ground)
    seen = reach < 75
    reach = np.where(seen, reach, 0) + rng.normal(0, 0.02, reach.shape)
    xyz = np.stack([reach * np.cos(yaw), reach * np.sin(yaw), reach * slope], -1)[seen]
    return np.hstack([xyz, rng.uniform(0, 1, (len(xyz), columns - 3))]).astype(np.float32)


@functools.cache
def scan(name):
    """One of `FILES`. Callers must not change it."""
    columns, shots = FILES[name]
    if not DATA:
        return torch.from_numpy(simulated(shots, columns))
    if name.endswith(".npy"):
        return torch.from_numpy(np.load(Path(DATA, name)).astype(np.float32))
    return torch.from_numpy(np.fromfile(Path(DATA, name), np.float32).reshape(-1, columns))


class Workload(NamedTuple):
    file: str
    grid: voxelops.VoxelGrid
    max_points: int
    max_voxels: int

    @property
    def points(self):
        return scan(self.file)

    def voxels(self):
        """With each voxel's mean as its features."""
        limits = self.max_points, self.max_voxels
        return voxelops.voxelize(self.points, self.grid, *limits, reduce="mean")


_KITTI = voxelops.VoxelGrid((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1))
_PILLARS = voxelops.VoxelGrid((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1))
_STREET = voxelops.VoxelGrid((0.1, 0.1, 0.15), (-75.2, -75.2, -2, 75.2, 75.2, 4))
WORKLOADS = {
    "kitti": Workload("kitti.bin", _KITTI, 5, 40_000),
    "pillars": Workload("kitti.bin", _PILLARS, 32, 40_000),
    "street": Workload("street.npy", _STREET, 5, 150_000),
}
