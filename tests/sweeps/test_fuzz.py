"""Awkward input to every op gives a clear error, or one result on every target and layout.

The other tests hold those results to independent references. `VOXELOPS_FUZZ_CALLS` sets the
number of calls, half of them on each target.
"""

import os

import numpy as np
import pytest
import torch

from tests.support import calls
from tests.support.backends import GPU
from tests.support.calls import pick

ROUNDS = int(os.environ.get("VOXELOPS_FUZZ_CALLS", "3000")) // (2 * len(calls.MAKERS)) + 1
EXTREMES = [-1, 0, 1, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63)]
DTYPES = [*calls.FLOATS, torch.int64, torch.int32, torch.uint8, torch.bool, torch.complex64]


def with_odd_values(rng, x):
    x = x.clone(memory_format=torch.contiguous_format)
    for at in rng.integers(0, x.numel(), 3) if x.numel() and not x.is_meta else []:
        if x.is_floating_point():
            value = torch.tensor(pick(rng, np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-40, -0.0))
        else:
            value = torch.tensor(pick(rng, *EXTREMES))
        x.view(-1)[at] = value.to(x.dtype)
    return x


def awkward_tensor(rng, x):
    if x.ndim == 0:
        return x[None]
    return pick(
        rng,
        *[lambda: with_odd_values(rng, x)] * 5,
        lambda: torch.stack([x, x], -1)[..., 0],
        lambda: torch.cat([x.flatten()[:1], x.flatten()])[min(1, x.numel()) :].view(x.shape),
        lambda: x.transpose(0, -1).contiguous().transpose(0, -1),
        lambda: x[:1].expand(x.shape),
        lambda: x[..., :1].expand(x.shape),
        lambda: pick(rng, x[1:], x[..., 1:], x[:0], x[..., :0], x[None], x.flatten(), x.sum()),
        lambda: x.to(pick(rng, *DTYPES)),
        lambda: x.to("meta") if rng.random() < 0.3 else x,
    )()


def awkward(rng, value):
    if isinstance(value, torch.Tensor):
        return awkward_tensor(rng, value)
    if isinstance(value, (tuple, list)) and value and rng.random() < 0.8:
        at = rng.integers(len(value))
        return [*value[:at], awkward(rng, value[at]), *value[at + 1 :]]
    return pick(rng, *EXTREMES, 10**30, 2.5, np.nan, np.inf, None, "other", ())


def outcome(function, arguments, device):
    try:
        return calls.run(function, arguments, device)
    except (ValueError, TypeError, IndexError) as error:
        assert "incompatible function arguments" not in str(error)  # noqa: PT017
        assert "no kernel was generated" not in str(error)  # noqa: PT017
        return type(error)
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(
            words in str(error) for words in ("can't allocate", "overflow", "out of memory")
        ):
            raise
        return MemoryError


def assert_agree(ours, theirs, narrow):
    if isinstance(ours, type) or isinstance(theirs, type):
        assert ours is theirs
        return
    # A gradient that cancels to zero keeps the rounding error of the largest terms.
    floats = [b.double().nan_to_num(0, 0, 0) for b in theirs if b.is_floating_point() and b.numel()]
    least = max([1, *(float(b.abs().max()) / 100 for b in floats)])
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if not a.is_floating_point():
            assert torch.equal(a, b)
        elif (finite := a.isfinite() & b.isfinite()).any():
            a, b = a[finite].double(), b[finite].double()
            assert (a - b).abs().max() <= (0.03 if narrow else 1e-3) * max(b.abs().max(), least)


@pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)
def test_awkward_input(backend, memory_cap, maker):
    results = 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, calls.MAKERS.index(maker)])
        function, arguments = maker(rng, pick(rng, 0, 1, 2, 7, 40))
        tensors = [name for name, value in arguments.items() if isinstance(value, torch.Tensor)]
        for _ in range(rng.integers(3)):
            name = pick(rng, *tensors, *tensors, *arguments)
            arguments[name] = awkward(rng, arguments[name])
        plain = {
            name: value.clone(memory_format=torch.contiguous_format) if name in tensors else value
            for name, value in arguments.items()
        }
        narrow = any(arguments[name].element_size() == 2 for name in tensors)
        if all(arguments[name].is_meta for name in tensors):
            continue  # with gradients, a meta call only computes shapes
        try:
            with memory_cap(), torch.backends.cudnn.flags(allow_tf32=False):
                views, copies = (arguments, plain) if seed % 2 else (plain, arguments)
                ours = outcome(function, views, "cpu")
                with backend("cuda" if GPU else f"emulated-{seed}") as device:
                    assert_agree(ours, outcome(function, copies, device), narrow)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {arguments}") from error
        results += not isinstance(ours, type)
    assert results > ROUNDS / 4
