"""points_in_boxes against shapely."""

import math

import numpy as np
import pytest
import shapely
import torch

import voxelops
from tests.support.box_references import polygons, scene


@pytest.mark.parametrize("columns", [5, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_against_shapely(columns, dtype, device):
    points = np.random.default_rng(3).uniform([0, 0, -2, 0], [20, 20, 2, 1], (2, 900, 4))
    points[0] = points[0, points[0, :, 0].argsort()]  # so that blocks of points skip boxes
    inside = shapely.contains_xy(
        polygons(scene(80, 5)).reshape(2, 1, 40), points[..., :1], points[..., 1:2]
    )
    boxes = scene(80, columns).reshape(2, 40, columns)
    if columns == 7:
        inside &= abs(points[..., 2:3] - boxes[:, None, :, 2]) <= boxes[:, None, :, 5] / 2
    points, boxes = (torch.tensor(x, dtype=dtype, device=device) for x in (points, boxes))
    np.testing.assert_array_equal(voxelops.points_in_boxes(points, boxes, mode="all").cpu(), inside)
    first = voxelops.points_in_boxes(points, boxes)
    assert first.dtype == torch.int64
    np.testing.assert_array_equal(first.cpu(), np.where(inside.any(2), inside.argmax(2), -1))
    assert torch.equal(voxelops.points_in_boxes(points[1], boxes)[1], first[1])


def test_faces_and_unusable_values(device):
    boxes = [[0, 0, 0, 9, 9, 0, 0], [0, 0, 0, 9, 9, 9, math.nan], [0, 0, 0, 4, 2, 2, 0]]
    points = [[0, 0, 0], [0, 0, 1], [0, 0, -1], [2, 0, 0], [0, -1, 0], [math.nan, 0, 0]]
    points, boxes = (torch.tensor(x, dtype=torch.half, device=device) for x in (points, boxes))
    assert voxelops.points_in_boxes(points, boxes).tolist() == [2, 2, 2, -1, -1, -1]


@pytest.mark.parametrize(("n", "m"), [(0, 2), (2, 0), (0, 0)])
def test_empty_input(n, m, device):
    points, boxes = torch.ones(n, 3, device=device), torch.ones(m, 7, device=device)
    assert voxelops.points_in_boxes(points, boxes).tolist() == [-1] * n
    assert voxelops.points_in_boxes(points, boxes, mode="all").shape == (n, m)


def test_every_target_agrees(isa, threads, device):
    points, boxes = torch.rand(9000, 3) * torch.tensor([20, 20, 1]), torch.tensor(scene(50, 7))
    expected = voxelops.points_in_boxes(points.to(device), boxes.to(device), mode="all").cpu()
    threads(3)
    assert torch.equal(voxelops.points_in_boxes(points, boxes, mode="all"), expected)


def test_bad_arguments():
    with pytest.raises(ValueError, match="points must have 3 or more columns, got 2"):
        voxelops.points_in_boxes(torch.ones(4, 2), torch.ones(1, 7))
    with pytest.raises(ValueError, match=r"boxes must have shape \[..., N, 5 or 7\]"):
        voxelops.points_in_boxes(torch.ones(4, 3), torch.ones(1, 6))
    with pytest.raises(ValueError, match="mode must be 'first' or 'all'"):
        voxelops.points_in_boxes(torch.ones(4, 3), torch.ones(1, 7), mode="any")
