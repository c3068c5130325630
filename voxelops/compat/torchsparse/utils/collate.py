"""Batching torchsparse's samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from voxelops._runtime import checks
from voxelops.compat.torchsparse import _versions
from voxelops.compat.torchsparse.tensor import SparseTensor


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Tensors with [N, 3] coordinates as one, with the batch index last in 1.4, first in 2.1."""
    if len(strides := {x.stride for x in inputs}) != 1:
        raise ValueError(f"inputs must be tensors of one stride, got strides {sorted(strides)}")
    clouds = (checks.tensor("coords", x.coords, None, "N, 3") for x in inputs)
    version = _versions.required(inputs[0].version or _versions.chosen())
    sides = (0, 1) if version == "1.4" else (1, 0)
    coords = [torch.nn.functional.pad(cloud, sides, value=b) for b, cloud in enumerate(clouds)]
    feats = [checks.tensor("feats", x.feats) for x in inputs]
    return SparseTensor(torch.cat(feats), torch.cat(coords), inputs[0].stride, version=version)


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    """For a DataLoader of dicts: sparse tensors are collated, arrays stacked, the rest listed."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {name: _collated([sample[name] for sample in inputs]) for name in inputs[0]}


def _collated(values: list[Any]) -> Any:
    if isinstance(values[0], SparseTensor):
        return sparse_collate(values)
    if isinstance(values[0], (np.ndarray, torch.Tensor)):
        return torch.stack([checks.tensor("inputs", value) for value in values])
    return sparse_collate_fn(values)
