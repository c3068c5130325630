"""No call keeps memory, whether it gives a result or an error."""

import contextlib
import ctypes
from functools import partial

import numpy as np
import pytest
import torch

from tests.support import calls, memory

on_glibc = pytest.mark.skipif(not memory.CAN_COUNT, reason="asks glibc")
every_op = pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)


def made(maker, rows):
    return [maker(np.random.default_rng(seed), rows) for seed in calls.SEEDS]


@on_glibc
@every_op
def test_on_the_host(maker):
    prepared = made(maker, 60)
    function, arguments = prepared[0]
    name = [name for name, value in arguments.items() if torch.is_tensor(value)][-1]

    def call():
        for valid in prepared:
            calls.run(*valid, "cpu")
        with contextlib.suppress(ValueError, TypeError, IndexError):
            calls.run(function, arguments | {name: arguments[name][..., 1:]}, "cpu")

    memory.assert_flat(call)


@every_op
@pytest.mark.pooled
def test_on_the_card(cuda, maker):
    for call in made(maker, 7):
        sizes = []
        for _ in range(2):
            # The card's own thread for backward passes lets go of its tensors a little later.
            with torch.autograd.set_multithreading_enabled(False):
                calls.run(*call, cuda)
            sizes.append(torch.cuda.memory_allocated())
        assert sizes[1] <= sizes[0]


@on_glibc
def test_resident_memory_is_flat_over_five_thousand_calls():
    """This also sees pages that are mapped without malloc."""
    prepared = [maker(np.random.default_rng(0), 60) for maker in calls.MAKERS]
    sizes = []
    for rounds in (25, 5000 // len(prepared) + 1):
        for call in prepared * rounds:
            calls.run(*call, "cpu")
        sizes.append(memory.resident_bytes())
    assert sizes[1] - sizes[0] < 1 << 20


@on_glibc
def test_the_least_leak_is_seen():
    kept, malloc = [], ctypes.CDLL(None).malloc
    memory.assert_flat(lambda: torch.ones(9))
    for leak in (
        lambda: kept.append(object()),
        lambda: kept.append(torch.ones(1)),
        partial(malloc, 8),
    ):
        with pytest.raises(AssertionError, match="memory grew"):
            memory.assert_flat(leak)
