"""The drop-in beside the recorded results of a CPU build of MinkowskiEngine 0.5.4."""

import importlib
from functools import partial

import numpy as np
import pytest
import torch

from tests.compat.recording import recording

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


@pytest.fixture(scope="module")
def peer():
    with recording("MinkowskiEngine", "0.5.4") as opened:
        yield opened


def cloud(seed=0, ndim=3, stride=1, distinct=True):
    """The features are short fractions, which keep the recording small, and never tie."""
    rng = np.random.RandomState(seed)
    rows = np.hstack([rng.randint(0, 2, (40, 1)), rng.randint(-3, 2, (40, ndim)) * stride])
    rows = rng.permutation(np.unique(rows, axis=0) if distinct else np.vstack([rows, rows[:9]]))
    features = (rng.permutation(3 * len(rows)).reshape(-1, 3) - 1.5 * len(rows) + 0.25) / 32
    return torch.from_numpy(features), torch.from_numpy(rows).int()


def positions(seed=0):
    features, coords = cloud(seed, distinct=False)
    within = np.random.RandomState(seed).uniform(0, 1, coords.shape) * [0, 1, 1, 1]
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


def outcome(run, make, given, package):
    me, rng = importlib.import_module(package), np.random.RandomState(0)
    layers, (features, coords) = make(me).double(), given or cloud()
    for _, weight in sorted(layers.named_parameters()):
        weight.data = torch.from_numpy(rng.randint(-8, 9, weight.shape) / 8)
    features = features.clone().requires_grad_()
    results = plain(run(me, layers, features, coords.clone()))
    leaves = torch.utils._pytree.tree_leaves(results)
    if losses := [leaf.pow(3).sum() for leaf in leaves if leaf.requires_grad]:
        sum(losses).backward()
    gradients = {name: weight.grad for name, weight in layers.named_parameters()}
    return [results, features.grad, gradients, dict(layers.state_dict())]


@pytest.fixture
def agree(request, peer):
    """`agree(run)`: `run(me, layers, features, coords)` has the peer's results and gradients."""

    def compare(run, make=lambda me: torch.nn.ModuleList(), given=None, tolerance=1e-9):
        outcomes = peer.both(request.node.name, partial(outcome, run, make, given))
        torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)

    return compare


@pytest.fixture
def layers_agree(agree):
    def compare(make, stride=1, ndim=3):
        def run(me, layers, features, coords):
            return layers(me.SparseTensor(features, coords, tensor_stride=stride))

        agree(run, lambda me: torch.nn.Sequential(*make(me)), cloud(ndim=ndim, stride=stride))

    return compare


@pytest.mark.parametrize("start", [1, 2])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_convolution(layers_agree, window, start):
    layers_agree(lambda me: [me.MinkowskiConvolution(3, 4, *window, True, dimension=3)], start)


@pytest.mark.parametrize("ndim", [1, 2, 4])
def test_other_dimensions(layers_agree, ndim):
    layers_agree(lambda me: [me.MinkowskiConvolution(3, 4, 3, 2, dimension=ndim)], ndim=ndim)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_down_and_back(layers_agree, window):
    def make(me):
        down = me.MinkowskiConvolution(3, 4, *window, dimension=3)
        return down, me.MinkowskiConvolutionTranspose(4, 2, *window, dimension=3)

    layers_agree(make)


@pytest.mark.parametrize("name", ["ConvolutionTranspose", "GenerativeConvolutionTranspose"])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_new_sites(layers_agree, name, window):
    layers_agree(lambda me: [getattr(me, f"Minkowski{name}")(3, 4, *window, dimension=3)], 6)


@pytest.mark.parametrize("window", [(3, 1, 1), (3, 2, 1), (2, 2, 1)], ids=str)
def test_expanded(layers_agree, window):
    options = {"expand_coordinates": True, "dimension": 3}
    layers_agree(lambda me: [me.MinkowskiConvolution(3, 4, *window, **options)])


@pytest.mark.parametrize("window", [(3, 1, 1), (3, 2, 1), (2, 2, 1)], ids=str)
def test_channelwise(layers_agree, window):
    layers_agree(lambda me: [me.MinkowskiChannelwiseConvolution(3, *window, True, dimension=3)])


def test_given_coordinates(agree):
    def run(me, layer, features, coords):
        x = me.SparseTensor(features, coords)
        y = me.SparseTensor(*cloud(1), coordinate_manager=x.coordinate_manager)
        out = layer(x, y.C)  # which MinkowskiEngine gives a tensor stride of 0
        return out.F, out.C, layer(x, y), layer(x, y.coordinate_map_key)

    agree(run, lambda me: me.MinkowskiConvolution(3, 4, 3, dimension=3))


@pytest.mark.parametrize("kind", ["Sum", "Avg", "Max"])
@pytest.mark.parametrize("window", [(2, 2), (3, 1), (3, 2), (3, 3), (4, 4)], ids=str)
def test_pooling(layers_agree, kind, window):
    layers_agree(lambda me: [getattr(me, f"Minkowski{kind}Pooling")(*window, dimension=3)])


@pytest.mark.parametrize("window", [(2, 2), (3, 2), (3, 3)], ids=str)
def test_pooling_back(layers_agree, window):
    names = "MinkowskiAvgPooling", "MinkowskiPoolingTranspose"
    layers_agree(lambda me: [getattr(me, name)(*window, dimension=3) for name in names])


@pytest.mark.parametrize("kind", ["Sum", "Avg", "Max"])
@pytest.mark.parametrize("spread", ["", "Addition", "Multiplication", "Concatenation"])
def test_global_pooling(agree, kind, spread):
    def run(me, _, features, coords):
        x = me.SparseTensor(features, coords)
        pooled = getattr(me, f"MinkowskiGlobal{kind}Pooling")()(x)
        return pooled, getattr(me, f"MinkowskiBroadcast{spread}")()(x, pooled)

    agree(run)


@pytest.mark.parametrize("name", ["BatchNorm", "InstanceNorm", "PReLU"])
def test_norms(layers_agree, name):
    layers_agree(lambda me: [getattr(me, f"Minkowski{name}")(3)])


@pytest.mark.parametrize("name", ["BasicBlock", "Bottleneck"])
def test_blocks(layers_agree, name):
    def make(me):
        block = getattr(importlib.import_module(f"{me.__name__}.modules.resnet_block"), name)
        return me.MinkowskiLinear(3, 8), block(8, 8 // block.expansion, dimension=3)

    layers_agree(make)


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM"])
def test_duplicates_and_row_order(agree, mode):
    def run(me, _, features, coords):
        merging = me.SparseTensorQuantizationMode[mode]
        x = me.SparseTensor(features, coords, quantization_mode=merging)
        return x.F, x.C, x.unique_index, x.inverse_mapping

    agree(run, given=cloud(distinct=False), tolerance=1e-6)  # its means have float32 weights


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "MAX_POOL"])
def test_fields(agree, mode):
    def run(me, layer, features, coords):
        merging = me.SparseTensorQuantizationMode[mode]
        # Positive, because on a CPU its maximum starts from zero.
        field = me.TensorField(features.exp(), coords, quantization_mode=merging)
        x = field.sparse()
        return x if mode == "MAX_POOL" else (x, layer(x).slice(field), x.cat_slice(field))

    agree(run, lambda me: me.MinkowskiConvolution(3, 4, 3, dimension=3), positions(), 1e-6)


@pytest.mark.parametrize("stride", [1, 2])
def test_interpolation(agree, stride):
    def run(me, _, features, coords):
        x = me.SparseTensor(features.float(), coords, tensor_stride=stride)
        return x.features_at_coordinates(positions()[1])

    agree(run, given=cloud(stride=stride), tolerance=1e-5)


def test_splatting(agree):
    def run(me, _, features, coords):
        return me.TensorField(features.float(), coords).splat()

    agree(run, given=positions(), tolerance=1e-5)


def test_pruning_and_unions(agree):
    def run(me, _, features, coords):
        x = me.SparseTensor(features, coords)
        y = me.SparseTensor(*cloud(1), coordinate_manager=x.coordinate_manager)
        pruned = me.MinkowskiPruning()(x, features[:, 0] > 0)
        return pruned, x + y, x - y, x * y, me.MinkowskiUnion()(x, y), me.cat(x, x)

    agree(run)


def test_dense_and_batch_elements(agree):
    def run(me, _, features, coords):
        x = me.SparseTensor(features, coords, tensor_stride=2)
        dense = x.dense(min_coordinate=torch.IntTensor([-10, -12, -10]))
        parts = [rows.sort().values for rows in x.decomposition_permutations]
        return dense, me.to_sparse(dense[0]), parts

    agree(run, given=cloud(stride=2))


def test_utils(agree):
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
