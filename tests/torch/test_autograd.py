"""Training beside autograd's other modes."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from tests.support import references
from tests.support.networks import LIBRARIES, random_tensor, unet
from voxelops import SparseTensor, nn


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    model = nn.SparseSequential(
        nn.SubMConv2d(2, 3, 3), torch.nn.ReLU(), nn.SparseConv2d(3, 3, 3, 2)
    )
    coords = references.random_sites(np.random.default_rng(0), (9, 9), 30)
    x = SparseTensor(torch.randn(30, 2, requires_grad=True), coords, (9, 9), 2)
    expected = torch.autograd.grad(model(x).features.sum(), model.parameters())
    if reentrant:  # which only looks at plain tensors
        out = checkpoint(
            lambda f: model(x.with_features(f)).features, x.features, use_reentrant=True
        )
    else:
        out = checkpoint(model, x, use_reentrant=False).features
    out.sum().backward()
    assert_close(tuple(p.grad for p in model.parameters()), expected)


def assert_trains_after_inference(model, x):
    """Against a copy of x, which has cached nothing."""
    untouched = copy.deepcopy(x)
    with torch.inference_mode():
        model(x).dense()
    results = []
    for given in (x, untouched):
        leaves = [given.features.requires_grad_(), *model.parameters()]
        y = model(given)
        loss = y.dense().sin().sum() + nn.SparseGlobalMaxPool()(y).sum()
        results.append(torch.autograd.grad(loss, leaves))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("depth", [0, 1, 5], ids=["input", "after a layer", "before the inverses"])
def test_training_on_a_tensor_after_inference(device, library, depth):
    model = unet(library).to(device)
    with torch.no_grad():
        x = model[:depth](random_tensor(device, library=library))
    assert_trains_after_inference(model[depth:], x)


def test_training_on_duplicates_after_inference(device):
    x = random_tensor(device, library=spconv)
    x.indices[1] = x.indices[0]
    layers = spconv.SubMConv3d(4, 4, 3), spconv.SparseAvgPool3d(2)
    assert_trains_after_inference(spconv.SparseSequential(*layers).to(device, torch.float64), x)


def test_coords_first_read_in_inference_mode_can_index_in_training():
    y = nn.SubMConv3d(4, 4, 3).double()(random_tensor("cpu"))
    with torch.inference_mode():
        counts = y.coords[:, 0].bincount()
    scale = torch.ones(2, requires_grad=True)
    voxelops.gather(scale, y.coords[:, 0]).sum().backward()
    assert scale.grad.tolist() == counts.tolist()


@pytest.mark.parametrize("kind", ["submanifold", "regular", "transposed"])
@pytest.mark.parametrize("made_in_inference", [False, True], ids=["used in it", "made in it"])
def test_training_on_a_map_after_inference(device, kind, made_in_inference):
    x = random_tensor(device)
    weight = torch.randn(4, 4, 3, 3, 3).to(x.features)
    leaves = x.features.requires_grad_(), weight.requires_grad_()

    def loss(mapped):
        out = voxelops.sparse_conv(*leaves, mapped) + voxelops.sparse_max_pool(x.features, mapped)
        back = voxelops.sparse_conv(out, weight, mapped.inverse())
        return voxelops.sparse_avg_pool(back, mapped).sin().sum()

    with torch.inference_mode(made_in_inference):
        used = voxelops.kernel_map(x.coords, x.spatial_shape, 3, kind=kind)
    with torch.inference_mode():
        loss(used)
    fresh = voxelops.kernel_map(x.coords, x.spatial_shape, 3, kind=kind)
    assert_close(*(torch.autograd.grad(loss(m), leaves) for m in (used, fresh)), rtol=0, atol=0)
