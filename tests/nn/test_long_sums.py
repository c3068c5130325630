"""Global pooling over millions of sites stays accurate in float32."""

import pytest

from tests.support.long_sums import COUNT, assert_accurate, line, values
from tests.support.networks import LIBRARIES, sparse


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_global_average_pooling(device, library):
    features = values(COUNT, 2)
    x = sparse(library, features.to(device), line().to(device), [COUNT], 1)
    assert_accurate(library.SparseGlobalAvgPool()(x)[0], features.double().mean(0))
