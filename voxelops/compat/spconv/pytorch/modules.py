"""spconv's containers, and its layers that act on the features alone."""

import time
from typing import Any

import torch
from torch import Tensor

from voxelops import nn
from voxelops.compat.spconv.pytorch.core import SparseConvTensor


class SparseModule(nn.SparseModule):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


def is_spconv_module(module: torch.nn.Module) -> bool:
    return isinstance(module, nn.SparseModule)


def is_sparse_conv(module: torch.nn.Module) -> bool:
    from voxelops.compat.spconv.pytorch.conv import SparseConvolution  # which imports this module

    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: torch.nn.Module) -> None:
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

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, torch.nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, torch.nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, torch.nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, torch.nn.Identity):
    pass


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class PrintTensorMeta(torch.nn.Module):
    def forward(self, x: Any) -> Any:
        values = x.features if isinstance(x, SparseConvTensor) else x
        print(values.min(), values.max(), values.mean())
        return x


class PrintCurrentTime(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_time = time.time()

    def forward(self, x: Any, msg: str = "", reset: bool = False) -> Any:
        if reset:
            self.first_time = time.time()
        print(msg, time.time() - self.first_time)
        return x
