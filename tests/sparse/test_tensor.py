"""SparseTensor: its conversions, its sum and its copies."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

from tests.support import references
from tests.support.networks import random_tensor, unet
from voxelops import SparseTensor


def test_dense_and_back(device):
    x = random_tensor(device)
    dense = x.dense()
    assert_close(dense, references.densify(x.features, x.coords, x.spatial_shape))
    again = SparseTensor.from_dense(dense.requires_grad_())
    assert again.coords.tolist() == sorted(x.coords.tolist())
    assert torch.equal(again.dense(), dense)
    assert torch.equal(torch.autograd.grad(again.dense().sum(), dense)[0] != 0, dense != 0)
    assert x.to(torch.float16).features.dtype == torch.float16
    x.coords[0, 1] = -1
    with pytest.raises(ValueError, match="within spatial_shape"):
        x.dense()


def test_addition(device):
    x, y = random_tensor(device), random_tensor(device, seed=1)
    assert_close((x + y).dense(), x.dense() + y.dense())
    assert torch.equal((x + x.with_features(y.features)).features, x.features + y.features)
    with pytest.raises(ValueError, match="one dense shape"):
        x + random_tensor(device, channels=3)


def test_models_and_tensors_pickle_and_copy_midway():
    model, x = unet(), random_tensor("cpu")
    with torch.no_grad():
        middle = model[:5](x)
    buffer = io.BytesIO()
    torch.save((model, middle), buffer)
    assert b"voxelops._" not in buffer.getvalue()
    assert b"nn._" not in buffer.getvalue()
    buffer.seek(0)
    for twin, tensor in (torch.load(buffer, weights_only=False), copy.deepcopy((model, middle))):
        assert torch.equal(twin[5:](tensor).features, model(x).features)
