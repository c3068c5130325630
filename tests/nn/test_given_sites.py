"""`sites=`, `ceil_mode`, the far edge, and residual blocks."""

import copy
import gc

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops
from tests.support import internals, references
from tests.support.networks import random_tensor
from voxelops import SparseTensor, nn

KINDS = {"submanifold": "SubMConv", "regular": "SparseConv", "transposed": "SparseConvTranspose"}


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_a_convolution_at_given_sites_equals_the_dense_one_there(device, kind, ndim):
    rng = np.random.default_rng(ndim)
    for seed in range(3 if ndim < 3 else 1):
        window, shape = references.random_window(rng, ndim, kind)
        layer = getattr(nn, f"{KINDS[kind]}{ndim}d")(2, 3, **window).to(device, torch.float64)
        x = random_tensor(device, shape, 2, 40, seed)
        leaves = x.features.requires_grad_(), layer.weight
        parameters = layer.weight, layer.bias, 1, kind == "transposed"
        dense = references.dense_conv(x.dense(), *parameters, **window)
        y = random_tensor(device, dense.shape[2:], 1, 50, seed + 9)
        out, expected = layer(x, sites=y), references.sample(dense, y.coords)
        assert torch.equal(out.coords, y.coords)
        assert_close(out.features, expected)
        assert_close(
            *(torch.autograd.grad(f.sin().sum(), leaves) for f in (out.features, expected))
        )


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("stride", [2, 3])
def test_going_back_up_to_a_skip_connection(device, ceil_mode, stride):
    like = {"device": device, "dtype": torch.float64}
    x, other = (random_tensor(device, (8, 7, 10), seed=seed) for seed in (0, 1))
    down = nn.SparseConv3d(4, 2, stride, stride, ceil_mode=ceil_mode, **like)(x)
    up = nn.SparseConvTranspose3d(2, 3, stride, stride, **like)
    inverse = nn.SparseInverseConv3d(2, 3, stride, **like)
    inverse.load_state_dict(up.state_dict())
    grown = torch.nn.functional.pad(down.dense(), (0, 1) * 3)
    dense = torch.nn.functional.conv_transpose3d(grown, up.weight, up.bias, stride)
    for layer in (up, inverse):
        for source in (down, copy.deepcopy(down.with_features(down.features.detach()))):
            for y in (x, other):
                assert_close(layer(source, sites=y).features, references.sample(dense, y.coords))


def test_an_inverse_layer_undoes_a_transposed_one_at_given_sites(device):
    x = random_tensor(device, (4, 3, 4), count=9)
    up = nn.SparseConvTranspose3d(4, 2, 2, 2).to(device, torch.float64)(x)
    inverse = nn.SparseInverseConv3d(2, 3, 2).to(device, torch.float64)
    assert_close(inverse(up, sites=x).features, inverse(up).features)


def test_maps_onto_sites_are_freed_without_the_collector():
    gc.disable()
    try:
        x = random_tensor("cpu", (8, 8, 8))
        down = nn.SparseMaxPool3d(2)(x)
        y = nn.SparseConvTranspose3d(4, 4, 2, 2).double()(down, sites=x)
        held = [internals.weak_sites(t) for t in (x, down)]
        del x, down, y
        assert [ref() for ref in held] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("sites", "error", "message"),
    [
        (lambda x: x.coords, TypeError, "sites must be a SparseTensor"),
        (lambda x: x, ValueError, r"output shape \(5, 4, 4\).*got spatial_shape \(9, 8, 7\)"),
        (lambda x: random_tensor("cpu", (4, 4)), ValueError, "output shape"),
        (lambda x: SparseTensor(x.features, x.coords, (5, 4, 4), 3), ValueError, "batch_size 2"),
        (lambda x: SparseTensor(x.features, x.coords, (5, 4, 4), 2), ValueError, "must lie within"),
        (
            lambda x: SparseTensor(x.features, x.coords, (5, 4, 4), 2, capacity=9),
            ValueError,
            "both have a capacity",
        ),
    ],
)
def test_bad_sites(sites, error, message):
    x = random_tensor("cpu")
    with pytest.raises(error, match=message):
        nn.SparseConv3d(4, 4, 2, 2).double()(x, sites=sites(x))


@pytest.mark.parametrize(
    "sizes", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 3, 1, 1), (1, 2, 0, 1), (3, 3, 0, 2)]
)
def test_ceil_mode_is_torchs(device, sizes):
    x = random_tensor(device, (9, 8, 7))
    x.features = x.features.abs()
    dense = torch.nn.functional.max_pool3d(x.dense(), *sizes, ceil_mode=True)
    assert_close(nn.SparseMaxPool3d(*sizes, ceil_mode=True)(x).dense(), dense.clamp(min=0))
    mapped = voxelops.kernel_map(x.coords, x.spatial_shape, *sizes, ceil_mode=True)
    assert mapped.out_shape == dense.shape[2:]

    layer = nn.SparseConv3d(4, 2, *sizes, bias=False, ceil_mode=True).to(device, torch.float64)
    grown = torch.nn.functional.pad(x.dense(), (0, 3) * 3)
    expected = torch.nn.functional.conv3d(grown, layer.weight, None, *sizes[1:])
    assert_close(layer(x).dense(), expected[(..., *map(slice, dense.shape[2:]))])


def test_ceil_mode_on_a_grid_that_is_smaller_than_the_kernel():
    x = SparseTensor(torch.ones(1, 1), torch.tensor([[0, 0]]), [1], 1)
    assert nn.SparseAvgPool1d(2, ceil_mode=True)(x).features.tolist() == [[1]]


@pytest.mark.filterwarnings("error")
def test_only_a_spatial_shape_cuts_off_the_far_edge(device):
    coords = torch.tensor([[0, 3, 5], [0, 4, 6], [0, 0, 6]], device=device)
    features = torch.tensor([[1.0], [2], [3]], device=device)
    bounded = SparseTensor(features, coords, (5, 7), 1)
    for ceil_mode, total in ((False, 1), (True, 6)):
        dense = nn.SparseMaxPool2d(2, ceil_mode=ceil_mode)(bounded).dense()
        assert_close(dense, torch.nn.MaxPool2d(2, ceil_mode=ceil_mode)(bounded.dense()))
        assert dense.sum() == total
    assert nn.SparseMaxPool2d(2)(SparseTensor(features, coords)).features.sum() == 6


def test_residual(device):
    x = random_tensor(device)
    conv, linear = nn.SubMConv3d(4, 4, 3), torch.nn.Linear(4, 4)
    strided = nn.SparseConv3d(4, 4, 3, 2, 1), nn.SparseConv3d(4, 4, 1, 2)
    torch.nn.ModuleList([conv, linear, *strided]).to(device, torch.float64)
    assert_close(nn.Residual(conv)(x).features, conv(x).features + x.features)
    assert_close(nn.Residual(conv, linear)(x).features, conv(x).features + linear(x.features))
    assert_close(nn.Residual(*strided)(x).dense(), strided[0](x).dense() + strided[1](x).dense())
    with pytest.raises(TypeError, match="body must be a Module, got list"):
        nn.Residual([conv])
