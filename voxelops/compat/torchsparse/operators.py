"""Joining torchsparse's tensors."""

import functools
from collections.abc import Sequence

import torch

from voxelops.compat.torchsparse.tensor import SparseTensor


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """The channels side by side, row by row."""
    first = inputs[0].with_features(torch.cat([x.feats for x in inputs], 1))
    return functools.reduce(SparseTensor.joined, inputs[1:], first)
