"""Grids that lose no point, and labels for voxels."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch

import voxelops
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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("ndim", "columns"), [(1, 1), (2, 5), (3, 3), (3, 4), (3, 7), (4, 4)])
def test_around_finds_the_ends_of_many_points(device, threads, dtype, ndim, columns):
    threads(3)
    points = torch.randn(100_000 if device == "cpu" else 6500, columns, dtype=dtype)
    # The farthest points have a coordinate that is not finite, and so have whole runs of them.
    points[::7] *= 100
    points[::7, ndim - 1], points[:3000, 0], points[-1, ndim:] = torch.inf, torch.nan, torch.nan
    finite = points[points[:, :ndim].isfinite().all(1), :ndim]
    grid = VoxelGrid.around(points.to(device), [0.125] * ndim, 1)
    assert list(grid.point_range[:ndim]) == finite.amin(0).tolist()
    assert list(grid.shape[::-1]) == ((finite.amax(0) - finite.amin(0)) // 0.125 + 1).tolist()


@pytest.mark.parametrize("options", [{}, {"fill": "mean"}, {"reduce": "mean"}], ids=str)
def test_gradients_on_an_aligned_grid(device, options):
    points = torch.rand(12, 4, dtype=torch.float64, device=device) * 2 - 1
    grid = VoxelGrid.around(points, 1.0)
    assert torch.autograd.gradcheck(
        lambda x: voxelops.voxelize(x, grid, 2, **options).features,
        points.requires_grad_(),
        fast_mode=True,
    )


def test_around_one_point():
    grid = VoxelGrid.around(np.float32([[-2, 5]]), (0.5, 1), 1)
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


@pytest.mark.parametrize(
    ("dtype", "shift"), [(torch.float16, 0), (torch.float32, -3), (torch.float64, 5.4e6)]
)
@pytest.mark.parametrize("size", [(0.1, 0.3, 0.05), (1e-7, 1, 1)])
def test_by_default_all_tiles_share_one_lattice(device, dtype, shift, size):
    """On multiples of 0.1 most points lie on a face, where other rounding gives another cell."""
    scene = (torch.randint(-99, 99, (200, 4)).double() / 10 + shift).to(dtype)
    for points in (scene, scene[scene[:, 0] > shift + 7], scene[:1]):
        grid, given = VoxelGrid.around(points, size), points.to(device)
        assert pickle.loads(pickle.dumps(grid)) == grid
        wanted = np.floor(points[:, :3].double().numpy() / size)[:, ::-1] - grid.origin
        assert not any(n % 64 for n in (*grid.origin, *grid.shape))
        assert (wanted.min(0) < 64).all()
        assert (grid.shape - wanted.max(0) <= 64).all()
        assert voxelops.voxel_coords(given, grid)[:, 1:].tolist() == wanted.tolist()
        voxels = voxelops.voxelize(given, grid, 3)
        assert voxels.coords[voxels.point_voxel, 1:].tolist() == wanted.tolist()
        assert torch.equal(voxels.features[0, 0], given[0])


def test_by_default_six_strided_layers_lose_no_site(device):
    points = torch.tensor([[0.5, 0.5, 0.5], [66.6, 2.6, 2.6]], device=device, requires_grad=True)
    grid = VoxelGrid.around(points, 1)
    voxels = voxelops.voxelize(points, grid, 1, reduce="mean")
    x = voxelops.SparseTensor(voxels.features, voxels.coords, grid.shape, 1)
    for _ in range(6):
        x = voxelops.nn.SparseMaxPool3d(2, 2)(x)
    assert torch.equal(x.features, points)
    assert torch.autograd.grad(x.features.sum(), points)[0].tolist() == [[1, 1, 1]] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("low", "cells"), [(5_000_000.3, 104), (5_000_000.2, 104), (-4e6 - 0.1, 7)]
)
def test_a_grid_at_map_coordinates_keeps_the_points_in_its_range(device, dtype, low, cells):
    grid = VoxelGrid((0.1, 0.1), (0, low, 1, low + cells / 10))
    assert grid.shape == (cells, 10)
    north = (low + (torch.arange(-9, cells + 9).double() + 0.5) / 10).to(dtype)
    points = torch.stack([torch.zeros_like(north), north], 1).to(device)
    wanted = np.floor((north.double().numpy() - low) / 0.1)
    wanted[(wanted < 0) | (wanted >= cells)] = -1
    assert voxelops.voxel_coords(points, grid)[:, 1].tolist() == wanted.tolist()
    assert (voxelops.voxelize(points, grid, 1).point_voxel >= 0).tolist() == list(wanted >= 0)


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
