"""Grids that lose no point, the warning that leads to them, and labels for voxels."""

import pickle
import warnings
from collections import Counter

import numpy as np
import pytest
import torch

import voxelops
from tests.support.processes import python
from voxelops import VoxelGrid


@pytest.mark.parametrize(
    ("dtype", "origin"),
    [(torch.float16, 0), (torch.float32, -3), (torch.float32, 4e6), (torch.float64, 5.4e6)],
)
@pytest.mark.parametrize("multiple", [1, 16, (2, 3, 1)])
def test_around_holds_every_point_in_the_smallest_grid(device, dtype, origin, multiple):
    steps = torch.tensor(multiple, device=device).expand(3).flip(0)
    for size in (0.02, (0.1, 0.3, 0.05)):
        points = (torch.randint(-99, 99, (40, 4)).double() / 10 + origin).to(device, dtype)
        points[0, 1], points[1], points[2, :3] = torch.nan, -torch.inf, points[3, :3] + 50
        points[2, 0], points[3, 3] = torch.inf, torch.nan
        grid = VoxelGrid.around([points[:9], points[9:]], size, multiple)
        assert pickle.loads(pickle.dumps(grid)) == grid
        cells = voxelops.voxel_coords(points[3:], grid)[:, 1:]
        assert cells.amin(0).tolist() == [0, 0, 0]
        assert grid.shape == tuple(((cells.amax(0) // steps + 1) * steps).tolist())


def test_around_one_point():
    grid = VoxelGrid.around(np.float32([[-2, 5]]), (0.5, 1))
    assert grid == VoxelGrid((0.5, 1), (-2, 5, -1.5, 6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(0, 3), 1), "a finite point, got none among 0"),
        ((torch.full((2, 3), torch.nan), 1), "a finite point, got none among 2"),
        ((torch.zeros(2, 2), 1), "at least 3 columns"),
        ((torch.zeros(2, 3), 0), "voxel_size must be positive"),
        ((torch.zeros(2, 3), 1, 0), "multiple must be from 1"),
        ((torch.eye(3) * 1e30, 1), "must span at most"),
        ((torch.eye(3) * 1e8, 1), "grid is too large"),
    ],
)
def test_around_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        VoxelGrid.around(*arguments)


def test_dynamic_scatter_warns_of_negative_coordinates(device):
    features, before = torch.ones(2, 1, device=device), torch.is_warn_always_enabled()
    marked, negative = (torch.tensor([[0, 1], [0, low]], device=device) for low in (-1, -2))
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            voxelops.dynamic_scatter(features, marked)
        with pytest.warns(UserWarning, match=r"down to -2.*VoxelGrid\.around"):
            assert voxelops.dynamic_scatter(features, negative)[1].tolist() == [[0, 1]]
    finally:
        torch.set_warn_always(before)


@pytest.mark.integration
def test_dynamic_scatter_warns_once():
    code = """if True:
        import torch, voxelops
        for low in (-5, -6):
            voxelops.dynamic_scatter(torch.ones(1, 1), torch.tensor([[low]]))
    """
    assert python("-W", "always", "-c", code).stderr.count("VoxelGrid.around") == 1


@pytest.mark.parametrize(
    ("dtype", "ignore"), [(torch.int64, -1), (torch.uint8, 255), (torch.int16, 0)]
)
@pytest.mark.parametrize("count", [0, 300])
def test_voxel_labels(device, dtype, ignore, count):
    points = torch.rand(count, 2, device=device) * 9
    choices = torch.tensor([ignore, ignore, 3, 100, 1, 2**40 if dtype == torch.int64 else 7])
    labels = choices[torch.randint(6, (count,))].to(device, dtype)
    voxels = voxelops.voxelize(points, VoxelGrid((1, 1), (0, 0, 8, 8)), 2, 70, pad=True)
    expected = []
    for row in range(70):
        votes = Counter(sorted(labels[voxels.point_voxel == row].tolist()))
        votes[ignore] = 0.5
        expected.append(votes.most_common(1)[0][0])
    assert voxelops.voxel_labels(labels, voxels, ignore).tolist() == expected


def test_voxel_labels_refuses():
    voxels = voxelops.voxelize(torch.rand(5, 1), VoxelGrid([1], (0, 1)), 1)
    with pytest.raises(ValueError, match="labels must have 5 rows"):
        voxelops.voxel_labels(torch.zeros(4).long(), voxels)
    with pytest.raises(TypeError, match="labels must have dtype"):
        voxelops.voxel_labels(torch.zeros(5), voxels)
    with pytest.raises(TypeError, match="result of voxelize"):
        voxelops.voxel_labels(torch.zeros(5).long(), voxels.point_voxel)
