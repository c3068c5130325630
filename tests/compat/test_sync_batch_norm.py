"""The drop-in's SparseBatchNorm after `convert_sync_batchnorm`."""

import copy

import pytest
import torch
from torch.testing import assert_close

import voxelops.compat.spconv.pytorch as spconv
from tests.support.networks import random_tensor


class Block(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.conv, self.norm = spconv.SubMConv3d(4, 4, 3), spconv.SparseBatchNorm(4, **options)

    def forward(self, x):
        return self.norm(self.conv(x)) + x


MODELS = {
    "alone": lambda: spconv.SparseBatchNorm(4),
    "in a block": Block,
    "without parameters": lambda: Block(affine=False, track_running_stats=False),
    "in torch's Sequential": lambda: torch.nn.Sequential(Block(), spconv.SparseBatchNorm(4)),
    "in a SparseSequential": lambda: spconv.SparseSequential(Block(), spconv.SparseBatchNorm(4)),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_it_still_takes_sparse_tensors(name, training):
    """In one process, a synchronised layer computes what a plain one does."""
    plain = MODELS[name]().double().train(training)
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    x, results = random_tensor("cpu", library=spconv), []
    x.features.requires_grad_()
    for model in (converted, plain):
        y = model(x)
        assert isinstance(y, spconv.SparseConvTensor)
        grads = torch.autograd.grad(y.features.sin().sum(), [x.features, *model.parameters()])
        results.append((y.features, y.indices, grads, model.state_dict()))
    assert_close(*results)


def test_torchs_class_is_left_alone():
    assert torch.nn.SyncBatchNorm.forward.__module__ == "torch.nn.modules.batchnorm"
