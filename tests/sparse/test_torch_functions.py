"""torch's own layers and functions on a sparse tensor work, or say what to use."""

import copy

import pytest
import torch
from torch.testing import assert_close

from tests.support.networks import LIBRARIES, random_tensor


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("training", [True, False])
def test_plain_layers_in_torchs_sequential(device, library, training):
    layers = torch.nn.Sequential(
        *(torch.nn.BatchNorm1d(4), torch.nn.ReLU(), torch.nn.Linear(4, 5)),
        *(torch.nn.LayerNorm(5), torch.nn.GELU(), torch.nn.Softmax(1)),
    ).to(device, torch.float64)
    conv, twin = library.SubMConv3d(4, 4, 3).to(device, torch.float64), copy.deepcopy(layers)
    x = random_tensor(device, library=library)
    y = torch.nn.Sequential(conv, *layers).train(training)(x)
    assert torch.equal(y.coords, x.coords)
    assert_close(y.features, twin.train(training)(conv(x).features))
    assert_close(layers.state_dict(), twin.state_dict())


def test_functions_and_operators(device):
    x = random_tensor(device)
    f, scale = x.features, torch.rand(4, device=device).double() + 1
    for ours, expected in [
        (torch.relu(x), f.relu()),
        (torch.cat([x, torch.tanh(x)], dim=1), torch.cat([f, f.tanh()], 1)),
        (scale - x, scale - f),
        (scale / x, scale / f),
        (torch.mul(x, x) / scale, f * f / scale),
        (-x - x, -2 * f),
    ]:
        assert_close(ours.features, expected)
    assert (x.device, x.dtype, x.cpu().coords.is_cpu) == (f.device, f.dtype, True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: torch.cat([x, x]), ValueError, r"voxelops.collate\(tensors\) joins batches"),
        (lambda x: torch.softmax(x, 0), TypeError, "Call it on x.features"),
        (torch.sum, TypeError, "Call it on x.features"),
        (torch.nn.Conv3d(4, 4, 3), TypeError, r"x.dense\(\)"),
    ],
)
def test_the_others_say_what_to_use(call, error, message):
    with pytest.raises(error, match=message):
        call(random_tensor("cpu"))


@pytest.mark.cuda
def test_cuda_and_pin_memory():
    x = random_tensor("cpu")
    pinned = x.pin_memory()
    assert pinned.features.is_pinned()
    assert torch.equal(pinned.cuda(non_blocking=True).dense().cpu(), x.dense())


def test_operators_keep_their_order_in_a_graph():
    def combined(x, t):
        return [y.features for y in (x - t, t - x, x / t, t / x, t * x, x * t, t + x, 2 - x)]

    x, t = random_tensor("cpu"), torch.rand(4).double() + 1
    assert_close(torch.compile(combined, fullgraph=True, backend="eager")(x, t), combined(x, t))
