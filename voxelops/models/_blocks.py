"""The blocks that the networks share."""

import torch

from voxelops import nn
from voxelops.sparse import SparseConvBase


def normalized(conv: SparseConvBase) -> nn.SparseSequential:
    return nn.SparseSequential(conv, torch.nn.BatchNorm1d(conv.out_channels))


def activated(conv: SparseConvBase) -> nn.SparseSequential:
    return nn.SparseSequential(*normalized(conv), torch.nn.ReLU(inplace=True))
