"""Comparing a drop-in with a statement of the peer's rule."""

import numpy as np
import torch
from torch.testing import assert_close


def on(device, *arrays):
    return [torch.as_tensor(array).to(device) for array in arrays]


def same(found, expected):
    """Whole numbers must have the expected dtype too."""
    expected = expected if torch.is_tensor(expected) else torch.as_tensor(np.asarray(expected))
    assert_close(found.cpu(), expected.to(found.dtype) if found.is_floating_point() else expected)


def _with_gradients(function, inputs):
    leaves = [value.detach().clone().requires_grad_() for value in inputs]
    out = function(*leaves)
    grad = (torch.arange(out.numel()) % 5 - 1).view(out.shape).to(out)
    return out.detach(), grad, torch.autograd.grad(out, leaves, grad)


def same_with_gradients(device, function, rule, *inputs):
    """`rule` uses torch's indexing, on the CPU."""
    found, expected = _with_gradients(function, on(device, *inputs)), _with_gradients(rule, inputs)
    assert found[0].is_contiguous()
    assert_close(found, expected, check_device=False)


def same_when_filled(device, forward, backward, rule, *inputs):
    """For compiled functions: `forward(*inputs, out)` and `backward(grad, *totals)`."""
    expected, grad, slopes = _with_gradients(rule, inputs)
    out, *totals = on(device, *map(torch.zeros_like, (expected, *slopes)))
    forward(*on(device, *inputs), out)
    backward(grad.to(device), *totals)
    assert_close([out, *totals], [expected, *slopes], check_device=False)


def filled(device, function, *likes):
    """The results that a compiled function writes into zeros like these arrays."""
    outs = on(device, *map(np.zeros_like, likes))
    function(*outs)
    for out, expected in zip(outs, likes, strict=True):
        same(out, expected)
