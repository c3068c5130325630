"""Small inputs on which the sparse drop-ins could go wrong without a sign."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from tests.support import internals
from tests.support.lattices import random_rows
from tests.support.networks import random_tensor
from voxelops.compat import MinkowskiEngine as ME
from voxelops.compat import spconv as spconv1
from voxelops.compat import torchsparse
from voxelops.compat.torchsparse.utils.quantize import sparse_quantize


@pytest.mark.parametrize("quantize", [sparse_quantize, ME.utils.sparse_quantize])
@pytest.mark.parametrize("stray", [np.nan, np.inf, 3e9])
def test_one_stray_point_does_not_collapse_a_scan(quantize, stray):
    with pytest.raises(ValueError, match="points must be finite"):
        quantize(np.array([[0.0, 0, 0], [1, 1, 1], [stray] * 3]))


def test_spconv_refuses_one_key_for_two_kernels():
    y = spconv.SubMConv3d(4, 4, (1, 3, 3), indice_key="k").double()(
        random_tensor("cpu", library=spconv)
    )
    with pytest.raises(ValueError, match="indice_key 'k' must have one kernel"):
        spconv.SubMConv3d(4, 4, (3, 1, 3), indice_key="k").double()(y)


@pytest.mark.parametrize("cls", [ME.SparseTensor, ME.TensorField])
def test_each_minkowski_tensor_has_its_own_coordinates(cls):
    coords, features = random_rows()
    x = cls(features, coords.clone())
    ME.MinkowskiReLU()(x).C[:, 1:] *= 2
    assert torch.equal(x.C, coords)


@pytest.mark.parametrize("edit", ["torch", "numpy"])
def test_torchsparse_returns_to_the_sites_of_this_run(edit):
    conv = torchsparse.nn.Conv3d
    model = torch.nn.Sequential(
        conv(2, 2, 2, 2), conv(2, 2, 2, 2), conv(2, 2, 2, 2, transposed=True)
    )
    coords, features = random_rows()
    x = torchsparse.SparseTensor(features.float(), coords.roll(-1, 1))
    sizes = {len(model(x.detach()).kmaps) for _ in range(3)}
    (x.C if edit == "torch" else x.C.numpy())[:, 0] += 5
    y, expected = model(x), model(torchsparse.SparseTensor(x.F, x.C.clone()))
    assert len(sizes) == 1
    assert torch.equal(y.C, expected.C)
    assert torch.equal(y.F, expected.F)


def test_spconv_1_reuses_the_first_map_of_a_key():
    x = random_tensor("cpu", library=spconv)
    first, second = (
        spconv1.SubMConv3d(4, 4, size, indice_key="k").double() for size in ((1, 3, 3), (3, 1, 3))
    )
    y = first(x)
    assert second.weight.shape == (3, 1, 3, 4, 4)
    weight = second.weight.view(1, 3, 3, 4, 4).permute(4, 3, 0, 1, 2)
    dense = torch.nn.functional.conv3d(y.dense(), weight, second.bias, padding=(0, 1, 1))
    assert_close(second(y).features, dense.movedim(1, -1)[y.indices.long().unbind(1)])


@pytest.mark.parametrize("duplicates", [False, True])
def test_sites_just_outside_the_spatial_shape(device, duplicates):
    """They are neighbours like any other, and the outputs keep to the shape that was given."""
    torch.manual_seed(0)
    coords = (torch.rand(2, 7, 6, 5) < 0.4).nonzero().int().to(device)
    coords = torch.cat([coords, coords[-1:]]) if duplicates else coords
    features, rows = torch.randn(len(coords), 2).double().to(device), coords.long().unbind(1)
    grid = features.new_zeros(2, 7, 6, 5, 2).index_put(rows, features, True).movedim(-1, 1)
    down = spconv.SparseConv3d(2, 2, 3, 2, 1, indice_key="k")
    for layer in (spconv.SubMConv3d(2, 2, 3, padding=1), down):
        x = spconv.SparseConvTensor(features, coords, [6, 5, 4], 2)
        y = layer.to(features)(x)
        weight = layer.weight.movedim(-1, 1)
        dense = torch.nn.functional.conv3d(grid, weight, layer.bias, layer.stride, 1)
        assert_close(y.features, dense.movedim(1, -1)[y.indices.long().unbind(1)])
        assert y.spatial_shape == ([3, 3, 2] if layer is down else [6, 5, 4])
    reached = (dense - layer.bias.view(2, 1, 1, 1))[:, 0, :3, :3, :2].abs() > 1e-12
    assert y.indices.tolist() == reached.nonzero().tolist()
    z = spconv.SparseInverseConv3d(2, 2, 3, "k").to(features)(y)
    assert torch.equal(z.indices, coords)
    assert z.spatial_shape == [6, 5, 4]
    with pytest.raises(ValueError, match="dense needs indices within"):
        z.dense()
    with pytest.raises(ValueError, match="spatial_shape"):
        layer(spconv.SparseConvTensor(features, coords, [5, 5, 4], 2))


@pytest.mark.parametrize("library", ["spconv", "spconv 1", "MinkowskiEngine", "1.4", "2.1"])
@pytest.mark.parametrize("frozen", [False, True])
def test_tf32_follows_the_peers_default(cuda, monkeypatch, library, frozen):
    """TF32 would round this coordinate to 6 cm. Only torchsparse 2.1 uses it by default."""
    internals.restart_torchsparse(monkeypatch)
    torchsparse.use("2.1" if library == "2.1" else "1.4")
    features = torch.full((1, 16), 70.03, device=cuda)
    coords = torch.zeros(1, 4, dtype=torch.int32, device=cuda)
    if library.startswith("spconv"):
        layer = (spconv if library == "spconv" else spconv1).SubMConv3d(16, 16, 3, bias=False)
        x = spconv.SparseConvTensor(features, coords, [1, 1, 1], 1)
    elif library == "MinkowskiEngine":
        layer, x = (
            ME.MinkowskiConvolution(16, 16, 3, dimension=3),
            ME.SparseTensor(features, coords),
        )
    else:
        layer, x = torchsparse.nn.Conv3d(16, 16), torchsparse.SparseTensor(features, coords)
    torch.nn.init.constant_(layer.weight_and_bias()[0], 1 / 16)
    layer = layer.to(cuda).eval()
    y = (voxelops.freeze(layer) if frozen else layer)(x)
    assert ((y.features - 70.03).abs().max() > 0.01) == (library == "2.1")


@pytest.mark.parametrize("module", [spconv1, torchsparse, ME, ME.utils])
def test_a_missing_name_says_so(module):
    with pytest.raises(AttributeError, match="does not support 'SparseNothing'"):
        _ = module.SparseNothing
