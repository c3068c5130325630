"""The gradients of a weight and a bias, which sum over every row, stay accurate in float32."""

import pytest
import torch

from tests.support.long_sums import COUNT, assert_accurate, line, values
from voxelops import kernel_map, sparse_conv


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("groups", [1, 2])
def test_parameter_gradients(device, name, groups):
    mapped, grad = kernel_map(line().to(device), [COUNT], 1, kind="submanifold"), values(COUNT, 2)
    given = {"weight": torch.ones(2, 2 // groups, 1), "bias": torch.ones(2)}
    given = {key: value.to(device).requires_grad_(key == name) for key, value in given.items()}
    with torch.backends.cudnn.flags(allow_tf32=False):
        out = sparse_conv(torch.ones(COUNT, 2, device=device), map=mapped, groups=groups, **given)
        out.backward(grad.to(device))
    actual = given[name].grad.view(2, -1)
    assert_accurate(actual, grad.double().sum(0)[:, None].expand_as(actual))
