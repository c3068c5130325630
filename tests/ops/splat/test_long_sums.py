"""A voxel that millions of points reach stays accurate in float32."""

import pytest
import torch

from tests.support.long_sums import COUNT, assert_accurate, values
from voxelops import points_to_volumes


@pytest.mark.parametrize(
    ("mode", "weights"), [("trilinear", [0.625, 0.375]), ("nearest", [1.0, 0.0])]
)
def test_points_in_one_place(device, mode, weights):
    points = torch.tensor([-0.25, -1, -1], device=device).expand(1, COUNT, 3)
    features, weights = values(1, COUNT, 1), torch.tensor(weights, dtype=torch.float64)
    volumes, densities = points_to_volumes(
        points, features.to(device), (2, 2, 2), mode=mode, normalize=False
    )
    assert_accurate(volumes[0, 0, 0, 0], weights * features.double().sum())
    assert_accurate(densities[0, 0, 0, 0], weights * COUNT)
