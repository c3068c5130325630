"""Scans to try things on: simulated streets, and the scale and grid that suit a real scan."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from voxelops._ops.points import knn
from voxelops._ops.voxels import VoxelGrid

__all__ = ["CLASSES", "grid_for", "simulate_boxes", "simulate_scan", "unit_of"]

Points = NDArray[np.float32]
CLASSES = ("ground", "building", "car", "pole")
_SENSOR_HEIGHT = 1.73


def unit_of(points: Tensor) -> float:
    """The power of ten by which a scan is sparser than a car's LiDAR sweep in metres.

    It is 10 for an aerial survey, say, and 1000 for a sweep in millimetres.
    """
    xyz = _finite(points).unique(dim=0)
    if len(xyz) < 100:
        return 1.0
    xyz = (xyz - xyz.median(0).values).float()
    spacing = knn(xyz, xyz[:: 1 + len(xyz) // 2000], 2)[0][:, 1].median()
    return float(10 ** (spacing.double().clamp(1e-9, 1e9) / 0.04).log10().round())


def grid_for(points: Tensor, voxel_size: Sequence[float]) -> VoxelGrid:
    """The grid around a scan, but for strays that are half a million voxels away."""
    xyz = _finite(points)
    if len(xyz):
        middle = xyz[(xyz - xyz.median(0).values).abs().sum(1).argmin()]
        xyz = xyz[((xyz - middle).abs() <= 2**19 * xyz.new_tensor(voxel_size).abs()).all(1)]
    return VoxelGrid.around(xyz if len(xyz) else xyz.new_zeros(1, 3), voxel_size)


def _finite(points: Tensor) -> Tensor:
    return points[points[:, :3].isfinite().all(1), :3]


def simulate_scan(
    seed: int = 0, beams: int = 64, steps: int = 2048
) -> tuple[Points, NDArray[np.int64]]:
    """One turn of a spinning LiDAR in a street: (x, y, z, intensity) and indices into CLASSES."""
    rng = np.random.default_rng(seed)
    pitch, yaw = np.meshgrid(
        np.radians(np.linspace(-24.8, 2.0, beams)),
        np.linspace(-np.pi, np.pi, steps, endpoint=False) + 1e-4,
        indexing="ij",
    )
    rays = np.stack([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
    rays = rays.reshape(3, -1)
    distance = np.where(rays[2] < 0, -_SENSOR_HEIGHT / rays[2], np.inf)
    labels = np.zeros(len(distance), np.int64)
    for label, (x, y), (length, width, height) in _street(rng):
        low = np.array([x - length / 2, y - width / 2, -_SENSOR_HEIGHT])[:, None] / rays
        high = np.array([x + length / 2, y + width / 2, height - _SENSOR_HEIGHT])[:, None] / rays
        enter, leave = np.minimum(low, high).max(0), np.maximum(low, high).min(0)
        hit = (enter > 0) & (enter < leave) & (enter < distance)
        distance[hit], labels[hit] = enter[hit], label
    seen = distance < 75
    noisy = distance[seen] + rng.normal(0, 0.02, seen.sum())
    points = np.vstack([rays[:, seen] * noisy, rng.uniform(0, 1, seen.sum())]).T
    return np.ascontiguousarray(points, np.float32), labels[seen]


def simulate_boxes(seed: int = 0) -> tuple[Points, NDArray[np.int64]]:
    """That street's objects, seen or not: [M, 7] boxes, and their indices into CLASSES."""
    objects = _street(np.random.default_rng(seed))
    boxes = [(*xy, size[2] / 2 - _SENSOR_HEIGHT, *size, 0) for _, xy, size in objects]
    return np.array(boxes, np.float32), np.array([label for label, _, _ in objects], np.int64)


def _street(
    rng: np.random.Generator,
) -> list[tuple[int, tuple[float, float], tuple[float, float, float]]]:
    """Boxes standing on the ground, as (class, centre, size)."""
    boxes = []
    for side in (-1, 1):
        for x in range(-60, 61, 20):
            size = rng.uniform(10, 18), 8.0, rng.uniform(5, 15)
            boxes.append((1, (float(x), side * rng.uniform(15, 22)), size))
        for x in range(-42, 43, 7):
            if rng.random() < 0.55:
                size = rng.uniform(3.8, 4.8), rng.uniform(1.6, 2.0), rng.uniform(1.4, 1.7)
                boxes.append((2, (x + rng.uniform(-1, 1), side * rng.uniform(3, 6.5)), size))
        for x in range(-36, 37, 9):
            boxes.append((3, (x + rng.uniform(-3, 3), side * rng.uniform(8, 10)), (0.3, 0.3, 5.0)))
    return boxes
