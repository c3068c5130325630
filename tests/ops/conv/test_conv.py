import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops
from tests.support import references
from voxelops import kernel_map, sparse_conv

KINDS = ["submanifold", "regular", "transposed"]
# Relative to the largest value: a rounding of the result, or float32's accumulation.
TOLERANCES = {torch.float64: 1e-13, torch.float32: 4e-6, torch.float16: 6e-4, torch.bfloat16: 5e-3}
CUBE = {"kernel_size": (3, 3, 3), "stride": (1, 1, 1), "padding": (1, 1, 1), "dilation": (1, 1, 1)}


@pytest.fixture(autouse=True)
def _full_precision():
    with torch.backends.cudnn.flags(allow_tf32=False):
        yield


def compare(
    device, kind, window, shape, sites, cin, cout, groups=1, dtype=torch.float32, atol=None
):
    """Values and all three gradients against dense torch in float64. Returns the worst error."""
    coords = references.random_sites(np.random.default_rng(sites), shape, sites)
    mapped = kernel_map(coords.to(device), shape, kind=kind, **window)
    channels = (cin, cout // groups) if kind == "transposed" else (cout, cin // groups)
    shapes = (len(coords), cin), (*channels, *window["kernel_size"]), (cout,)
    ours = [torch.randn(size).to(device, dtype).requires_grad_() for size in shapes]
    theirs = [t.detach().cpu().double().requires_grad_() for t in ours]
    out = sparse_conv(ours[0], ours[1], mapped, ours[2], groups)
    dense = references.densify(theirs[0], coords, shape)
    dense = references.dense_conv(dense, *theirs[1:], groups, kind == "transposed", **window)
    expected = references.sample(dense, mapped.out_coords.cpu())
    grad = torch.randn(out.shape).to(dtype)
    actual = out, *torch.autograd.grad(out, ours, grad.to(device))
    wanted = expected, *torch.autograd.grad(expected, theirs, grad.double())
    worst = 0.0
    for a, b in zip(actual, wanted, strict=True):
        assert (a.dtype, a.shape) == (dtype, b.shape)
        if b.numel():
            error = ((a.cpu() - b).abs().max() / b.abs().max().clamp(min=1)).item()
            assert error <= (atol or TOLERANCES[dtype])
            worst = max(worst, error)
    return worst


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(16))
def test_matches_dense_torch(device, kind, seed):
    rng = np.random.default_rng(seed)
    window, shape = references.random_window(rng, seed % 4 + 1, kind)
    groups = int(rng.choice([1, 1, 2, 3]))
    cin, cout = (groups * int(c) for c in rng.integers(1, 12, 2))
    dtype = list(TOLERANCES)[seed // 4]
    compare(device, kind, window, shape, int(rng.choice([1, 20, 90])), cin, cout, groups, dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("cin", "cout"), [(16, 32), (72, 70)])
def test_several_tiles_in_each_direction(device, dtype, cin, cout):
    window = {"kernel_size": (3,), "stride": (1,), "padding": (1,), "dilation": (1,)}
    compare(device, "submanifold", window, (500,), 600, cin, cout, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("cin", "cout"), [(1, 1), (4, 16), (7, 31), (16, 48), (33, 64), (64, 5), (20, 130)]
)
def test_every_instruction_set(isa, dtype, cin, cout):
    compare("cpu", "submanifold", CUBE, (7, 8, 9), 300, cin, cout, dtype=dtype)


@pytest.mark.parametrize("count", [1, 3])
def test_weight_gradient_over_several_chunks(threads, count):
    threads(count)
    compare("cpu", "submanifold", CUBE, (20, 30, 30), 17_000, 3, 5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("cin", "cout"), [(19, 19), (4, 12), (260, 260)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_depthwise(device, kind, cin, cout, dtype):
    window = {"kernel_size": (3,), "stride": (1,), "padding": (1,), "dilation": (1,)}
    atol = 2 * TOLERANCES[dtype]
    compare(device, kind, window, (99,), 120, cin, cout, groups=cin, dtype=dtype, atol=atol)


def test_kernel_of_seven(device):
    window = CUBE | {"kernel_size": (7, 7, 7), "padding": (3, 3, 3)}
    compare(device, "submanifold", window, (8, 8, 8), 40, 2, 3)


def test_tf32_follows_torchs_switch(device, request):
    on_cpu = request.node.callspec.params["device"] == "cpu"
    turing = device.type == "cuda" and torch.cuda.get_device_capability() < (8, 0)
    with torch.backends.cudnn.flags(allow_tf32=True):
        error = compare(device, "regular", CUBE, (3, 3, 3), 20, 20, 40, atol=2e-3)
    assert (error < TOLERANCES[torch.float32]) == (on_cpu or turing)


@pytest.mark.parametrize("groups", [1, 2])
def test_second_derivatives(groups):
    mapped = kernel_map(references.random_sites(np.random.default_rng(0), (9,), 8), (9,), 3, 2)
    inputs = [torch.randn(s).double().requires_grad_() for s in ((8, 2), (2, 2 // groups, 3), (2,))]
    assert torch.autograd.gradgradcheck(
        lambda x, w, b: sparse_conv(x, w, mapped, b, groups), inputs
    )


def test_inverse_map_is_the_adjoint(device):
    coords = references.random_sites(np.random.default_rng(0), (9, 9), 40).to(device)
    mapped = kernel_map(coords, (9, 9), 3, 2, 1)
    x, weight = torch.randn(40, 3, device=device), torch.randn(5, 3, 3, 3, device=device)
    y = sparse_conv(x.requires_grad_(), weight, mapped)
    assert_close(sparse_conv(y, weight, mapped.inverse()), torch.autograd.grad(y, x, y)[0])


def ones_conv(rows, features, shape, device):
    coords = torch.as_tensor(rows, dtype=torch.int32, device=device)
    mapped = kernel_map(coords, shape, 3, kind="submanifold", batch_size=1)
    features = torch.tensor(features, dtype=torch.float32, device=device)[:, None]
    return sparse_conv(features, torch.ones(1, 1, 3, 3, 3, device=device), mapped)[:, 0].tolist()


def test_distant_sites_on_a_large_grid_do_not_alias(device):
    assert ones_conv([[0, 0, 5, 5], [0, 1024, 5, 6]], [1, 10], (2048,) * 3, device) == [1, 10]


def test_coordinates_may_be_views(device):
    rows = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]], dtype=torch.int32, device=device)
    for view in (rows.T.contiguous().T, rows.repeat(1, 2)[:, :4]):
        assert ones_conv(view, [1, 10], (4, 4, 4), device) == [11, 11]


def test_features_and_weights_may_be_views(device):
    coords = references.random_sites(np.random.default_rng(0), (9,), 8).to(device)
    mapped = kernel_map(coords, (9,), 3, kind="submanifold")
    misaligned = torch.randn(33, device=device)[1:].view(8, 4)
    weight = torch.randn(1, 4, 6, device=device)[..., ::2].expand(5, 4, 3)
    for features in (misaligned, misaligned[:1].expand(8, 4), misaligned.view(4, 8).T):
        expected = sparse_conv(features.contiguous().clone(), weight.contiguous(), mapped)
        assert torch.equal(sparse_conv(features, weight, mapped), expected)


def test_nan_reaches_neighbours_only(device):
    features = [1, float("nan"), 5]
    out = ones_conv([[0, 0, 0, 0], [0, 0, 0, 1], [0, 3, 3, 3]], features, (4, 4, 4), device)
    assert np.array_equal(out, [np.nan, np.nan, 5], equal_nan=True)


@pytest.mark.parametrize("groups", [1, 4])
def test_empty_input_gives_zero_gradients(device, groups):
    mapped = kernel_map(torch.empty(0, 4, dtype=torch.int32, device=device), (4, 4, 4), 3, 2)
    shapes = (0, 4), (4, 4 // groups, 3, 3, 3), (4,)
    x, weight, bias = (torch.randn(s, device=device, requires_grad=True) for s in shapes)
    out = sparse_conv(x, weight, mapped, bias, groups)
    assert out.shape == (0, 4)
    out.sum().backward()
    for tensor in (x, weight, bias):
        assert torch.equal(tensor.grad, torch.zeros_like(tensor))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_outputs_without_any_input_are_the_bias(device, dtype):
    coords = torch.tensor([[0, 1], [0, 5]], device=device)
    x, y = (
        voxelops.SparseTensor(torch.ones(n, 4, device=device, dtype=dtype), coords[:n], (9,), 1)
        for n in (0, 2)
    )
    layer = voxelops.nn.SparseConv1d(4, 3, 3, padding=1).to(device, dtype).eval()
    for model in (layer, voxelops.freeze(layer)):
        with torch.no_grad():
            assert torch.equal(model(x, sites=y).features, layer.bias.expand(2, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device, dtype):
    coords = references.random_sites(np.random.default_rng(0), (9,), 8).to(device)
    mapped = kernel_map(coords, (9,), 3)
    x, weight = torch.randn(8, 4, device=device), torch.randn(5, 4, 3, device=device)
    with torch.autocast(device.type, dtype):
        out = sparse_conv(x, weight.requires_grad_(), mapped)
        assert sparse_conv(x.double(), weight.double(), mapped).dtype == torch.float64
    assert torch.equal(out, sparse_conv(x.to(dtype), weight.to(dtype), mapped))
    assert torch.autograd.grad(out.sum(), weight)[0].dtype == torch.float32


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"features": torch.ones(3, 4)},
            ValueError,
            "must have 1 rows like the map's input, got 3",
        ),
        ({"features": torch.ones(1, 5)}, ValueError, "4 channels to match weight, got 5"),
        ({"features": torch.ones(1, 4).half()}, TypeError, "weight must be torch.float16"),
        ({"features": torch.ones(1, 4).long()}, TypeError, "features must have dtype"),
        ({"weight": torch.ones(2, 4, 3, device="meta")}, ValueError, "weight must be on cpu"),
        ({"weight": torch.ones(2, 4, 5)}, ValueError, r"\[Cout, Cin / groups, 3\]"),
        ({"groups": 4}, ValueError, "groups=4"),
        ({"bias": torch.ones(3)}, ValueError, "bias must have 2 entries, got 3"),
        ({"map": None}, TypeError, "map must be a KernelMap"),
    ],
)
def test_mismatches(change, error, message):
    mapped = kernel_map(torch.tensor([[0, 1]]), (4,), 3)
    with pytest.raises(error, match=message):
        sparse_conv(
            **{"features": torch.ones(1, 4), "weight": torch.ones(2, 4, 3), "map": mapped} | change
        )
