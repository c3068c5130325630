"""int8 layers against exact integer arithmetic, and against the float model."""

import pytest
import torch
from torch.nn.functional import conv3d
from torch.testing import assert_close

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from tests.support.networks import random_tensor, residual_net, trained
from voxelops import SparseTensor, nn


def whole_numbers(*shape):
    """Mostly at the ends of the range, where a saturating instruction would go wrong."""
    values = torch.randint(-400, 400, shape).clamp(-127, 127).double()
    values.view(shape[0], -1)[:, 0] = 127
    return values


def assert_exact(device, cin, cout, groups, count):
    """With 127 as every largest magnitude, each step is 1 and nothing is rounded."""
    x, conv = (
        random_tensor("cpu", (5, 6, 7), cin, count),
        nn.SubMConv3d(cin, cout, 3, groups=groups),
    )
    x = x.with_features(whole_numbers(*x.features.shape))
    conv.weight.data, conv.bias = whole_numbers(*conv.weight.shape), None
    dense = conv3d(x.dense(), conv.weight, padding=1, groups=groups)
    out = voxelops.quantize(conv, [x]).to(device)(x.to(device)).features
    assert torch.equal(out.cpu().float(), dense.movedim(1, -1)[x.coords.unbind(1)].float())


SIZES = [(8, 3, 1), (16, 16, 1), (22, 70, 2), (64, 32, 1)]


@pytest.mark.parametrize("sizes", SIZES)
def test_sums_are_exact(device, sizes):
    assert_exact(device, *sizes, 30)


@pytest.mark.parametrize("sizes", [*SIZES, (32, 32, 1), (530, 40, 1)])
def test_sums_are_exact_in_every_instruction_set(isa, sizes):
    assert_exact("cpu", *sizes, 300)


def test_inputs_round_to_even_and_saturate(device):
    conv, coords = nn.SubMConv1d(8, 8, 1, bias=False), torch.zeros(1, 2, dtype=torch.int32)
    conv.weight.data = 127 * torch.eye(8)[:, :, None]
    model = voxelops.quantize(conv, [SparseTensor(torch.full((1, 8), 127.0), coords, [1], 1)])
    values = torch.tensor([[0.5, 1.5, -2.5, 0.51, 300, -torch.inf, torch.nan, -127.6]])
    out = model.to(device)(SparseTensor(values, coords, [1], 1).to(device)).features
    assert (out / 127).tolist() == [[0, 2, -2, 1, 127, -127, 0, -127]]


@pytest.mark.parametrize("library", [nn, spconv])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_close_to_the_float_model(device, library, dtype):
    model, x = trained(residual_net(library)), random_tensor("cpu", library=library)
    expected, int8 = model(x).features, voxelops.quantize(model, [x]).to(device, dtype)
    x = type(x)(x.features.to(device, dtype), x.coords.to(device), x.spatial_shape, 2)
    out = int8(x).features
    assert out.dtype == dtype
    assert (out.cpu() - expected).norm() < 0.03 * expected.norm()
    assert sum("to int8" in line for line in int8.extra_repr().splitlines()) == 3
    assert int8[0].weight.dtype == dtype  # four channels are too few


def test_every_device_gives_the_same_bits(cuda, isa):
    model, x = trained(residual_net(nn))[3:].float(), random_tensor("cpu", channels=8, count=20)
    x = x.to(torch.float32)
    int8 = voxelops.quantize(model, [x])
    expected = int8(x).features
    assert torch.equal(int8.to(cuda)(x.to(cuda)).features.cpu(), expected)


@pytest.mark.filterwarnings("ignore:the indices hold duplicates")
def test_duplicates_in_the_drop_in():
    x, model = random_tensor("cpu", library=spconv), trained(residual_net(spconv))
    x.indices[1] = x.indices[0]
    expected = model(x).features
    assert (voxelops.quantize(model, [x])(x).features - expected).norm() < 0.03 * expected.norm()


def test_padding_does_not_enter_the_calibration():
    model, x = trained(residual_net(nn))[3:], random_tensor("cpu", channels=8)
    pad = torch.nn.functional.pad
    rows = pad(x.features, (0, 0, 0, 5), value=1e6), pad(x.coords, (0, 0, 0, 5), value=-1)
    padded = SparseTensor(*rows, x.spatial_shape, 2, capacity=200)
    out = voxelops.quantize(model, [padded])(padded).trimmed()
    assert_close(out.features, voxelops.quantize(model, [x])(x).features)


def test_state_dicts_carry_the_calibration():
    x = random_tensor("cpu")
    first, second = (voxelops.quantize(trained(residual_net(nn)), [x]) for _ in range(2))
    second(x)
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(x).features, first(x).features)


def test_a_calibration_that_is_copied_in_is_followed():
    x = random_tensor("cpu")
    first, second = (voxelops.quantize(trained(residual_net(nn)), [x]) for _ in range(2))
    second(x)
    for name, values in second.state_dict().items():
        values.copy_(first.state_dict()[name])
    assert torch.equal(second(x).features, first(x).features)


def test_weights_of_the_other_kind_are_refused():
    x, conv = random_tensor("cpu", channels=8), nn.SubMConv3d(8, 8, 3).double()
    frozen, int8 = voxelops.freeze(conv), voxelops.quantize(conv, [x])
    for model, other in [(frozen, int8), (int8, frozen)]:
        before = model(x).features
        with pytest.raises(RuntimeError, match="weight must be torch"):
            model.load_state_dict(other.state_dict(), strict=False)
        assert torch.equal(model(x).features, before)


def test_no_batches():
    with pytest.raises(ValueError, match="batches must hold"):
        voxelops.quantize(residual_net(nn), [])
    for batch in (random_tensor("cpu"), torch.ones(3, 4)):
        with pytest.raises(TypeError, match="batches must be a list"):
            voxelops.quantize(residual_net(nn), batch)
