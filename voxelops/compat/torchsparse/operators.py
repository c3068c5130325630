"""Joining torchsparse's tensors."""

import functools
from collections.abc import Sequence

import torch

from voxelops import scatter
from voxelops.compat.torchsparse.tensor import SparseTensor


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """The channels side by side, row by row."""
    first = inputs[0].with_features(torch.cat([x.feats for x in inputs], 1))
    return functools.reduce(SparseTensor.joined, inputs[1:], first)


def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """2.1's sum on the sorted union of the sites."""
    a, b = a.trimmed(), b.trimmed()
    coords, rows = torch.cat([a.coords, b.coords]).unique(dim=0, return_inverse=True)
    larger = a if len(a.feats) >= len(b.feats) else b
    out = larger.with_features(scatter(torch.cat([a.feats, b.feats]), rows, len(coords)))
    out.coords = coords
    return out
