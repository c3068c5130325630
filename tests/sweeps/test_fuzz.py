"""Awkward input to every op gives the error that is due, or one result on every target and layout.

The other tests hold those results to independent references. `VOXELOPS_FUZZ_CALLS` sets the
number of calls, half of them on the CPU and half on `device`.
"""

import os

import numpy as np
import pytest
import torch

from tests.support import calls
from tests.support.calls import pick
from tests.sweeps.agreement import assert_agree
from tests.sweeps.awkward import Refusal, assert_due, changed, outcome

ROUNDS = int(os.environ.get("VOXELOPS_FUZZ_CALLS", "3000")) // (2 * len(calls.MAKERS)) + 1


@pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)
def test_awkward_input(device, memory_cap, maker):
    results = 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, calls.MAKERS.index(maker)])
        function, arguments = maker(rng, pick(rng, 0, 1, 2, 7, 40))
        tensors = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
        kinds = set()
        for _ in range(rng.integers(3)):
            name = pick(rng, *tensors, *tensors, *arguments)
            kind, arguments[name] = changed(rng, arguments[name])
            kinds.add(kind)
        plain = {
            name: value.clone(memory_format=torch.contiguous_format) if name in tensors else value
            for name, value in arguments.items()
        }
        if all(arguments[name].is_meta for name in tensors):
            continue  # with gradients, a meta call only computes shapes
        try:
            with memory_cap(), torch.backends.cudnn.flags(allow_tf32=False):
                views, copies = (arguments, plain) if seed % 2 else (plain, arguments)
                ours = outcome(function, views, "cpu")
                theirs = outcome(function, copies, device)
            for result in (ours, theirs):
                assert_due(result, maker, plain, kinds)
            assert_agree(ours, theirs, maker, plain)
        except Exception as error:
            raise AssertionError(f"seed {seed}, changes of {kinds}: {arguments}") from error
        results += not isinstance(ours, Refusal)
    assert results > ROUNDS / 4
