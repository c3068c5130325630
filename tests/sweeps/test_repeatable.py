"""Every op, forward and backward, gives the same bits whatever the schedule."""

import numpy as np
import pytest
import torch

from tests.support import calls, composed_calls

every_op = pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)


def bits(tensors):
    return [
        (t.dtype, t.shape, t.flatten().contiguous().view(torch.uint8).numpy().tobytes())
        for t in tensors
    ]


def integers(tensors):
    return bits(t for t in tensors if not t.is_floating_point())


@every_op
@pytest.mark.parametrize("seed", calls.SEEDS)
def test_thread_counts(threads, maker, seed):
    heavy = maker in (
        calls.kernel_map,
        calls.sparse_conv,
        calls.sparse_pool,
        *composed_calls.MAKERS,
    )
    call = maker(np.random.default_rng(seed), 9000 if heavy else 70_000)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(bits(calls.run(*call, "cpu")))
    assert results[0] == results[1] == results[2]


@every_op
@pytest.mark.parametrize("seed", calls.SEEDS)
def test_device_schedules(cuda, shuffle, maker, seed):
    call = maker(np.random.default_rng(seed), 300)
    results = []
    for schedule in range(3):
        shuffle(schedule)
        results.append(calls.run(*call, cuda))
    assert bits(results[0]) == bits(results[1]) == bits(results[2])
    assert integers(results[0]) == integers(calls.run(*call, "cpu"))
