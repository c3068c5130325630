"""Every op, forward and backward, gives the same bits whatever the schedule."""

import itertools

import numpy as np
import pytest
import torch

from codegen import FAMILIES
from tests.support import calls, internals

every_op = pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)


def bits(tensors):
    return [
        (t.dtype, t.shape, t.flatten().contiguous().view(torch.uint8).numpy().tobytes())
        for t in tensors
    ]


def integers(tensors):
    return bits(t for t in tensors if not t.is_floating_point())


def test_these_seeds_reach_every_declared_op():
    called = set()
    with internals.native_results(lambda name, results: called.add(name) or results):
        for maker, seed in itertools.product(calls.MAKERS, range(3)):
            calls.run(*maker(np.random.default_rng(seed), 300), "cpu")
    assert {op.name for family in FAMILIES for op in family.ops} - called == set()


@every_op
@pytest.mark.parametrize("seed", range(3))
def test_thread_counts(threads, maker, seed):
    heavy = maker in (calls.kernel_map, calls.sparse_conv, calls.sparse_pool)
    call = maker(np.random.default_rng(seed), 9000 if heavy else 70_000)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(bits(calls.run(*call, "cpu")))
    assert results[0] == results[1] == results[2]


@every_op
@pytest.mark.parametrize("seed", range(3))
def test_device_schedules(cuda, shuffle, maker, seed):
    call = maker(np.random.default_rng(seed), 300)
    results = []
    for schedule in range(3):
        shuffle(schedule)
        results.append(calls.run(*call, cuda))
    assert bits(results[0]) == bits(results[1]) == bits(results[2])
    assert integers(results[0]) == integers(calls.run(*call, "cpu"))
