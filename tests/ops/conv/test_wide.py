"""Weights that the CPU cuts into slabs, in each library's layout. Whole numbers keep sums exact."""

import itertools

import pytest
import torch

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from voxelops import SparseTensor, nn
from voxelops.compat import MinkowskiEngine as ME

# Each library's layer, its tensor, and the axes that put its weight in the order [K, Cin, Cout].
LIBRARIES = {
    "native": (nn.SubMConv1d, SparseTensor, (2, 1, 0)),
    "spconv": (spconv.SubMConv1d, spconv.SparseConvTensor, (1, 2, 0)),
    "minkowski": (
        lambda *sizes, bias: ME.MinkowskiConvolution(*sizes, dimension=1),
        lambda features, coords, *_: ME.SparseTensor(features, coords),
        (0, 1, 2),
    ),
}


def convolved(features, cells, matrices):
    reach = len(matrices) // 2
    line = features.new_zeros(int(cells.max()) + len(matrices), features.shape[1])
    line = line.index_put([cells + reach], features)
    return sum(line[cells + k] @ matrix for k, matrix in enumerate(matrices))


def run(library, rows, size, cin, cout, dtype, draw):
    """The layer's result and gradients, then the frozen layer's result; and their references."""
    torch.manual_seed(0)
    make, tensor, axes = LIBRARIES[library]
    layer, cells = make(cin, cout, size, bias=False).to(dtype), torch.randperm(2 * rows)[:rows]
    (weight,) = layer.parameters()
    weight.data = draw(weight.shape).to(dtype)
    features, grad = draw((rows, cin)).to(dtype).requires_grad_(), draw((rows, cout)).to(dtype)
    x = tensor(features, torch.stack([0 * cells, cells], 1).int(), [2 * rows], 1)
    out = layer(x).features
    ours = out, *torch.autograd.grad(out, [features, weight], grad)
    plain = [t.detach().float().requires_grad_() for t in (features, weight)]
    expected = convolved(plain[0], cells, plain[1].permute(axes))
    theirs = expected, *torch.autograd.grad(expected, plain, grad.float()), expected
    return [*ours, voxelops.freeze(layer)(x).features], theirs


def assert_exact(*arguments):
    ours, theirs = run(*arguments, lambda shape: torch.randint(-3, 4, shape))
    for actual, expected in zip(ours, theirs, strict=True):
        assert torch.equal(actual, expected.to(actual.dtype))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("rows", "cin", "cout"), [(2, 130, 117), (300, 192, 89), (1100, 70, 72)])
def test_every_layout_and_instruction_set(isa, library, dtype, rows, cin, cout):
    assert_exact(library, rows, 11, cin, cout, dtype)


@pytest.mark.parametrize("size", [2, 4, 8])
def test_short_rows_of_a_weight_that_lie_a_panel_apart(isa, size):
    """Read in place, the last one would end past the weight, which the sanitizers see."""
    layer = spconv.SparseConv1d(2, 3, size, size, bias=False)
    features = torch.ones(size, 2, requires_grad=True)
    coords = torch.tensor([[0, at] for at in range(size)], dtype=torch.int32)
    layer(spconv.SparseConvTensor(features, coords, [size], 1)).features.sum().backward()
    torch.testing.assert_close(features.grad, layer.weight.sum(0))


@pytest.mark.parametrize("rows", [4500, 17_000])
def test_several_spans_and_chunks_of_rows(threads, rows):
    threads(2)
    assert_exact("native", rows, 3, 220, 200, torch.float32)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("rows", "cin", "cout"), [(40, 64, 64), (700, 150, 256), (700, 900, 16)])
def test_same_bits_for_all_threads(threads, library, rows, cin, cout):
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(run(library, rows, 9, cin, cout, torch.float32, torch.randn)[0])
    for other in results[1:]:
        assert all(map(torch.equal, other, results[0]))


def line(rows, channels, dtype=torch.float32):
    """Sites in runs of five, so that the first rows have the same neighbours for any `rows`."""
    cells = torch.arange(rows) // 5 * 8 + torch.arange(rows) % 5
    features = torch.randn(1500, channels, generator=torch.Generator().manual_seed(0))
    return SparseTensor(features[:rows].to(dtype), torch.stack([0 * cells, cells], 1), [4000], 1)


@pytest.mark.parametrize("kind", [torch.float32, torch.float64, torch.bfloat16, torch.int8])
@pytest.mark.parametrize(("cin", "cout"), [(192, 256), (130, 100)])
def test_a_row_has_the_same_bits_among_few_rows_and_many(isa, kind, cin, cout):
    """Few rows read a frozen weight where it lies, and many have it packed."""
    dtype = kind if kind.is_floating_point else torch.float32
    layer, many = nn.SubMConv1d(cin, cout, 3, dtype=dtype), line(1500, cin, dtype)
    layer = voxelops.freeze(layer) if kind is dtype else voxelops.quantize(layer, [many])
    assert layer.weight.dtype is kind
    expected = layer(many).features
    for rows in (5, 100, 1000):
        assert torch.equal(layer(line(rows, cin, dtype)).features, expected[:rows])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("fused", [False, True])
def test_a_permuted_weight_is_read_and_differentiated_as_it_lies(device, order, fused):
    torch.manual_seed(0)
    layers = [nn.SubMConv1d(72, 80, 3), torch.nn.BatchNorm1d(80)][: 1 + fused]
    model, x = nn.SparseSequential(*layers).to(device), line(50, 72).to(device)
    weight, results = model[0].weight, []
    for stored in (weight.data, weight.data.permute(order).contiguous()):
        if results:
            weight.data = stored.permute(torch.tensor(order).argsort().tolist())
        out = model(x).features
        results.append((out, *torch.autograd.grad(out.sin().sum(), weight)))
    assert all(map(torch.equal, *results))
    assert results[1][1].stride() == weight.stride()


def test_channels_last_weights_compile(device):
    model = nn.SparseSequential(nn.SubMConv3d(4, 6, 3), nn.SparseConvTranspose3d(6, 5, (1, 2, 2)))
    x = SparseTensor.from_dense(torch.rand(1, 4, 3, 3, 3)).to(device)
    expected = model.to(device)(x).features
    model.to(memory_format=torch.channels_last_3d)
    for run in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        assert torch.equal(run(x).features, expected)
