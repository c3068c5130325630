"""The gradient of a box that overlaps millions of others stays accurate in float32."""

import pytest
import torch

from tests.support.long_sums import COUNT, assert_accurate, values
from voxelops import box_iou


@pytest.mark.parametrize("first", [True, False])
def test_one_box_inside_all_the_others(device, first):
    """Each overlap is its own area, of 1 × 2."""
    box = torch.tensor([[1.0, 1, 2, 3]], device=device, requires_grad=True)
    others, grad = torch.tensor([0.0, 0, 9, 9], device=device).expand(COUNT, 4), values(COUNT)
    pair = (box, others) if first else (others, box)
    box_iou(*pair, mode="overlap").flatten().backward(grad.to(device))
    assert_accurate(box.grad[0], torch.tensor([-2, -1, 2, 1]) * grad.double().sum())
