"""spconv's containers, and its layers that act on the features alone."""

import time
from typing import Any

import torch
from torch import Tensor

from voxelops import nn
from voxelops.compat.spconv.pytorch._window import KeywordSequential
from voxelops.compat.spconv.pytorch.core import SparseConvTensor
from voxelops.sparse import OnFeatures, SparseConvBase


class SparseModule(nn.SparseModule):
    """Subclass this for a layer that takes the whole sparse tensor."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


def is_spconv_module(module: torch.nn.Module) -> bool:
    """Whether the layer takes a whole sparse tensor."""
    return isinstance(module, nn.SparseModule)


def is_sparse_conv(module: torch.nn.Module) -> bool:
    """Whether the layer is a sparse convolution."""
    return isinstance(module, SparseConvBase)


def assign_name_for_sparse_modules(module: torch.nn.Module) -> None:
    """Gives each sparse layer its path in the model as a name."""
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name


class SparseSequential(KeywordSequential, SparseModule):
    """Layers may also be given by keyword."""


class SparseBatchNorm(OnFeatures, torch.nn.BatchNorm1d):
    """`BatchNorm1d` on the features."""


class SparseSyncBatchNorm(OnFeatures, torch.nn.SyncBatchNorm):
    """`SyncBatchNorm` on the features."""


class SparseReLU(OnFeatures, torch.nn.ReLU):
    """`ReLU` on the features."""


class SparseIdentity(OnFeatures, torch.nn.Identity):
    """Returns its input."""


class ToDense(SparseModule):
    """`SparseConvTensor.dense` as a layer."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    """Drops the tensor's `grid`, which voxelops never uses."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class PrintTensorMeta(torch.nn.Module):
    """Prints the least, greatest and mean feature."""

    def forward(self, x: Any) -> Any:
        values = x.features if isinstance(x, SparseConvTensor) else x
        print(values.min(), values.max(), values.mean())
        return x


class PrintCurrentTime(torch.nn.Module):
    """Prints the seconds since it was made or reset."""

    def __init__(self) -> None:
        super().__init__()
        self.first_time = time.time()

    def forward(self, x: Any, msg: str = "", reset: bool = False) -> Any:
        if reset:
            self.first_time = time.time()
        print(msg, time.time() - self.first_time)
        return x
