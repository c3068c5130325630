"""What a card is asked to do, counted under the emulation."""

import pytest
import torch

from tests.support import backends, networks
from voxelops import SparseTensor, VoxelGrid, nn, voxelize

GRID = VoxelGrid((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1))


def cloud(points):
    return torch.rand(points, 4) * 0.3


@pytest.mark.parametrize("options", [{}, {"reduce": "mean"}, {"pad": True}], ids=str)
def test_voxelizing_does_not_grow_with_the_batch(options):
    def work(clouds):
        found = backends.counted(lambda: voxelize([cloud(50)] * clouds, GRID, 5, 40, **options))
        return found.launches, found.memsets, found.waits

    assert work(2) == work(16)
    assert work(1) <= work(2)
    assert work(2)[2] == (0 if "pad" in options else 1)


def test_the_backbone_makes_few_launches_and_waits_once_for_each_strided_layer():
    """Few rows are the worst case for convolutions, which then add up their series apart.

    On a whole scan each strided map's sort takes up to two launches more.
    """
    model, results = networks.second_backbone(nn).half().eval(), []
    with backends.use_backend("emulated-0"):
        voxels = voxelize(cloud(30), GRID, 5, reduce="mean")
        x = SparseTensor(voxels.features.half(), voxels.coords, networks.BACKBONE_SHAPE, 1)
    forward = backends.counted(lambda: results.append(model(x)))
    assert forward.launches + forward.memsets + 4 * 2 < 100
    assert forward.waits == 4
    assert backends.counted(lambda: results[0].features.sum().backward()).waits == 0
