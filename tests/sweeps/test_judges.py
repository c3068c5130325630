"""The fuzz test's own comparisons, with faults planted in what they are shown."""

import math

import numpy as np
import pytest
import torch

from tests.support import calls
from tests.sweeps.agreement import RELATIVE, assert_agree
from tests.sweeps.awkward import Refusal, assert_due, outcome

NAN, INF = math.nan, math.inf


def row(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)


def off_by(error, dtype):
    return [row(1 + error, dtype=dtype)], [row(1, dtype=dtype)]


FAULTS = {
    "all NaN": ([row(NAN, NAN)], [row(1, 2)]),
    "one NaN": ([row(1, NAN)], [row(1, 2)]),
    "infinity": ([row(1, INF)], [row(1, 2)]),
    "sign of infinity": ([row(-INF)], [row(INF)]),
    "NaN for infinity": ([row(NAN)], [row(INF)]),
    "zero gradient beside a large result": ([row(1e30), row(0, 0)], [row(1e30), row(1, 2)]),
    "zero gradient beside a moderate result": ([row(1e5), row(0)], [row(1e5), row(0.1)]),
    "zero beside a large element": ([row(1e30, 0)], [row(1e30, 1)]),
    "small half gradient": ([row(0, dtype=torch.bfloat16)], [row(0.01, dtype=torch.bfloat16)]),
    "float64": off_by(1e-11, torch.float64),
    "float32": off_by(1e-4, torch.float32),
    "float16": off_by(1e-2, torch.float16),
    "bfloat16": off_by(5e-2, torch.bfloat16),
    "integer": off_by(1, torch.int64),
    "dtype": ([row(1)], [row(1).double()]),
    "shape": ([row(1, 1)], [row(1)]),
    "missing result": ([row(1)], [row(1), row(1)]),
    "one side raises": (Refusal(ValueError, ""), [row(1), row(1)]),
    "other errors": (Refusal(ValueError, ""), Refusal(TypeError, "")),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_difference_is_seen_from_either_side(name):
    for sides in (FAULTS[name], FAULTS[name][::-1]):
        with pytest.raises(AssertionError):
            assert_agree(*sides)


@pytest.mark.parametrize("dtype", RELATIVE, ids=str)
def test_a_rounding_is_accepted(dtype):
    values = row(1, -3, 0, NAN, -INF, dtype=dtype)
    assert_agree([values * (1 + torch.finfo(dtype).eps)], [values])


@pytest.mark.parametrize(
    ("result", "kinds", "stray"),
    [
        (Refusal(ValueError, "src must be contiguous"), {"layout"}, False),
        (Refusal(IndexError, "index must be below 7"), {"values"}, False),
        (Refusal(MemoryError, "can't allocate memory"), {"shape"}, False),
        (Refusal(ValueError, "src must have dtype float32"), {"dtype"}, False),
        (Refusal(TypeError, "unsupported operand type(s)"), {"setting"}, False),
        (Refusal(ValueError, "index must be below 7"), {"values"}, True),
        ([row(1)], {"values"}, True),
    ],
)
def test_an_error_that_is_not_due_or_is_missing_is_seen(result, kinds, stray):
    function, arguments = calls.gather(np.random.default_rng(0), 7)
    arguments["index"][0] = 7 if stray else 0
    assert_due(outcome(function, arguments, "cpu"), calls.gather, arguments, kinds)
    with pytest.raises(AssertionError):
        assert_due(result, calls.gather, arguments, kinds)
