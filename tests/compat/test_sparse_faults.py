"""Small inputs on which the sparse drop-ins could go wrong without a sign."""

import numpy as np
import pytest
import torch

import voxelops.compat.spconv.pytorch as spconv
from tests.support.lattices import random_rows
from tests.support.networks import random_tensor
from voxelops.compat import MinkowskiEngine as ME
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
