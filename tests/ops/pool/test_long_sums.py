"""The mean over the largest window stays accurate in float32."""

import pytest

from tests.support.long_sums import assert_accurate, line, values
from voxelops import kernel_map, sparse_avg_pool

WIDTH = 2**15


@pytest.mark.parametrize("channels", [2, 4])
def test_the_largest_window(device, channels):
    features = values(WIDTH, channels)
    mapped = kernel_map(line(WIDTH).to(device), [WIDTH], WIDTH, WIDTH)
    assert_accurate(sparse_avg_pool(features.to(device), mapped)[0], features.double().mean(0))
