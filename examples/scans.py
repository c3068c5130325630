"""Scans for the examples, benchmarks and tests: read from a file, or simulated."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]
CLASSES = ("ground", "building", "car", "pole")
_SENSOR_HEIGHT = 1.73


def read_scan(path: Path) -> Points:
    """A KITTI `.bin` (4 columns), a nuScenes `.pcd.bin` (5) or an [N, C] `.npy` file."""
    name = path.name.lower()
    if name.endswith(".npy"):
        try:
            points = np.load(path, allow_pickle=False)
        except (ValueError, EOFError):
            raise ValueError(f"{path} is not a NumPy file of numbers") from None
        if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
            raise ValueError(
                f"{path} must hold [N, 3 or more] numbers, got {points.dtype} {list(points.shape)}"
            )
        return np.asarray(points, np.float32)
    if not name.endswith(".bin"):
        raise ValueError(f"{path} must end in .bin, .pcd.bin or .npy")
    columns = 5 if name.endswith(".pcd.bin") else 4
    if path.stat().st_size % (4 * columns):
        raise ValueError(f"{path} is not a whole number of points with {columns} float32 columns")
    return np.fromfile(path, np.float32).reshape(-1, columns)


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
