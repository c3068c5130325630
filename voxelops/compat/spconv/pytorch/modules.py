"""spconv's containers, and its layers that act on the features alone."""

import time
from typing import Any

import torch
from torch import Tensor

from voxelops import nn
from voxelops.compat.spconv.pytorch.core import SparseConvTensor


class SparseModule(nn.SparseModule):
    """Subclass this for a layer that takes the whole sparse tensor."""

    _convolves = False

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


def is_spconv_module(module: torch.nn.Module) -> bool:
    """Whether the layer takes a whole sparse tensor."""
    return isinstance(module, nn.SparseModule)


def is_sparse_conv(module: torch.nn.Module) -> bool:
    """Whether the layer is a sparse convolution."""
    return isinstance(module, SparseModule) and module._convolves


def assign_name_for_sparse_modules(module: torch.nn.Module) -> None:
    """Gives each sparse layer its path in the model as a name."""
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name


class SparseSequential(nn.SparseSequential, SparseModule):
    """Layers may also be given by keyword."""

    def __init__(self, *args: Any, **kwargs: torch.nn.Module) -> None:
        super().__init__(*args)
        for name, module in kwargs.items():
            self.add(module, name)

    def add(self, module: torch.nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"this SparseSequential already has a layer named {name!r}")
        self.add_module(name, module)


class _OnFeatures(nn.SparseModule):
    """Mixed in before a torch layer, which then takes sparse tensors too."""

    _only_unwraps = True

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, torch.nn.BatchNorm1d):
    """`BatchNorm1d` on the features."""


class SparseSyncBatchNorm(_OnFeatures, torch.nn.SyncBatchNorm):
    """`SyncBatchNorm` on the features."""


class SparseReLU(_OnFeatures, torch.nn.ReLU):
    """`ReLU` on the features."""


class SparseIdentity(_OnFeatures, torch.nn.Identity):
    """Returns its input."""


def _synchronised(layer: torch.nn.SyncBatchNorm, input: Any) -> Any:
    if isinstance(input, SparseConvTensor):
        return input.replace_feature(_on_dense(layer, input.features))
    return _on_dense(layer, input)


# `convert_sync_batchnorm` puts a plain `SyncBatchNorm` in place of a `SparseBatchNorm`, and has no
# hook. So that class learns to take our tensors, on which it could only fail before.
_on_dense = torch.nn.SyncBatchNorm.forward
torch.nn.SyncBatchNorm.forward = _synchronised  # type: ignore[method-assign,assignment]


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
