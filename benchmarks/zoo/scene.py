"""What every model is shown: KITTI frame 000008 and its mirror image, with three of its cars."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

import voxelops
from benchmarks.workloads import scan

CROP = 25.6
"""The side in metres of the square ahead of the sensor that a cropped model sees."""
PROPOSALS = 16
"""The boxes that the second stage of a cropped model refines."""
_CARS = [
    [8.1, 1.2, -0.85, 3.7, 1.5, 1.6, 2.8],
    [14.7, -1.1, -0.75, 3.7, 1.6, 1.5, -0.3],
    [6.4, -3.8, -1.0, 3.1, 1.4, 1.4, -0.3],
]


class Scene(NamedTuple):
    points: Tensor
    boxes: Tensor
    """With z at the centre."""

    def owners(self) -> Tensor:
        """Each point's box, or -1."""
        return voxelops.points_in_boxes(self.points, self.boxes)


class Subject(NamedTuple):
    """A model with random weights, and how its zoo runs it."""

    model: torch.nn.Module
    predict: Callable[[], Sequence[Tensor]]
    loss: Callable[[], Tensor]


def scenes(columns: int, crop: bool, count: int | None = None, scale: float = 1) -> list[Scene]:
    """`count` points are drawn at random, and further columns are zero."""
    points, boxes = scan("kitti.bin").clone(), torch.tensor(_CARS)
    if crop:
        points = points[
            (points[:, 0] > 0) & (points[:, 0] < CROP) & (points[:, 1].abs() < CROP / 2)
        ]
    if count:
        points = points[torch.randperm(len(points))[torch.arange(count) % len(points)]]
    points[:, :3] *= scale
    boxes[:, :6] *= scale
    points = torch.nn.functional.pad(points, (0, columns - 4)).contiguous()
    mirror = Scene(points.clone(), boxes.clone())
    mirror.points[:, 1] *= -1
    mirror.boxes[:, [1, 6]] *= -1
    return [Scene(points, boxes), mirror]


def cropped(limits: Sequence[float], voxel: float) -> tuple[list[float], int]:
    """The range of a cropped grid, and its cells a side, which suit any network's strides."""
    cells = round(CROP / voxel / 32) * 32
    side = round(cells * voxel, 4)
    return [0, -side / 2, limits[2], side, side / 2, limits[5]], cells
