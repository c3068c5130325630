"""A frozen model gives what the model that it was made from gives."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.nn import BatchNorm1d, ReLU
from torch.testing import assert_close

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from tests.support import internals
from tests.support.networks import random_tensor, residual_net, trained, unet
from voxelops import SparseTensor, nn


def assert_same(actual, expected, **tolerance):
    assert type(actual) is type(expected)
    assert_close(actual.features, expected.features, **tolerance)
    assert torch.equal(actual.coords, expected.coords)


def torch_ops(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return {event.name for event in profile.events()}


@pytest.mark.parametrize("library", [nn, spconv])
@pytest.mark.parametrize("network", [unet, residual_net])
def test_results(device, library, network):
    model, x = trained(network(library)).to(device), random_tensor(device, library=library)
    assert_same(voxelops.freeze(model)(x), model(x))


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)]
)
def test_converted_after_a_run(device, dtype, error):
    model, x = trained(residual_net(nn)).to(device), random_tensor(device)
    frozen = voxelops.freeze(model)
    frozen(x)
    with torch.backends.cudnn.flags(allow_tf32=False):
        out = frozen.to(dtype)(x.to(dtype)).features
    assert out.dtype == dtype
    assert_close(out.double(), model(x).features, rtol=error, atol=error)


@pytest.mark.parametrize("library", [nn, spconv])
def test_everything_is_folded(library):
    frozen, x = (
        voxelops.freeze(trained(residual_net(library))),
        random_tensor("cpu", library=library),
    )
    frozen(x)  # the first call also runs the real `forward`
    assert not torch_ops(lambda: frozen(x)) & {"aten::batch_norm", "aten::relu_", "aten::add"}
    assert "folded: conv2 + norm2 + residual + relu" in repr(frozen)


@pytest.mark.parametrize(
    "activation", [torch.nn.LeakyReLU(0.2), torch.nn.ReLU6(), torch.nn.Tanh(), torch.nn.Dropout()]
)
@pytest.mark.parametrize(("groups", "width"), [(1, 5), (2, 6), (4, 4), (4, 8)])
def test_activations_and_groups(device, activation, groups, width):
    conv = nn.SparseConvTranspose3d(4, width, 2, groups=groups)
    model = trained(nn.SparseSequential(conv, BatchNorm1d(width, affine=False), activation))
    x = random_tensor(device, count=9)
    x = x.with_features(x.features * 30)
    assert_same(voxelops.freeze(model.to(device))(x), model(x))


def reads_twice(self, x):
    y = self.conv(x)
    return y.with_features(self.norm(y.features) + y.features)


def changes_in_place(self, x):
    y = self.conv(x)
    F.relu(y.features, inplace=True)
    return y.with_features(self.norm(y.features))


def adds_into_its_input(self, x):
    total = x.features
    total += self.conv(x).features
    return x


def shares_a_layer(self, x):
    y = self.conv(x)
    return self.conv(y.with_features(torch.relu(self.norm(y.features))))


def adds_on_other_sites(self, x):
    y = x + self.wider(x)
    return y.with_features(y.features.relu())


def broadcasts(self, x):
    y = self.narrow(x)
    return y.with_features(F.leaky_relu(y.features + x.features, 0.3))


def looks_at_data(self, x):
    y = self.conv(x)
    return y.with_features(self.norm(y.features)) if x.features.sum() > 1e9 else y


def looks_at_types(self, x):
    y = self.conv(x)
    return y if isinstance(y, SparseTensor) else y.with_features(self.norm(y.features))


def counts_calls(self, x):
    self.calls += 1
    return self.conv(x) if self.calls == 1 else x


def catches_errors(self, x):
    try:
        return self.conv(x.with_features(x.features * 2))
    except:  # noqa: E722
        return self.conv(x)


def changes_the_input_before_the_sum(self, x):
    y = self.conv(x)
    F.relu(x.features, inplace=True)
    return y + x


def normalises_the_shortcut(self, x):
    return self.conv(x) + x.with_features(self.norm(x.features))


def sets_features(self, x):
    y = z = self.conv(x)
    y.features = self.norm(y.features)
    return z


def sets_its_inputs_features(self, x):
    x.features = self.norm(x.features)
    return self.conv(x)


def adds_into_a_kept_value(self, x):
    y = self.conv(x)
    total = y.features
    total += self.conv(x).features
    return y + y.with_features(total)


def takes_sites(self, x):
    y = self.wider(self.wider(x), sites=x)
    return voxelops.cat([x, y.with_features(self.norm(y.features)) + x])


def takes_a_sequence_apart(self, x):
    return self.layers[:2](self.layers[0](x))


@pytest.mark.parametrize(
    "forward",
    [
        *(reads_twice, changes_in_place, adds_into_its_input, shares_a_layer, adds_on_other_sites),
        *(broadcasts, looks_at_data, looks_at_types, counts_calls, catches_errors),
        *(changes_the_input_before_the_sum, normalises_the_shortcut, sets_features, takes_sites),
        *(sets_its_inputs_features, adds_into_a_kept_value, takes_a_sequence_apart),
    ],
)
def test_awkward_blocks(forward):
    block = type("Block", (torch.nn.Module,), {"forward": forward})()
    block.conv, block.norm, block.calls = nn.SubMConv3d(4, 4, 3), BatchNorm1d(4), 0
    block.wider, block.narrow = nn.SparseConv3d(4, 4, 3, padding=1), nn.SubMConv3d(4, 1, 3)
    block.layers = nn.SparseSequential(nn.SubMConv3d(4, 4, 3), BatchNorm1d(4), ReLU())
    frozen = voxelops.freeze(nn.SparseSequential(trained(block)))
    for _ in range(2):
        x = random_tensor("cpu")
        twin = copy.deepcopy(x)
        assert_same(frozen(x), block(twin))
        assert_same(x, twin)


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        shortcut = torch.nn.Sequential(torch.nn.Linear(16, 8), BatchNorm1d(8))
        self.down, self.up = nn.SparseConv3d(8, 8, 3, 2, 1), nn.SparseConvTranspose3d(8, 8, 3, 2, 1)
        self.norm, self.merge = BatchNorm1d(8), nn.Residual(nn.SubMConv3d(16, 8, 3), shortcut)
        self.head = torch.nn.Linear(8, 3)

    def forward(self, x):
        y = self.up(self.down(x), sites=x)
        y = y.with_features(F.relu(self.norm(y.features)))
        return self.head(self.merge(voxelops.cat([x, y])).features.relu())


def test_a_forward_with_sites_a_concatenation_and_a_head(device):
    model, x = trained(UNet()).to(device), random_tensor(device, channels=8)
    frozen, int8, expected = voxelops.freeze(model), voxelops.quantize(model, [x]), model(x)
    assert_close(frozen(x), expected)
    assert (int8(x) - expected).norm() < 0.02 * expected.norm()
    folded = ["folded: up + norm + relu", "folded: merge.body + residual + relu"]
    assert frozen.extra_repr().splitlines() == folded
    assert int8.extra_repr().splitlines() == ["folded: down, to int8", *folded]


def test_a_wrong_keyword_is_refused():
    with pytest.raises(TypeError, match="other"):
        voxelops.freeze(residual_net(nn))(other=random_tensor("cpu"))


def test_duplicates_in_the_drop_in():
    x, model = random_tensor("cpu", library=spconv), trained(residual_net(spconv))
    x.indices[1] = x.indices[0]
    assert_same(voxelops.freeze(model)(x), model(x))


def test_the_original_is_untouched():
    model, x = residual_net(nn), random_tensor("cpu")
    frozen, text = voxelops.freeze(model), repr(model)
    assert "frozen" not in text
    assert all(m.training for m in model.modules())
    assert all(p.requires_grad for p in model.parameters())
    assert not any(m.training for m in frozen.train().modules())
    x.features.requires_grad_()
    with pytest.raises(NotImplementedError, match="frozen model has no gradients"):
        frozen(x).features.sum().backward()
    with pytest.raises(TypeError, match="model must be"):
        voxelops.freeze(len)


@pytest.mark.parametrize("int8", [False, True])
def test_padded(device, int8):
    model, x = trained(residual_net(nn)).to(device), random_tensor(device)
    rows = F.pad(x.features, (0, 0, 0, 5), value=torch.nan), F.pad(x.coords, (0, 0, 0, 5), value=-1)
    frozen = voxelops.quantize(model, [x]) if int8 else voxelops.freeze(model)
    padded = frozen(SparseTensor(*rows, x.spatial_shape, 2, capacity=200))
    assert_same(padded.trimmed(), frozen(x), rtol=0, atol=0)
    assert frozen(SparseTensor(*rows, x.spatial_shape, 2, capacity=3)).overflow


@pytest.mark.parametrize("int8", [False, True])
def test_padded_never_waits(count_syncs, int8):
    model = trained(residual_net(nn)).float().cuda()
    x = random_tensor("cuda", count=20).to(torch.float32)
    frozen = voxelops.quantize(model, [x]) if int8 else voxelops.freeze(model)
    padded = SparseTensor(x.features, x.coords, x.spatial_shape, 2, capacity=70)
    assert count_syncs(lambda: frozen(padded)) == 0


def test_autocast():
    model, x = trained(residual_net(nn)).float(), random_tensor("cpu").to(torch.float32)
    with torch.autocast("cpu"):
        assert_same(voxelops.freeze(model)(x), model(x), rtol=0.05, atol=0.05)


def exported(model, x):
    rows, file = {0: torch.export.Dim("rows")}, io.BytesIO()
    program = torch.export.export(model, (x,), dynamic_shapes=[[rows, rows]])
    program.example_inputs = None  # torch's warning about unpickling them has a bad format
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def compiled(model, _):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)


def unpickled(model, _):
    with torch.inference_mode(False):
        return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(
    "route",
    [unpickled, *(pytest.param(f, marks=pytest.mark.integration) for f in (exported, compiled))],
)
def test_every_route_keeps_the_bits(route, int8):
    x, y = (random_tensor("cpu", count=count).to(torch.float32) for count in (60, 45))
    model = trained(residual_net(nn)).float()
    with torch.inference_mode():
        frozen = voxelops.quantize(model, [x]) if int8 else voxelops.freeze(model)
    expected, other = frozen(y), route(frozen, x)
    assert_same(other(y), expected, rtol=0, atol=0)


def test_every_instruction_set_reads_the_same_weights(isa):
    model, x = trained(residual_net(nn)).float(), random_tensor("cpu").to(torch.float32)
    frozen = voxelops.freeze(model)
    unused = len(pickle.dumps(frozen))
    assert_same(frozen(x), model(x))
    stored = pickle.dumps(frozen)
    assert len(stored) == unused
    internals.use_isa("baseline")
    assert_same(frozen(x), model(x))
    assert_same(pickle.loads(stored)(x), model(x))
