"""The mean of a voxel that holds millions of points stays accurate in float32."""

import pytest

from tests.support.long_sums import COUNT, assert_accurate, values
from voxelops import VoxelGrid, voxelize


@pytest.mark.parametrize(
    "options",
    [
        {"max_points": None, "reduce": "mean"},
        {"max_points": COUNT, "reduce": "mean"},
        {"max_points": COUNT + 1, "fill": "mean"},
    ],
    ids=["all points", "kept points", "fill"],
)
def test_one_crowded_voxel(device, options):
    points = values(COUNT, 2)
    features = voxelize(points.to(device), VoxelGrid([1], [60, 61]), **options).features
    assert_accurate(features.view(-1, 2)[-1], points.double().mean(0))
