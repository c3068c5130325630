"""The MinkowskiEngine drop-in. Where the peer is installed, these tests run on it too."""

import copy
import importlib
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import lattices
from tests.support.lattices import assert_same, floored, random_rows
from voxelops.compat import MinkowskiEngine as ours


@pytest.fixture(params=lattices.libraries("MinkowskiEngine"))
def me(request, device):
    return lattices.load(request.param, device)


def tensor(me, device, stride=1, manager=None, **options):
    coords, features = random_rows(stride=stride, **options)
    features = features.to(device).requires_grad_()
    return me.SparseTensor(
        features, coords.to(device), stride, coordinate_manager=manager
    ), features


def table(x):
    return lattices.table(x.C, x.F)


def kernel_of(size, stride, dilation=1):
    """Odd sizes are centred, even ones start at the site, and x is fastest."""
    axes = [
        [(i - (k // 2 if k % 2 else 0)) * s * dilation for i in range(k)]
        for k, s in zip(np.broadcast_to(size, len(stride)).tolist(), stride, strict=True)
    ]
    return lattices.offsets(axes, x_fastest=True)


@pytest.mark.parametrize(
    ("ndim", "start", "size", "stride", "dilation"),
    [
        (3, 1, 3, 1, 1),
        (3, 2, [3, 2, 1], 1, 2),
        (3, 1, 2, 2, 1),
        (3, 4, 3, 2, 1),
        (3, 1, 1, 2, 1),
        (3, 2, 1, 1, 1),
        (2, [1, 2], [4, 5], [3, 1], 1),
        (4, 1, [3, 1, 1, 2], [2, 2, 2, 1], 1),
    ],
)
def test_convolution(me, device, ndim, start, size, stride, dilation):
    x, features = tensor(me, device, start, ndim=ndim)
    layer = me.MinkowskiConvolution(2, 3, size, stride, dilation, True, dimension=ndim)
    y, kernel = layer.to(device, torch.float64)(x), kernel_of(size, x.tensor_stride, dilation)
    assert y.tensor_stride == (np.multiply(x.tensor_stride, stride)).tolist()
    shapes = {name: tuple(value.shape) for name, value in layer.state_dict().items()}
    matrix = (2, 3) if (size, stride) == (1, 1) else (len(kernel), 2, 3)
    assert shapes == {"kernel": matrix, "bias": (1, 3)}
    outputs = floored(table(x), y.tensor_stride)
    expected = lattices.convolved(table(x), outputs, kernel, layer.kernel, layer.bias)
    assert_same(table(y), expected, features, layer.kernel, layer.bias)
    assert stride != 1 or (y.coordinate_map_key == x.coordinate_map_key and torch.equal(y.C, x.C))


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (3, 1), ([2, 1, 3], [2, 1, 2])])
@pytest.mark.parametrize("sites", ["known", "unknown", "generated"])
def test_transposed_convolution(me, device, size, stride, sites):
    fine, features = tensor(me, device, 2, count=30)
    x = me.MinkowskiSumPooling(stride, stride, dimension=3)(fine)
    if sites == "unknown":
        x = me.SparseTensor(x.F, x.C, x.tensor_stride)
    kind = "Generative" * (sites == "generated")
    layer = getattr(me, f"Minkowski{kind}ConvolutionTranspose")(
        2, 3, size, stride, bias=True, dimension=3
    )
    y, kernel = layer.to(device, torch.float64)(x), kernel_of(size, [2] * 3)
    known = sites == "known" or (sites, stride) == ("unknown", 1)
    outputs = table(fine) if known else lattices.reached(table(x), kernel, [2] * 3)
    expected = lattices.convolved(table(x), outputs, kernel, layer.kernel, layer.bias, True)
    assert_same(table(y), expected, features, layer.kernel)
    assert (y.coordinate_map_key == fine.coordinate_map_key) == known or sites == "unknown"


def test_given_and_expanded_coordinates(me, device):
    x, features = tensor(me, device, count=30)
    other, _ = tensor(me, device, manager=x.coordinate_manager, seed=1, reach=6)
    layer = me.MinkowskiConvolution(2, 3, 3, bias=True, dimension=3).to(device, torch.float64)
    parts = kernel_of(3, [1] * 3), layer.kernel, layer.bias
    for targets in (other, other.coordinate_map_key, *([other.C] if me is ours else [])):
        y = layer(x, targets)
        assert torch.equal(y.C, other.C)
        assert_same(table(y), lattices.convolved(table(x), table(other), *parts), features)
    wide = me.MinkowskiConvolution(2, 3, 3, 2, bias=True, expand_coordinates=True, dimension=3)
    wide.to(device, torch.float64).load_state_dict(layer.state_dict())
    outputs = lattices.reached(table(x), parts[0], [2] * 3)
    assert_same(table(wide(x)), lattices.convolved(table(x), outputs, *parts))


def test_channelwise_convolution(me, device):
    x, features = tensor(me, device)
    layer = me.MinkowskiChannelwiseConvolution(2, 3, 2, bias=True, dimension=3)
    y, weight = layer.to(device, torch.float64)(x), layer.kernel.diag_embed()
    outputs, kernel = floored(table(x), [2] * 3), kernel_of(3, [1] * 3)
    expected = lattices.convolved(table(x), outputs, kernel, weight, layer.bias)
    assert_same(table(y), expected, features, layer.kernel)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (3, 3)])
@pytest.mark.parametrize(("kind", "reduce"), [("Max", "amax"), ("Avg", "mean"), ("Sum", "sum")])
def test_pooling_and_back(me, device, kind, reduce, size, stride):
    x, features = tensor(me, device)
    y = getattr(me, f"Minkowski{kind}Pooling")(size, stride, dimension=3)(x)
    kernel = (
        lattices.offsets([range(size)] * 3, True) if size == stride else kernel_of(size, [1] * 3)
    )
    found = lattices.windows(table(x), floored(table(x), [stride] * 3), kernel)
    expected = {
        s: getattr(torch.stack([f for _, f in read]), reduce)(0) for s, read in found.items()
    }
    assert_same(table(y), expected, features)
    back = me.MinkowskiPoolingTranspose(size, stride, dimension=3)(y)
    found = lattices.windows(expected, table(x), kernel, True)
    assert_same(table(back), {s: sum(f for _, f in read) for s, read in found.items()})


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM"])
@pytest.mark.filterwarnings("ignore:coordinates implicitly")
def test_duplicates_merge_into_the_first(me, device, mode):
    coords = torch.tensor([[1, 2.5], [0, -0.5], [1, 2.0], [0, 7], [0, -1]], device=device)
    features = torch.tensor([[1.0], [2], [4], [8], [16]], device=device)
    mode = me.SparseTensorQuantizationMode[mode]
    x = me.SparseTensor(features, coords, quantization_mode=mode)
    assert x.C.tolist() == [[1, 2], [0, -1], [0, 7]]
    assert x.F[:, 0].tolist() == [[1, 2, 8], [2.5, 9, 8], [5, 18, 8]][mode.value]
    assert (x.unique_index.tolist(), x.inverse_mapping.tolist()) == ([0, 1, 3], [0, 1, 0, 2, 1])


def test_fields(me, device):
    points = torch.cat([torch.randint(2, (60, 1)), torch.randn(60, 2) * 2], 1).to(device)
    features = torch.randn(60, 2, device=device, requires_grad=True)
    field = me.TensorField(features, points)
    x = me.MinkowskiTanh()(field).sparse()
    for y, step in (
        (x, 1),
        (me.MinkowskiSumPooling(2, 2, dimension=2)(x), 2),
        (field.sparse(4), 4),
    ):
        cells = (points / points.new_tensor([1, step, step])).floor()
        same = (cells[:, None] == cells).all(2).float()
        if step == 1:
            expected = means = same @ features.tanh() / same.sum(1, keepdim=True)
            counts = same.sum(1, keepdim=True)
        else:
            expected = same @ (
                means / counts if step == 2 else features / same.sum(1, keepdim=True)
            )
        if step == 2 and me is not ours:
            continue  # the peer mixes up the rows of a strided layer's result
        sliced = y.slice(field)
        assert_close(sliced.F, expected)
        assert torch.equal(sliced.C, points)
        gradients = (
            torch.autograd.grad(f.sum(), features, retain_graph=True) for f in (sliced.F, expected)
        )
        assert_close(*gradients)
    assert_close(x.cat_slice(field).F, torch.cat([means, features], 1))


def shares(position, stride):
    """The sites around a position, with their linear weights."""
    batch, *place = position
    sides = [[(p // stride + i) * stride for i in (0, 1)] for p in place]
    for corner in itertools.product(*sides):
        weight = math.prod(1 - abs(p - c) / stride for p, c in zip(place, corner, strict=True))
        yield (int(batch), *map(int, corner)), weight


def test_interpolation_and_splatting(me, device):
    x, _ = tensor(me, device, 4, count=200, reach=3)
    points = torch.cat([torch.randint(2, (20, 1)), torch.randn(20, 3) * 5], 1).double().to(device)
    sites, zeros = table(x), torch.zeros(2).double()
    expected = [sum(w * sites.get(s, zeros) for s, w in shares(p, 4)) for p in points.tolist()]
    assert_close(x.features_at_coordinates(points).cpu(), torch.stack(expected))
    assert_close(me.MinkowskiInterpolation()(x, points).cpu(), torch.stack(expected))

    values, splat = torch.randn(20, 2, device=device), {}
    for position, value in zip(points.tolist(), values.cpu(), strict=True):
        for site, weight in shares(position, 1):
            splat[site] = splat.get(site, 0) + weight * value
    assert_same(table(me.TensorField(values, points.float()).splat()), splat)


def test_pruning_and_unions(me, device):
    x, features = tensor(me, device, 2)
    y, others = tensor(me, device, 2, x.coordinate_manager, seed=1)
    keep = x.F[:, 0] > 0
    pruned = me.MinkowskiPruning()(x, keep)
    assert_same(table(pruned), lattices.table(x.C[keep], x.F[keep]), features)
    a, b = table(pruned), table(y)
    total = {site: a.get(site, 0) + b.get(site, 0) for site in a | b}
    assert_same(table(pruned + y), total, features, others)
    assert_same(table(me.MinkowskiUnion()(pruned, y)), total, features, others)
    assert_same(table(pruned * y), a | {site: a.get(site, 0) * b[site] for site in b})
    assert_close(me.cat(x, x - x * x).F, torch.cat([x.F, x.F - x.F**2], 1))


def test_batch_elements(me, device):
    x, _ = tensor(me, device)
    batch = x.C[:, 0].long()
    rows = [(batch == b).nonzero()[:, 0] for b in range(2)]
    assert [p.sort()[0].tolist() for p in x.decomposition_permutations] == [
        r.tolist() for r in rows
    ]
    coords, features = x.decomposed_coordinates_and_features
    assert_same(
        lattices.table(coords[1], features[1]), lattices.table(x.C[rows[1], 1:], x.F[rows[1]])
    )
    for kind, reduce in (("Max", torch.amax), ("Sum", torch.sum), ("Avg", torch.mean)):
        pooled = getattr(me, f"MinkowskiGlobal{kind}Pooling")()(x)
        expected = torch.stack([reduce(x.F[r], 0) for r in rows])
        assert_same(table(pooled), {(b, 0, 0, 0): expected[b].cpu() for b in range(2)})
    spread = expected[batch]
    assert_close(me.MinkowskiBroadcastMultiplication()(x, pooled).F, x.F * spread)
    assert_close(me.MinkowskiBroadcastAddition()(x, pooled).F, x.F + spread)
    assert_close(me.MinkowskiBroadcastConcatenation()(x, pooled).F, torch.cat([x.F, spread], 1))
    norm = me.MinkowskiInstanceNorm(2).to(device, torch.float64)
    norm.load_state_dict({"weight": torch.tensor([[2, 3]]), "bias": torch.tensor([[1, -1]])})
    spreads = torch.stack([x.F[r].var(0, correction=0) for r in rows])[batch]
    assert_close(norm(x).F, (x.F - spread) / (spreads + 1e-8).sqrt() * norm.weight + norm.bias)


def test_dense_and_back(me, device):
    x, _ = tensor(me, device, 2)
    dense, least, stride = x.dense(min_coordinate=torch.IntTensor([-8, -6, -6]))
    assert (dense.shape, least.tolist(), stride.tolist()) == (
        (2, 2, 8, 7, 7),
        [[-8, -6, -6]],
        [2] * 3,
    )
    again = me.to_sparse(dense)
    coords = again.C * x.C.new_tensor([1, 2, 2, 2]) + x.C.new_tensor([0, -8, -6, -6])
    assert_same(lattices.table(coords, again.F), table(x))
    assert torch.equal(me.MinkowskiToDenseTensor()(me.to_sparse_all(dense)), dense)
    with pytest.raises(ValueError, match="min_coordinate"):
        x.dense()


@pytest.mark.parametrize("name", ["BasicBlock", "Bottleneck"])
def test_blocks(me, device, name):
    cls = getattr(importlib.import_module(f"{me.__name__}.modules.resnet_block"), name)
    skip = me.MinkowskiConvolution(2, 3 * cls.expansion, 1, 2, dimension=3)
    block = cls(2, 3, 2, downsample=skip, dimension=3).to(device, torch.float64)
    sizes = {"BasicBlock": [(27, 2, 3), (27, 3, 3)], "Bottleneck": [(2, 3), (27, 3, 3), (3, 12)]}
    (x, _), state = tensor(me, device), block.state_dict()
    y = x
    for i, shape in enumerate(sizes[name], 1):
        assert state[f"conv{i}.kernel"].shape == shape
        assert state[f"norm{i}.bn.running_var"].shape == shape[-1:]
        y = getattr(block, f"conv{i}")(me.MinkowskiFunctional.relu(y) if i > 1 else y)
        y = getattr(block, f"norm{i}")(y)
    assert_close(block(x).F, (y.F + skip(x).F).relu())


def test_utils(me):
    clouds = [torch.tensor([[0.5, -0.5], [2, 3]]), np.float32([[-1.5, 4]])]
    samples = [(cloud, torch.ones(len(cloud), 1), torch.arange(len(cloud))) for cloud in clouds]
    coords, features, labels = me.utils.batch_sparse_collate(samples)
    assert (coords.dtype, coords.tolist()) == (torch.int32, [[0, 0, -1], [0, 2, 3], [1, -2, 4]])
    assert (features.shape, labels.tolist()) == ((3, 1), [0, 1, 0])
    assert me.utils.batched_coordinates(clouds, torch.float32)[2].tolist() == [1, -1.5, 4]

    points = torch.tensor([[0.3, 0], [-0.1, 0], [0.4, 0.1], [-0.2, 0.2], [2, 2]])
    labels = torch.IntTensor([1, 2, 3, 2, 4])
    found = me.utils.sparse_quantize(points, points, labels, 9, True, True, quantization_size=0.5)
    expected = [[[0, 0], [-1, 0], [4, 4]], points[[0, 1, 4]].tolist(), [9, 2, 4], [0, 1, 4]]
    assert [part.tolist() for part in found] == [*expected, [0, 1, 0, 1, 2]]
    for shape, mode, fan in (((27, 8, 50), "fan_out", 1350), ((200, 50), "fan_in", 50)):
        weight = me.utils.kaiming_normal_(torch.empty(shape), mode=mode, nonlinearity="relu")
        assert float(weight.std()) == pytest.approx((2 / fan) ** 0.5, rel=0.05)


def small_net():
    return torch.nn.Sequential(
        ours.MinkowskiConvolution(2, 4, 3, 2, dimension=3),
        ours.MinkowskiBatchNorm(4),
        ours.MinkowskiPReLU(),
        ours.MinkowskiConvolutionTranspose(4, 3, 2, 2, dimension=3),
    ).double()


def test_tensors_pickle_midway():
    model, (x, _) = small_net(), tensor(ours, "cpu")
    middle = model[:3](x).detach()
    ours.MinkowskiGlobalAvgPooling()(middle)
    stored = pickle.dumps((model, middle))
    assert b"._" not in stored.replace(b"torch._", b"")
    for twin, y in (pickle.loads(stored), copy.deepcopy((model, middle))):
        assert torch.equal(twin[3](y).F, model(x).F)


def test_no_rows(device):
    x = ours.SparseTensor(torch.zeros(0, 2).double(), torch.zeros(0, 4), device=device)
    y = small_net().to(device)(x)
    assert (y.F.shape, y.C.shape, y.decomposed_features) == ((0, 3), (0, 4), [])


def test_a_level_syncs_once(count_syncs):
    model, (x, _) = small_net().cuda(), tensor(ours, "cuda")
    assert count_syncs(lambda: model(x).F.sum().backward()) == 1


def test_the_shared_manager():
    ours.set_sparse_tensor_operation_mode(ours.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        (x, _), (y, _) = tensor(ours, "cpu"), tensor(ours, "cpu")
        assert_close((x + y).F, 2 * x.F)
    finally:
        ours.set_sparse_tensor_operation_mode(ours.SparseTensorOperationMode(0))
        ours.clear_global_coordinate_manager()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ours.SparseTensor(x.F), ValueError, "either coordinates"),
        (lambda x: ours.SparseTensor(x.F[1:], x.C), ValueError, "rows like coordinates"),
        (lambda x: ours.SparseTensor(x.F, x.C, 2), ValueError, "multiples of the tensor stride"),
        (lambda x: ours.SparseTensor(x.F, x.C - 1), ValueError, "batch indices from 0"),
        (lambda x: ours.SparseTensor(x.F, x.C / 0), ValueError, "must be finite"),
        (lambda x: ours.SparseTensor(x.F, x.C.long() << 40), ValueError, "must fit int32"),
        (lambda x: small_net()(ours.SparseTensor(x.F, x.C << 27)), ValueError, "too large"),
        (lambda x: small_net()(x.F), TypeError, "must be a SparseTensor, got Tensor"),
        (lambda x: small_net()[3](x), ValueError, "must divide its input's tensor stride"),
        (lambda x: ours.MinkowskiConvolution(2, 2, 3), TypeError, "dimension must be an integer"),
        (lambda x: ours.MinkowskiMaxPooling(2, dimension=2)(x), ValueError, "2 spatial axes"),
        (lambda x: ours.cat(x, small_net()[0](x)), ValueError, "same coordinate_map_key"),
        (lambda x: x + tensor(ours, "cpu")[0], ValueError, "share their coordinate_manager"),
        (lambda x: ours.MinkowskiPruning()(x, x.F[1:, 0] > 0), ValueError, "mask must have"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(tensor(ours, "cpu")[0])


@pytest.mark.filterwarnings("error")
def test_collating_keeps_the_samples_within_its_limit():
    samples = [(torch.zeros(n, 3), torch.ones(n, 1)) for n in (3, 2, 4)]
    for limit, batch in ((-1, [0] * 3 + [1] * 2 + [2] * 4), (8, [0, 0, 0, 1, 1]), (3, [0] * 3)):
        assert ours.utils.SparseCollation(limit)(samples)[0][:, 0].tolist() == batch
    with pytest.raises(ValueError, match="limit_numpoints must hold the first sample's 3 points"):
        ours.utils.SparseCollation(2)(samples)
