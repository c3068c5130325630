"""`freeze` and `quantize` on the MinkowskiEngine and torchsparse drop-ins."""

import pickle

import pytest
import torch
from torch.nn import Sequential
from torch.testing import assert_close

import voxelops
from tests.support.lattices import random_rows
from tests.support.networks import trained
from voxelops.compat import MinkowskiEngine as ME
from voxelops.compat import torchsparse
from voxelops.compat.MinkowskiEngine.modules.resnet_block import BasicBlock
from voxelops.compat.torchsparse import nn as spnn


class MinkUNet(torch.nn.Module):
    FOLDED = (
        "down + norm.bn + relu.module",
        "block.conv1 + block.norm1.bn + block.relu.module",
        "block.conv2 + block.norm2.bn",
        "block.downsample.0 + block.downsample.1.bn + residual + block.relu.module",
    )

    def __init__(self):
        super().__init__()
        self.down = ME.MinkowskiConvolution(8, 8, 2, 2, bias=True, dimension=3)
        self.norm, self.relu = ME.MinkowskiBatchNorm(8), ME.MinkowskiReLU(inplace=True)
        project = ME.MinkowskiConvolution(8, 12, 1, dimension=3), ME.MinkowskiBatchNorm(12)
        self.block = BasicBlock(8, 12, downsample=Sequential(*project), dimension=3)
        self.up = ME.MinkowskiConvolutionTranspose(12, 8, 2, 2, dimension=3)
        self.last = ME.MinkowskiChannelwiseConvolution(16, 3, dimension=3)

    def forward(self, x):
        y = self.block(self.relu(self.norm(self.down(x))))
        return self.last(ME.cat(self.up(y), x))

    @staticmethod
    def tensor(coords, features):
        return ME.SparseTensor(features, coords)


class SpvBlock(torch.nn.Module):
    FOLDED = (
        "net.0 + net.1 + net.2",
        "net.3 + net.4 + residual + relu",
    )

    def __init__(self):
        super().__init__()
        self.net = Sequential(
            *(spnn.Conv3d(8, 12, 2, 2, bias=True), spnn.BatchNorm(12), spnn.LeakyReLU(0.2)),
            *(spnn.Conv3d(12, 8, 2, 2, transposed=True), spnn.BatchNorm(8)),
        )
        self.downsample, self.relu = torch.nn.Identity(), spnn.ReLU(True)

    def forward(self, x):
        return torchsparse.cat([self.relu(self.net(x) + self.downsample(x)), x])

    @staticmethod
    def tensor(coords, features):
        return torchsparse.SparseTensor(features, coords.roll(-1, 1))


every_network = pytest.mark.parametrize("network", [MinkUNet, SpvBlock])


def assert_follows(model, make):
    expected, frozen = model(make()), pickle.loads(pickle.dumps(voxelops.freeze(model)))
    out = frozen(make())
    assert_close(out.F, expected.F)
    assert torch.equal(out.C, expected.C)
    int8 = pickle.loads(pickle.dumps(voxelops.quantize(model, [make()])))
    assert 0 < (int8(make()).F - expected.F).norm() < 0.02 * expected.F.norm()
    return frozen, int8


@every_network
def test_results(device, network):
    coords, features = (t.to(device) for t in random_rows(channels=8))
    model = trained(network()).to(device)
    frozen, int8 = assert_follows(model, lambda: network.tensor(coords, features))
    assert frozen.extra_repr().splitlines() == [f"folded: {line}" for line in network.FOLDED]
    assert "to int8" in int8.extra_repr()
    assert list(frozen.state_dict()) == list(model.state_dict())


@every_network
def test_duplicate_coordinates(network):
    coords, features = random_rows(channels=8)
    coords[5:9] = coords[:4]
    assert_follows(trained(network()), lambda: network.tensor(coords, features))


class Grows(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = ME.MinkowskiConvolution(8, 8, 3, expand_coordinates=True, dimension=3)

    def forward(self, x):
        return self.conv(x) + x


def test_a_sum_on_other_sites_is_their_union():
    assert_follows(trained(Grows()), lambda: MinkUNet.tensor(*random_rows(9, channels=8)))
