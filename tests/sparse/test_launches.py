"""What a card is asked to do, counted by the simulator."""

import pytest
import torch

from tests.support import networks
from voxelops import SparseTensor, VoxelGrid, nn, voxelize

GRID = VoxelGrid((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1))


def cloud(points):
    return torch.rand(points, 4).cuda() * 0.3


@pytest.mark.parametrize("options", [{}, {"reduce": "mean"}, {"pad": True}], ids=str)
def test_voxelizing_does_not_grow_with_the_batch(simulator, options):
    def work(count):
        clouds = [cloud(50)] * count
        with simulator.counted() as found:
            voxelize(clouds, GRID, 5, 40, **options)
        return found.launches, found.memsets, found.syncs

    assert work(2) == work(16)
    assert work(1) <= work(2)
    assert work(2)[2] == (0 if "pad" in options else 1)


def test_the_backbone_makes_few_launches_and_syncs_once_for_each_strided_layer(simulator):
    """Few rows are the worst case for convolutions, which then split their sums."""
    model = networks.second_backbone(nn).half().cuda().eval()
    voxels = voxelize(cloud(30), GRID, 5, reduce="mean")
    x = SparseTensor(voxels.features.half(), voxels.coords, networks.BACKBONE_SHAPE, 1)
    with simulator.counted() as forward:
        y = model(x)
    assert forward.watched_launches + forward.memsets < 92
    assert forward.syncs == 4
    with simulator.counted() as backward:
        y.features.sum().backward()
    assert backward.syncs == 0
