"""Joining torchsparse's tensors."""

from collections.abc import Sequence

import torch

from voxelops.compat.torchsparse.tensor import SparseTensor


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """The channels side by side, row by row."""
    return inputs[0]._like(torch.cat([x.feats for x in inputs], 1))
