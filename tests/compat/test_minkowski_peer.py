"""The drop-in beside a CPU build of MinkowskiEngine 0.5.4, where one is installed."""

import importlib

import numpy as np
import pytest
import torch

import voxelops.compat.MinkowskiEngine as ours

pytest.importorskip("MinkowskiEngineBackend")
theirs = importlib.import_module("MinkowskiEngine")

WINDOWS = [
    (1, 1, 1),
    (1, 2, 1),
    (2, 1, 1),
    (2, 2, 1),
    (2, 2, 2),
    (3, 1, 1),
    (3, 1, 2),
    (3, 2, 1),
    (3, 3, 1),
    (4, 2, 1),
    (5, 1, 1),
    ([3, 2, 1], [2, 1, 1], [1, 2, 1]),
]


def cloud(seed=0, ndim=3, stride=1, distinct=True):
    rng = np.random.default_rng(seed)
    rows = np.hstack([rng.integers(0, 2, (200, 1)), rng.integers(-5, 4, (200, ndim)) * stride])
    rows = rng.permutation(np.unique(rows, axis=0)) if distinct else rows
    return torch.from_numpy(rng.normal(size=(len(rows), 3))), torch.from_numpy(rows).int()


def positions(seed=0):
    features, coords = cloud(seed, distinct=False)
    within = np.random.default_rng(seed).uniform(0, 1, coords.shape) * [0, 1, 1, 1]
    return features, (coords + torch.from_numpy(within)).float()


def plain(result):
    """Sites in sorted order, since MinkowskiEngine's own follows its hash table."""
    if isinstance(result, (tuple, list)):
        return [plain(part) for part in result]
    if type(result).__name__ == "TensorField":
        return [result.F, result.C]
    if type(result).__name__ != "SparseTensor":
        return torch.as_tensor(result)
    order = np.lexsort(result.C.numpy().T)
    return [result.F[order], result.C[order], torch.tensor(result.tensor_stride)]


def agree(run, make=lambda me: torch.nn.ModuleList(), given=None, tolerance=1e-9):
    """`run(me, layers, features, coords)` gives equal results and gradients on both."""
    torch.manual_seed(0)
    state, outcomes = make(theirs).double().state_dict(), []
    for me in (ours, theirs):
        layers, (features, coords) = make(me).double(), given or cloud()
        layers.load_state_dict(state)
        features = features.clone().requires_grad_()
        results = plain(run(me, layers, features, coords))
        leaves = torch.utils._pytree.tree_leaves(results)
        if losses := [leaf.sin().sum() for leaf in leaves if leaf.requires_grad]:
            sum(losses).backward()
        gradients = {name: weight.grad for name, weight in layers.named_parameters()}
        outcomes.append([results, features.grad, gradients, layers.state_dict()])
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)


def layers_agree(make, stride=1, ndim=3):
    def run(me, layers, features, coords):
        return layers(me.SparseTensor(features, coords, tensor_stride=stride))

    agree(run, lambda me: torch.nn.Sequential(*make(me)), cloud(ndim=ndim, stride=stride))


@pytest.mark.parametrize("start", [1, 2])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_convolution(window, start):
    layers_agree(lambda me: [me.MinkowskiConvolution(3, 4, *window, True, dimension=3)], start)


@pytest.mark.parametrize("ndim", [1, 2, 4])
def test_other_dimensions(ndim):
    layers_agree(lambda me: [me.MinkowskiConvolution(3, 4, 3, 2, dimension=ndim)], ndim=ndim)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_down_and_back(window):
    def make(me):
        down = me.MinkowskiConvolution(3, 4, *window, dimension=3)
        return down, me.MinkowskiConvolutionTranspose(4, 2, *window, dimension=3)

    layers_agree(make)


@pytest.mark.parametrize("name", ["ConvolutionTranspose", "GenerativeConvolutionTranspose"])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_new_sites(name, window):
    layers_agree(lambda me: [getattr(me, f"Minkowski{name}")(3, 4, *window, dimension=3)], 6)


@pytest.mark.parametrize("window", [(3, 1, 1), (3, 2, 1), (2, 2, 1)], ids=str)
def test_expanded_and_channelwise(window):
    options = {"expand_coordinates": True, "dimension": 3}
    layers_agree(lambda me: [me.MinkowskiConvolution(3, 4, *window, **options)])
    layers_agree(lambda me: [me.MinkowskiChannelwiseConvolution(3, *window, True, dimension=3)])


def test_given_coordinates():
    def run(me, layer, features, coords):
        x = me.SparseTensor(features, coords)
        y = me.SparseTensor(*cloud(1), coordinate_manager=x.coordinate_manager)
        out = layer(x, y.C)  # which MinkowskiEngine gives a tensor stride of 0
        return out.F, out.C, layer(x, y), layer(x, y.coordinate_map_key)

    agree(run, lambda me: me.MinkowskiConvolution(3, 4, 3, dimension=3))


@pytest.mark.parametrize("kind", ["Sum", "Avg", "Max"])
@pytest.mark.parametrize("window", [(2, 2), (3, 1), (3, 2), (3, 3), (4, 4)], ids=str)
def test_pooling(kind, window):
    layers_agree(lambda me: [getattr(me, f"Minkowski{kind}Pooling")(*window, dimension=3)])


@pytest.mark.parametrize("window", [(2, 2), (3, 2), (3, 3)], ids=str)
def test_pooling_back(window):
    names = "MinkowskiAvgPooling", "MinkowskiPoolingTranspose"
    layers_agree(lambda me: [getattr(me, name)(*window, dimension=3) for name in names])


@pytest.mark.parametrize("kind", ["Sum", "Avg", "Max"])
@pytest.mark.parametrize("spread", ["", "Addition", "Multiplication", "Concatenation"])
def test_global_pooling(kind, spread):
    def run(me, _, features, coords):
        x = me.SparseTensor(features, coords)
        pooled = getattr(me, f"MinkowskiGlobal{kind}Pooling")()(x)
        return pooled, getattr(me, f"MinkowskiBroadcast{spread}")()(x, pooled)

    agree(run)


@pytest.mark.parametrize("name", ["BatchNorm", "InstanceNorm", "PReLU"])
def test_norms(name):
    layers_agree(lambda me: [getattr(me, f"Minkowski{name}")(3)])


@pytest.mark.parametrize("name", ["BasicBlock", "Bottleneck"])
def test_blocks(name):
    def make(me):
        block = getattr(importlib.import_module(f"{me.__name__}.modules.resnet_block"), name)
        return me.MinkowskiLinear(3, 8), block(8, 8 // block.expansion, dimension=3)

    layers_agree(make)


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM"])
def test_duplicates_and_row_order(mode):
    def run(me, _, features, coords):
        merging = me.SparseTensorQuantizationMode[mode]
        x = me.SparseTensor(features, coords, quantization_mode=merging)
        return x.F, x.C, x.unique_index, x.inverse_mapping

    agree(run, given=cloud(distinct=False), tolerance=1e-6)  # its means have float32 weights


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "MAX_POOL"])
def test_fields(mode):
    def run(me, layer, features, coords):
        merging = me.SparseTensorQuantizationMode[mode]
        # Positive, because on a CPU its maximum starts from zero.
        field = me.TensorField(features.exp(), coords, quantization_mode=merging)
        x = field.sparse()
        return x if mode == "MAX_POOL" else (x, layer(x).slice(field), x.cat_slice(field))

    agree(run, lambda me: me.MinkowskiConvolution(3, 4, 3, dimension=3), positions(), 1e-6)


@pytest.mark.parametrize("stride", [1, 2])
def test_interpolation(stride):
    def run(me, _, features, coords):
        x = me.SparseTensor(features.float(), coords, tensor_stride=stride)
        return x.features_at_coordinates(positions()[1])

    agree(run, given=cloud(stride=stride), tolerance=1e-5)


def test_splatting():
    def run(me, _, features, coords):
        return me.TensorField(features.float(), coords).splat()

    agree(run, given=positions(), tolerance=1e-5)


def test_pruning_and_unions():
    def run(me, _, features, coords):
        x = me.SparseTensor(features, coords)
        y = me.SparseTensor(*cloud(1), coordinate_manager=x.coordinate_manager)
        pruned = me.MinkowskiPruning()(x, features[:, 0] > 0)
        return pruned, x + y, x - y, x * y, me.MinkowskiUnion()(x, y), me.cat(x, x)

    agree(run)


def test_dense_and_batch_elements():
    def run(me, _, features, coords):
        x = me.SparseTensor(features, coords, tensor_stride=2)
        dense = x.dense(min_coordinate=torch.IntTensor([-10, -12, -10]))
        parts = [rows.sort().values for rows in x.decomposition_permutations]
        return dense, me.to_sparse(dense[0]), parts

    agree(run, given=cloud(stride=2))


def test_utils():
    def run(me, _, features, coords):
        # Alike within a cell: where labels disagree, MinkowskiEngine may mark another cell.
        points, labels = coords[:, 1:], (coords[:, 1] / 1.5).floor().int()
        options = {"return_index": True, "return_inverse": True, "quantization_size": 1.5}
        return (
            me.utils.sparse_quantize(points, features, **options),
            me.utils.sparse_quantize(points, features, labels, **options),
            me.utils.sparse_quantize(points.numpy(), None, labels.numpy(), **options),
            me.utils.sparse_collate([points, points[:9]], [features, features[:9]]),
        )

    agree(run, given=positions())
