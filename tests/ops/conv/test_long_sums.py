"""The gradients of a weight and a bias, which sum over every row, stay accurate in float32."""

import pytest
import torch

from tests.support.long_sums import COUNT, assert_accurate, line, values
from voxelops import kernel_map, sparse_conv

ROWS = COUNT // 16  # simulated tensor cores are slow


def test_the_rows_are_enough_to_spoil_a_plain_sum():
    grad = values(ROWS)
    with pytest.raises(AssertionError):
        assert_accurate(torch.from_numpy(grad.numpy().cumsum()[-1:]), grad.double().sum()[None])


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("groups", [1, 2])
def test_parameter_gradients(device, name, groups):
    mapped = kernel_map(line(ROWS).to(device), [ROWS], 1, kind="submanifold")
    grad = values(ROWS, 2)
    given = {"weight": torch.ones(2, 2 // groups, 1), "bias": torch.ones(2)}
    given = {key: value.to(device).requires_grad_(key == name) for key, value in given.items()}
    with torch.backends.cudnn.flags(allow_tf32=False):
        out = sparse_conv(torch.ones(ROWS, 2, device=device), map=mapped, groups=groups, **given)
        out.backward(grad.to(device))
    actual = given[name].grad.view(2, -1)
    assert_accurate(actual, grad.double().sum(0)[:, None].expand_as(actual))
