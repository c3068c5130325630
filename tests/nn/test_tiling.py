"""`tiled` gives every site the whole scene's features, or names what prevents that."""

import random

import pytest
import torch
from torch.nn import BatchNorm1d, LayerNorm, Linear, ReLU

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from voxelops import SparseTensor, nn, tiled
from voxelops.models import MinkUNet
from voxelops.tiling import reach


def scene(shape=(6, 90, 120), count=4000, bounded=True, batch=1, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    coords = torch.stack(
        [torch.randint(n, (count,), generator=generator) for n in (batch, *shape)], 1
    )
    coords = coords.unique(dim=0)
    coords = coords[torch.randperm(len(coords), generator=generator)].int()
    coords[:, 1:] -= 0 if bounded else 37
    features = torch.randn(len(coords), 4, generator=generator)
    return SparseTensor(features, coords, shape if bounded else None, batch).to(device)


class Block(nn.SparseModule):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def assert_same(model, x, max_rows, exact=True):
    sizes = []
    with torch.no_grad():
        wanted = model.eval()(x)
        found = tiled(Block(lambda x, m: sizes.append(len(x.features)) or m(x), model), x, max_rows)
    assert max(sizes) <= 2 * max_rows < len(x.features)
    assert (type(found), found.spatial_shape, found.stride) == (
        type(wanted),
        wanted.spatial_shape,
        wanted.stride,
    )
    assert torch.equal(found.coords, wanted.coords)
    torch.testing.assert_close(
        found.features, wanted.features, **({"rtol": 0, "atol": 0} if exact else {})
    )


@pytest.mark.parametrize("bounded", [True, False])
def test_a_unet_has_the_same_bits(device, bounded):
    torch.manual_seed(0)
    model = MinkUNet(4, 5, (8, 8), blocks=1).to(device).eval()
    assert_same(model, scene((5, 41, 131), 2500, bounded, device=device), 900)


@pytest.mark.parametrize("form", ["frozen", "int8"])
def test_a_model_for_inference_has_the_same_bits(form):
    torch.manual_seed(0)
    model, x = MinkUNet(4, 5, (8, 16, 16), blocks=1).eval(), scene((6, 200, 240), 30_000, batch=2)
    assert_same(
        voxelops.freeze(model) if form == "frozen" else voxelops.quantize(model, [x]), x, 5000
    )


def random_layer(rng, undone):
    sizes = lambda *choices: [rng.choice(choices) for _ in range(2)]  # noqa: E731
    kernel, stride = sizes(2, 3, 4), sizes(1, 2, 2, 3)
    kind = rng.choice(
        ["subm", "down", "pool", "up", "nearest", "prune", "union"] + ["back"] * 3 * len(undone)
    )
    if kind in ("down", "pool"):
        undone.append(kernel)
        padding = [rng.randint(0, size // 2) for size in kernel]
        if kind == "pool":
            return nn.SparseAvgPool2d(kernel, stride, padding, ceil_mode=True)
        return nn.SparseConv2d(4, 4, kernel, stride, padding, sizes(1, 1, 2), ceil_mode=True)
    if kind == "back":
        return nn.SparseInverseConv2d(4, 4, undone.pop())
    if kind in ("up", "nearest"):
        undone.clear()
        return (
            nn.SparseUpsample(2)
            if kind == "nearest"
            else nn.SparseConvTranspose2d(4, 4, kernel, 2, sizes(0, 1))
        )
    if kind == "prune":
        return Block(lambda x: x.prune(x.coords.sum(1) % 5 > 0))
    if kind == "union":
        undone.clear()
        return Block(lambda x, conv: x + conv(x), nn.SparseConv2d(4, 4, 3, padding=1))
    return nn.SubMConv2d(4, 4, sizes(1, 3, 5), dilation=sizes(1, 2))


@pytest.mark.parametrize("seed", range(40))
def test_random_networks(seed):
    torch.manual_seed(seed)
    rng, undone = random.Random(seed), []
    model = nn.SparseSequential(*(random_layer(rng, undone) for _ in range(rng.randint(1, 4))))
    x = scene((300, 401), 20_000, seed % 2, batch=1 + seed % 3, seed=seed)
    assert_same(model, x, 4000)


def test_the_reach_is_the_sum_of_the_windows():
    model = nn.SparseSequential(
        nn.SubMConv3d(4, 4, (1, 3, 5)),
        nn.SparseConv3d(4, 4, 2, 2),
        nn.SubMConv3d(4, 4, 3, dilation=2),
        nn.SparseInverseConv3d(4, 4, 2),
    )
    assert reach(model, scene()) == ((5, 6, 7), (5, 6, 7), (2, 2, 2), (1, 1, 1), True)


def test_torch_layers_on_rows_and_a_drop_in():
    def body(x, conv, norm, linear):
        y = conv(x)
        y = y.replace_feature(linear(norm(y.features)).softmax(1).flip(1))
        return spconv.SparseConvTensor(y.features, y.indices, y.spatial_shape, y.batch_size)

    x = scene()
    layers = spconv.SparseConv3d(4, 8, 3, 2, 1, indice_key="b"), LayerNorm(8), Linear(8, 4)
    model = spconv.SparseSequential(
        Block(body, *layers), BatchNorm1d(4), spconv.SubMConv3d(4, 4, 3, indice_key="a")
    )
    assert_same(model, spconv.SparseConvTensor(x.features, x.coords, [6, 90, 120], 1), 1000, False)


def test_gradients_are_the_whole_scenes():
    model = nn.SparseSequential(nn.SparseConv3d(4, 4, 3, 2, 1), ReLU(), nn.SubMConv3d(4, 2, 3))
    x = scene().to(torch.float64)
    leaves = x.features.requires_grad_(), *model.double().parameters()
    whole, parts = (
        torch.autograd.grad(out.features.square().sum(), leaves)
        for out in (model(x), tiled(model, x, 800))
    )
    torch.testing.assert_close(parts, whole)


def on_features(function):
    return Block(lambda x: x.with_features(function(x.features)))


def neighbours(x):
    places = x.coords[:, 1:].float()
    return x.with_features(x.features[voxelops.knn(places, places, 2)[1][:, 1]])


def own_map(x):
    map = voxelops.kernel_map(x.coords, x.spatial_shape, 9, kind="submanifold")
    return x.with_features(voxelops.sparse_max_pool(x.features, map))


def moved(x, conv):
    return conv(SparseTensor(x.features, x.coords * torch.tensor([1, 1, 1, 2]).int(), None, 1))


SEEING = {
    "instance norm": (nn.SparseInstanceNorm(4), "1"),
    "batch statistics": (BatchNorm1d(4, track_running_stats=False), "1"),
    "global pool": (Block(lambda x, pool: x * pool(x), nn.SparseGlobalMaxPool()), "1.layers.0"),
    "mean": (on_features(lambda f: f - f.mean(0)), "1"),
    "maximum": (on_features(lambda f: f + f.nan_to_num().amax(0).tanh()), ""),
    "attention": (on_features(lambda f: (f @ f.T).softmax(1) @ f), "1"),
    "row count": (on_features(lambda f: f / len(f)), ""),
    "roll": (on_features(lambda f: f.roll(1, 0)), "1"),
    "neighbours": (Block(neighbours), "1"),
    "own map": (Block(own_map), "1"),
    "lookup": (Block(lambda x: x.with_features(x.at(x.coords + 1))), "1"),
    "own coordinates": (Block(moved, nn.SubMConv3d(4, 4, 3)), "1.layers.0"),
    "dense": (nn.ToDense(), "1"),
    "collapse": (Block(lambda x: x.collapse(0)), "1"),
}


@pytest.mark.parametrize("name", SEEING)
def test_a_model_that_sees_further_is_refused_by_layer(name):
    layer, where = SEEING[name]
    model = nn.SparseSequential(nn.SubMConv3d(4, 4, 3), layer).eval()
    with pytest.raises(ValueError, match=f"layer '{where}'" if where else "own forward"):
        tiled(model, scene(), 1000)


def test_training_is_refused_before_any_statistic_moves():
    model = nn.SparseSequential(nn.SubMConv3d(4, 4, 3), BatchNorm1d(4))
    with pytest.raises(ValueError, match=r"layer '1' \(BatchNorm1d\).*eval"):
        tiled(model, scene(), 1000)
    assert model[1].num_batches_tracked == 0


def test_too_few_rows_for_the_reach_are_refused():
    with pytest.raises(ValueError, match=r"max_rows must be about \d+ or more, got 10"):
        tiled(nn.SubMConv3d(4, 4, 9), scene(), 10)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_tiny_scenes(count):
    model, x = MinkUNet(4, 3, (4, 4)).eval(), scene(count=count)
    assert torch.equal(tiled(model, x, 100).features, model(x).features)


def test_a_grid_that_a_strided_layer_empties():
    model = nn.SparseSequential(nn.SparseConv3d(4, 4, 2, 2), nn.SparseInverseConv3d(4, 3, 2))
    x = SparseTensor(torch.randn(2, 4), torch.tensor([[0, 2, 2, 2], [0, 1, 2, 0]]), (3, 3, 3))
    assert len(model[0](x).features) == 0
    assert torch.equal(tiled(model, x, 2).features, model(x).features)
    with pytest.raises(ValueError, match=r"layer '0'.*leaves no site"):
        tiled(model, x, 1)


def test_a_scene_whose_first_sites_a_strided_layer_drops():
    roof, ground = (scene((1, 90, 120), seed=seed).coords for seed in (0, 1))
    roof[:, 1] = 40
    coords = torch.cat([roof, ground])
    x = SparseTensor(torch.randn(len(coords), 4), coords, (41, 90, 120))
    assert_same(nn.SparseConv3d(4, 4, 2, 2), x, 1000)


@pytest.mark.parametrize("bounded", [True, False])
@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("statistic", [torch.min, torch.max, torch.mean])
def test_a_position_relative_to_the_scene_is_refused(statistic, axis, bounded):
    def relative(x):
        along = x.coords[:, axis, None].float()
        return x.with_features(x.features + along - statistic(along))

    with pytest.raises(ValueError, match="beyond the reach"):
        tiled(Block(relative).eval(), scene(bounded=bounded), 1000)
