"""Two million values on which a float32 sum that adds them one by one is off by some percent."""

import numpy as np
import torch

COUNT = 2_000_000


def values(*shape):
    """From 60 to 60.19, in float32."""
    return torch.tensor(np.random.default_rng(0).uniform(60, 60.19, shape), dtype=torch.float32)


def line(count=COUNT):
    """The coordinates of that many sites in a row, in one sample."""
    return torch.nn.functional.pad(torch.arange(count, dtype=torch.int32)[:, None], (1, 0))


def assert_accurate(actual, expected):
    """Against float64. Sums in blocks lose a few roundings, and this allows about eighty."""
    assert (actual.dtype, expected.dtype) == (torch.float32, torch.float64)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=1e-5, atol=0)
