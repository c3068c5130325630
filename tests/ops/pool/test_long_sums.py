"""The mean over the largest window stays accurate in float32."""

from tests.support.long_sums import assert_accurate, line, values
from voxelops import kernel_map, sparse_avg_pool

WIDTH = 2**15


def test_the_largest_window(device):
    features = values(WIDTH, 2)
    mapped = kernel_map(line(WIDTH).to(device), [WIDTH], WIDTH, WIDTH)
    assert_accurate(sparse_avg_pool(features.to(device), mapped)[0], features.double().mean(0))
