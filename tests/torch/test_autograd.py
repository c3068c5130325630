"""Training beside autograd's other modes."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.support import references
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
