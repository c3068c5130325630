"""A ragged batch as rows and offsets."""

import pytest
import torch

from voxelops import VoxelGrid, voxel_coords, voxelize

GRID = VoxelGrid((1, 1), (0, 0, 5, 4))


@pytest.mark.parametrize("clouds", [1, 40, 1000])
def test_each_cloud_is_voxelized_as_if_alone(device, clouds):
    sizes = torch.randint(0, 6, (clouds,))
    points = (torch.rand(int(sizes.sum()), 3) * 5).to(device)
    offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0)).int().to(device)
    parts = list(points.split(sizes.tolist()))
    expected = []
    for cloud, part in enumerate(parts):
        cells = dict.fromkeys((cloud, int(y), int(x)) for x, y, _ in part.tolist() if y < 4)
        expected += map(list, list(cells)[:3])
    ragged, listed = voxelize(points, GRID, 2, 3, offsets=offsets), voxelize(parts, GRID, 2, 3)
    assert ragged.coords.tolist() == expected
    assert all(map(torch.equal, ragged, listed))
    batch = torch.where(points[:, 1].cpu() < 4, torch.repeat_interleave(sizes), -1)
    assert voxel_coords(points, GRID, offsets=offsets)[:, 0].tolist() == batch.tolist()


@pytest.mark.parametrize("offsets", [[1, 9], [0, 8], [0, 5, 3, 9], [0, 99, 9], [0, -4, 9], [9], []])
def test_bad_offsets(device, offsets):
    offsets = torch.tensor(offsets, dtype=torch.int64, device=device)
    with pytest.raises(ValueError, match=r"offsets must (rise from 0 to .* 9|have at least 2)"):
        voxelize(torch.rand(9, 2, device=device), GRID, 2, offsets=offsets)
