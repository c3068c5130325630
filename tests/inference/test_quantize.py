"""int8 layers against exact integer arithmetic, and against the float model."""

import copy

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
    values = torch.tensor([[0.5, 1.5, -2.5, 0.51, 300, -torch.inf, 0.2, -127.6]])
    out = model.to(device)(SparseTensor(values, coords, [1], 1).to(device)).features
    assert (out / 127).tolist() == [[0, 2, -2, 1, 127, -127, 0, -127]]


@pytest.mark.parametrize("source", ["input", "bias"])
@pytest.mark.parametrize("kind", ["residual", "grouped", "apart"])
def test_nan_reaches_what_it_reaches_in_floats(device, kind, source):
    def conv(*sizes, **options):
        return nn.SubMConv3d(16, 16, *sizes, **options)

    layers = {
        "residual": [conv(1), nn.Residual(conv(3)), torch.nn.ReLU(), conv(1)],
        "grouped": [conv(3, groups=2), torch.nn.ReLU(), conv(1, groups=2)],
        "apart": [conv(1), nn.Residual(nn.SparseConv3d(16, 16, (1, 1, 3), 1, (0, 0, 1)))],
    }
    model, x = nn.SparseSequential(*layers[kind]).double(), random_tensor("cpu", channels=16)
    int8 = voxelops.quantize(model, [x])
    assert "to int8" in str(int8)
    for values in [x.features[0]] if source == "input" else [model[0].bias, int8[0].bias]:
        values.data[3] = torch.nan
    expected = model(x).features.isnan()
    assert expected.any()
    assert source == "bias" or not expected.all()
    assert torch.equal(int8.to(device)(x.to(device)).features.isnan().cpu(), expected)


@pytest.mark.parametrize("library", [nn, spconv])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_close_to_the_float_model(device, library, dtype):
    model, x = trained(residual_net(library)), random_tensor("cpu", library=library)
    expected, int8 = model(x).features, voxelops.quantize(model, [x]).to(device, dtype)
    x = type(x)(x.features.to(device, dtype), x.coords.to(device), x.spatial_shape, 2)
    out = int8(x).features
    assert out.dtype == dtype
    assert (out.cpu() - expected).norm() < 0.03 * expected.norm()
    assert sum("to int8" in line for line in int8.extra_repr().splitlines()) == 2
    assert int8[0].weight.dtype == dtype  # four channels are too few


def test_every_device_gives_the_same_bits(cuda, isa):
    model, x = trained(residual_net(nn))[3:].float(), random_tensor("cpu", channels=8, count=20)
    x = x.to(torch.float32)
    int8 = voxelops.quantize(model, [x])
    expected = int8(x).features
    assert torch.equal(int8.to(cuda)(x.to(cuda)).features.cpu(), expected)


@pytest.mark.parametrize("pointwise", [False, True])
def test_duplicates_in_the_drop_in(pointwise):
    x, model = random_tensor("cpu", library=spconv), trained(residual_net(spconv))
    if pointwise:
        layers = [spconv.SubMConv3d(*sizes) for sizes in ((4, 8, 1), (8, 8, 1), (8, 8, 3))]
        model = trained(spconv.SparseSequential(*layers))
    x.indices[1] = x.indices[0]
    fresh, expected = copy.deepcopy(x), model(x).features
    int8 = voxelops.quantize(model, [x])
    assert (int8(fresh).features - expected).norm() < 0.03 * expected.norm()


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


def test_a_state_dict_decides_which_layers_are_int8():
    x, model = random_tensor("cpu"), trained(residual_net(nn))
    ends = [voxelops.quantize(model, [x], skip=skip) for skip in (["3"], ["4", "5.body"])]
    for source, target in (ends, copy.deepcopy(ends[::-1])):
        target.load_state_dict(source.state_dict())
        assert torch.equal(target(x).features, source(x).features)


def int8_layers(model):
    return [name[:-7] for name, t in model.state_dict().items() if t.dtype == torch.int8]


def test_skip():
    x, model = random_tensor("cpu"), trained(residual_net(nn))
    int8 = voxelops.quantize(model, [x], skip=["3", "5.body"])
    assert int8_layers(int8) == ["4", "5.shortcut"]
    assert "not int8: skipped" in repr(int8[3].conv2)
    with pytest.raises(ValueError, match=r"skip must name layers.*'7'"):
        voxelops.quantize(model, [x], skip=["7"])
    with pytest.raises(TypeError, match="skip must be a list"):
        voxelops.quantize(model, [x], skip="34")


def error(model, int8, x):
    expected = model(x).features.detach()
    return (int8(x).features - expected).norm() / expected.norm()


def scan(seed, channels=8):
    return random_tensor("cpu", (30, 30, 30), channels, 2000, seed).to(torch.float32)


@pytest.mark.parametrize("size", [30, 1e3, 1e6, torch.inf])
@pytest.mark.parametrize("clean", [0, 1, 5])
def test_a_stray_value_in_calibration(size, clean):
    model = nn.SparseSequential(nn.SubMConv3d(8, 8, 3), torch.nn.ReLU(), nn.SubMConv3d(8, 8, 3))
    stray = scan(0)
    stray.features[0, 0] = size
    int8 = voxelops.quantize(model, iter([stray, *map(scan, range(1, 1 + clean))]))
    assert error(model, int8, scan(9)) < 0.04
    assert not clean or int8_layers(int8) == ["0", "2"]


def test_a_batch_of_larger_values_is_no_stray():
    model, large = nn.SubMConv3d(8, 8, 3, bias=False), scan(0) * 100
    int8 = voxelops.quantize(model, [scan(1), scan(2), large])
    assert max(error(model, int8, x) for x in (large, scan(3))) < 0.04


@pytest.mark.parametrize(("spread", "offset"), [([1] * 3 + [70] * 3 + [0.5] * 3, 0), (1, 300)])
def test_a_layer_that_would_be_hurt_stays_in_floats(spread, offset):
    """Metres and normals beside colours up to 255, or coordinates far from their origin."""
    spread, first = torch.tensor(spread), nn.SubMConv3d(9, 8, 1)
    first.weight.data /= spread.view(-1, 1, 1, 1)  # as training leaves it: every input matters
    norm, x = torch.nn.BatchNorm1d(8, momentum=1), scan(0, 9) * spread + offset
    model = nn.SparseSequential(first, norm, nn.SubMConv3d(8, 8, 3))
    model(x)
    int8 = voxelops.quantize(model.eval(), [x])
    assert error(model, int8, x) < 0.03
    assert int8_layers(int8) == ["2"]
    assert "not int8: the error would be" in repr(int8[0])


def test_a_model_may_change_its_batch():
    class Popping(nn.SparseSequential):
        def forward(self, batch):
            return self[0](batch.pop("x"))

    model = Popping(nn.SubMConv3d(8, 8, 3))
    assert int8_layers(voxelops.quantize(model, [{"x": scan(0)}])) == ["0"]


def chain_with_a_skip():
    class Skipping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.SparseSequential(*(nn.SubMConv3d(8, 8, 3) for _ in range(3)))

        def forward(self, x):
            return self.body(x).features * 2 + x.features

    return voxelops.quantize(Skipping(), [x := scan(0)]), x


def test_gradients_round_a_skip_raise():
    int8, x = chain_with_a_skip()
    assert "to int8" in repr(int8)
    y = x.with_features(x.features.clone().requires_grad_())
    with pytest.raises(NotImplementedError, match="has no gradients"):
        int8(y).sum().backward()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda f: int8(x.with_features(f)), (x.features,), (x.features,))


@pytest.mark.integration
def test_gradients_of_an_exported_program_raise():
    int8, x = chain_with_a_skip()
    program = torch.export.export(int8, (x,)).module()
    x.features.requires_grad_()
    with pytest.raises(NotImplementedError, match="has no gradients"):
        program(x).sum().backward()


def test_no_batches():
    with pytest.raises(ValueError, match="batches must hold"):
        voxelops.quantize(residual_net(nn), [])
    for batch in (random_tensor("cpu"), torch.ones(3, 4)):
        with pytest.raises(TypeError, match="batches must be a list"):
            voxelops.quantize(residual_net(nn), batch)
