"""Joining, pruning, reading and normalising sparse tensors, against dense torch."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import voxelops
from tests.support import references
from tests.support.networks import random_tensor
from voxelops import SparseTensor, nn


def assert_close_with_gradients(actual, expected, *leaves):
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in (actual, expected)))


def leaf(device, *sizes, **options):
    x = random_tensor(device, *sizes, **options)
    x.features.requires_grad_()
    return x


def test_cat(device):
    x = leaf(device)
    y = SparseTensor(x.features[:, :2].cos(), x.coords.long(), x.spatial_shape, 2)
    assert_close(voxelops.cat([x, y]).dense(), torch.cat([x.dense(), y.dense()], 1))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_prune(device, share):
    x = leaf(device)
    keep = (torch.rand(120, device=device) < share)[::2]
    pruned = x.prune(keep)
    assert torch.equal(pruned.coords, x.coords[keep])
    assert_close_with_gradients(pruned.features, x.features[keep], x.features)


def test_an_inverse_layer_follows_pruning(device):
    down = nn.SparseAvgPool3d(2, ceil_mode=True)(random_tensor(device))
    up = nn.SparseInverseConv3d(4, 2, 2).to(device, torch.float64)
    keep = down.features[:, 0] > 0
    expected = up(down.with_features(down.features * keep[:, None])).features
    assert_close(up(down.prune(keep)).features, expected)
    assert_close(up(copy.deepcopy(down).prune(keep)).features, expected)


@pytest.mark.parametrize("shape", [(40,), (7, 9), (5, 4, 6), (3, 4, 3, 4)])
def test_at(device, shape):
    x = leaf(device, shape)
    wanted = torch.stack([torch.randint(-2, n + 2, (150,)) for n in (2, *shape)], 1).to(device)
    framed = functional.pad(x.dense(), (2, 2) * len(shape) + (0, 0, 2, 2))
    assert_close_with_gradients(x.at(wanted), references.sample(framed, wanted + 2), x.features)
    assert not x.at(x.coords.long() + 2**32).any()


@pytest.mark.parametrize(("shape", "channels"), [((7, 9), 70), ((5, 4, 6), 3)])
def test_sample_is_grid_sample(device, shape, channels):
    x, extents = leaf(device, shape, channels), torch.tensor(shape, device=device)
    places = torch.rand(2, 25, len(shape), dtype=torch.float64, device=device) * (extents + 3) - 2
    places.requires_grad_()
    batch = torch.arange(2, device=device).repeat_interleave(25)[:, None]
    grid = (2 * places / (extents - 1) - 1).flip(2).view(2, *[1] * (len(shape) - 1), 25, -1)
    expected = functional.grid_sample(x.dense(), grid, align_corners=True).flatten(2).mT
    actual = x.sample(torch.cat([batch, places.flatten(0, 1)], 1))
    assert_close_with_gradients(actual, expected.flatten(0, 1), x.features, places)


def test_sample_has_every_derivative():
    x = random_tensor("cpu", (3, 3), 2, 12)
    places = (torch.rand(5, 2).double() * 2).requires_grad_()

    def call(features, places):
        return x.with_features(features).sample(functional.pad(places, (1, 0)))

    inputs = x.features.clone().requires_grad_(), places
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_sample_at_sites_and_at_no_place(device, dtype):
    x = random_tensor(device).to(dtype)
    assert torch.equal(x.sample(x.coords.float()), x.features)
    for value in (torch.nan, torch.inf, -torch.inf, 1e30, -1.5):
        for column in (0, 2):
            nowhere = x.coords.float()
            nowhere[:, column] = value
            assert torch.equal(x.sample(nowhere), torch.zeros_like(x.features))


def test_unbind_and_collate(device):
    x = leaf(device)
    x.batch_size = 3
    parts = x.unbind()
    for b, part in enumerate(parts):
        assert torch.equal(part.features, x.features[x.coords[:, 0] == b])
        assert torch.equal(part.dense(), x.dense()[b : b + 1])
    assert len(parts) == 3
    small = random_tensor(device, (3, 9, 2), count=20)
    joined = voxelops.collate([parts[1], small, parts[0]])
    expected = [
        functional.pad(x.dense()[1:2], (0, 0, 0, 1)),
        functional.pad(small.dense(), (0, 5, 0, 0, 0, 6)),
        functional.pad(x.dense()[:1], (0, 0, 0, 1)),
    ]
    assert_close_with_gradients(joined.dense(), torch.cat(expected), x.features)


@pytest.mark.parametrize("shape", [(), (4,), (2, 4), (2, 1), (1, 4)])
def test_arithmetic_with_dense_operands(device, shape):
    x = leaf(device)
    other = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
    spread = other[..., None, None, None]
    actual = (2 * (other + x * other) + 0.5) * 3 + other * x
    expected = (2 * (spread + x.dense() * spread) + 0.5) * 3 + spread * x.dense()
    assert torch.equal(actual.coords, x.coords)
    expected = references.sample(expected, x.coords)
    assert_close_with_gradients(actual.features, expected, x.features, other)


@pytest.mark.parametrize("factor", [2, (1, 3, 2)])
def test_upsample(device, factor):
    x = leaf(device, (4, 3, 5), count=20)
    dense = functional.interpolate(x.dense(), scale_factor=factor)
    y = random_tensor(device, dense.shape[2:])
    assert_close(nn.SparseUpsample(factor)(x, sites=y).features, references.sample(dense, y.coords))
    assert_close_with_gradients(nn.SparseUpsample(factor)(x).dense(), dense, x.features)


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments", "options"),
    [
        (nn.SparseGroupNorm, torch.nn.GroupNorm, (2, 4), {}),
        (nn.SparseGroupNorm, torch.nn.GroupNorm, (1, 4, 0.1, False), {}),
        (nn.SparseInstanceNorm, torch.nn.InstanceNorm1d, (4,), {}),
        (nn.SparseInstanceNorm, torch.nn.InstanceNorm1d, (4, 0.1), {"affine": True}),
    ],
)
def test_norms_are_torchs_on_each_batch_element(device, ours, theirs, arguments, options):
    x = leaf(device)
    x.batch_size = 3
    layer, twin = (cls(*arguments, **options).to(device, torch.float64) for cls in (ours, theirs))
    for parameter in twin.parameters():
        torch.nn.init.normal_(parameter)
    layer.load_state_dict(twin.state_dict())
    rows, expected = x.coords[:, 0], torch.zeros_like(x.features)
    for b in range(2):
        expected[rows == b] = twin(x.features[rows == b].T[None])[0].T
    actual = nn.SparseSequential(layer)(x).features
    assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(y.sin().sum(), [x.features, *module.parameters()])
        for y, module in ((actual, layer), (expected, twin))
    ]
    assert_close(*gradients)


def test_norms_keep_their_precision_far_from_zero():
    x = random_tensor("cpu", (50, 50, 50), 2, 200_000)
    x = x.with_features((x.features + 1000).float())
    layer = nn.SparseInstanceNorm(2)
    expected = layer(x.to(torch.float64)).features.float()
    assert_close(layer(x).features, expected, atol=1e-3, rtol=0)


class Everything(torch.nn.Module):
    def __init__(self, capacity=None):
        super().__init__()
        self.capacity = capacity
        self.down = nn.SparseSequential(
            nn.SparseConv3d(4, 4, 2, 2, ceil_mode=True),
            nn.Residual(nn.SparseSequential(nn.SubMConv3d(4, 4, 3), nn.SparseGroupNorm(2, 4))),
        )
        self.up, self.back = nn.SparseConvTranspose3d(4, 2, 2, 2), nn.SparseInverseConv3d(4, 2, 2)
        self.upsample, self.pool = nn.SparseUpsample(), nn.SparseGlobalAvgPool()

    def forward(self, features, coords, positions):
        x = SparseTensor(features, coords, (9, 8, 7), 2, capacity=self.capacity)
        low = self.down(x)
        low = (self.pool(low) + low * self.pool(low) + 1).prune(low.features[:, 0] > 0)
        y = voxelops.cat([x, self.up(low, sites=x), self.upsample(low, x), self.back(low)])
        y = voxelops.collate(y.unbind()[::-1])
        return y.dense(), y.at(positions.int()), y.sample(positions), y.overflow


def everything_inputs(device, count, seed=0):
    x = random_tensor(device, count=count, seed=seed)
    return x.features, x.coords, x.coords.flip(0) + 0.25


def test_a_capacity_changes_no_result(device):
    features, coords, positions = everything_inputs(device, 60)
    model = Everything().to(device, torch.float64).eval()
    expected = model(features, coords, positions)
    model.capacity = 64
    features = functional.pad(features, (0, 0, 0, 5), value=torch.nan)
    coords = functional.pad(coords, (0, 0, 0, 5), value=-1)
    assert_close(model(features, coords, positions), expected)
    model.capacity = 9
    assert model(features, coords, positions)[-1]


def test_a_capacity_never_syncs(count_syncs):
    inputs, model = everything_inputs("cuda", 60), Everything(64).double().cuda().eval()
    assert count_syncs(lambda: model(*inputs)) == 0


@pytest.mark.integration
@pytest.mark.parametrize("capacity", [None, 64])
def test_it_all_compiles_and_exports(capacity):
    torch.compiler.reset()
    model = Everything(capacity).double().eval()
    first, second = everything_inputs("cpu", 40), everything_inputs("cpu", 55, 1)
    if capacity:
        program = torch.export.export(model, everything_inputs("cpu", 55))
    else:
        rows = {0: torch.export.Dim("rows")}
        program = torch.export.export(model, first, dynamic_shapes=[rows] * 3)
    assert_close(program.module()(*second), model(*second))
    if not capacity:
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        results = [module(*second)[2] for module in (compiled, model)]
        assert_close_with_gradients(*results, *model.parameters())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: voxelops.cat(x), TypeError, "list of SparseTensor, got SparseTensor"),
        (lambda x: voxelops.cat([]), ValueError, "at least one"),
        (lambda x: voxelops.cat([x, x.features]), TypeError, "got a Tensor"),
        (lambda x: voxelops.cat([x, random_tensor("cpu", seed=1)]), ValueError, "same sites"),
        (lambda x: voxelops.cat([x, x.unbind()[0]]), ValueError, "one batch size"),
        (lambda x: voxelops.collate([x, voxelops.cat([x, x])]), ValueError, "and channels"),
        (lambda x: x.prune(x.coords[:, 0]), TypeError, "keep must have dtype torch.bool"),
        (lambda x: x.prune(x.coords[1:, 0] > 0), ValueError, "keep must have 60 rows"),
        (lambda x: x.at(x.coords[:, 1:]), ValueError, "coords must have 4 columns"),
        (lambda x: x.at(x.coords.float()), TypeError, "coords must have dtype"),
        (lambda x: x.sample(x.coords), TypeError, "positions must have dtype"),
        (lambda x: x.sample(torch.zeros(2, 3)), ValueError, "positions must have 4 columns"),
        (lambda x: x * x.features, ValueError, r"\[2, 4\] for each batch element, got \[60, 4\]"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: nn.SparseUpsample(1.5), TypeError, "scale_factor must be an integer"),
        (
            lambda x: nn.SparseUpsample((2, 2))(x),
            ValueError,
            "scale_factor must be an integer or 3",
        ),
        (lambda x: nn.SparseInstanceNorm(3)(x), ValueError, "must have 3 channels, got 4"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(random_tensor("cpu"))


def test_upsampling_takes_memory_like_its_result():
    x = random_tensor("cpu", channels=1, count=20).to(torch.float32)
    with torch.profiler.profile(profile_memory=True) as profile:
        y = nn.SparseUpsample(8)(x)
    largest = max(event.cpu_memory_usage for event in profile.events())
    assert largest < 10 * (y.features.nbytes + y.coords.nbytes)
